# shellcheck shell=bash
# Gets Go, and builds the Go library's driver.

# What staticcheck needs, and what is fetched where that is missing.
go_least=1.26
go_fetched=1.26.8

use_go() { PATH=$target/go/bin:$PATH; }

has_recent_go() {
    local found
    found=$(cd / && GOTOOLCHAIN=local go env GOVERSION 2>/dev/null) || return
    printf '%s\n' "go$go_least" "$found" | sort --version-sort --check=quiet
}

# Go's releases are also modules, so any Go can fetch a newer one and verify it.
require_go() {
    require gcc libc6-dev # for the race detector
    if has_recent_go; then return; fi
    has go || require golang-go
    say "Installing Go $go_fetched in $target/go"
    local module file
    module=golang.org/toolchain@v0.0.1-go$go_fetched.$(cd / && go env GOHOSTOS)-$(cd / && go env GOHOSTARCH)
    (cd / && go mod download "$module" >&2)
    rm -rf "$target/go.new" && mkdir -p "$target"
    cp -R "$(cd / && go env GOMODCACHE)/$module" "$target/go.new"
    # A module can have no executables, and no go.mod below its top.
    chmod -R u+w "$target/go.new"
    chmod -R +x "$target/go.new/"{bin,pkg/tool}
    find "$target/go.new" -name _go.mod | while read -r file; do cp "$file" "${file%_go.mod}go.mod"; done
    rm -rf "$target/go" && mv "$target/go.new" "$target/go"
    hash -r
}

# One driver has the race detector, and one is for measuring.
build_go_drivers() {
    local out=$target/go-drivers driver=$PWD/pgrx-tests/tests/clients/drivers/driver.go sources
    sources=$(cksum clients/go/{*.go,go.mod} "$driver")
    [[ $sources != "$(cat "$out/sources" 2>/dev/null)" ]] || return 0

    say "Building the Go client"
    go build -C clients/go -race -o "$out/checked" "$driver"
    go build -C clients/go -trimpath -o "$out/optimized" "$driver"
    echo "$sources" >"$out/sources"
}
