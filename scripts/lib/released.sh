# shellcheck shell=bash
# Builds the releases that updates start from, out of the repository's history.

commit_of_release() {
    case $1 in
    0.1.0) echo 9746225 ;;
    0.2.0) echo 3260ebc ;;
    esac
}

# The release that the checkout updates from with no restart.
previous_version=0.2.0

# Usage: require_released VERSION. Sets $released to a directory with that release as its own scripts built it for the
# chosen PostgreSQL: the contents of its tarball, and its sources in source/. The previous release also has its packages,
# and its command as ./beehive. A commit never changes, so the directory is kept.
require_released() {
    open_cache
    released=$cache/beehive-$1-pg$major
    [[ -d $released ]] || (build_released "$1")
}

build_released() {
    local commit crate own_crates=(beehive beehive-rules) script=build
    commit=$(commit_of_release "$1")
    require git
    git cat-file -e "$commit^{commit}" 2>/dev/null ||
        die "beehive $1 is built from commit $commit, which is not here." "Use a clone with its history: git fetch --unshallow"
    # This subshell must not run its parent's exit commands.
    exit_commands=:
    make_scratch
    local source=$scratch/source
    mkdir "$source"
    git archive "$commit" | tar -C "$source" -xf -
    if [[ $1 == "$previous_version" ]]; then
        require libpq-dev
        own_crates+=(beehive-cli) script=package
    fi

    # The dependencies are those that the checkout has compiled. Optimizing the rest would take most of the time.
    lend_dependencies "$source"
    if is_optimized; then
        for crate in "${own_crates[@]}"; do
            printf '\n[profile.release.package.%s]\nopt-level = 0\n' "$crate" >>"$source/Cargo.toml"
        done
    else
        # Not every release knows of OPTIMIZE, and none makes packages with it.
        sed -E -i.orig 's/cargo build (--release|--profile [^ ]+)/cargo build/' "$source"/scripts/{package,lib/extension.sh}
        mkdir -p "$source/target/debug"
        ln -s debug "$source/target/release"
    fi
    CARGO_TARGET_DIR=$source/target PG_CONFIG=$pg_config OPTIMIZE='' "$source/scripts/$script" >/dev/null

    local out=$scratch/out
    mv "$source/target/beehive-pg$major" "$out"
    if [[ $script == package ]]; then mv "$source"/target/{package/*,release/beehive} "$out"; fi
    rm -rf "$source/target"
    mv "$source" "$out"
    # Another run may have finished first.
    [[ -d $released ]] || mv "$out" "$released"
}
