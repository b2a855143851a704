# shellcheck shell=bash
# Builds the release that upgrades start from, out of the repository's history.

released_version=0.1.0
released_commit=9746225

# Sets $released to a directory with that release as its own scripts built it for the chosen PostgreSQL: the contents
# of its tarball, its .deb where dpkg is, and its surface.txt. A commit never changes, so the directory is kept.
require_released() {
    open_cache
    released=$cache/beehive-$released_commit-pg$major
    [[ -d $released ]] || (build_released)
}

build_released() {
    require git
    git cat-file -e "$released_commit^{commit}" 2>/dev/null ||
        die "beehive $released_version is built from commit $released_commit, which is not here." \
            "Use a clone with its history: git fetch --unshallow"
    # This subshell must not run its parent's exit commands.
    exit_commands=:
    make_scratch
    git archive "$released_commit" | tar -C "$scratch" -xf -

    lend_dependencies "$scratch"
    export CARGO_TARGET_DIR=$scratch/target
    PG_CONFIG=$pg_config "$scratch/scripts/package" >/dev/null

    local out=$scratch/target/beehive-pg$major
    cp "$scratch"/target/package/* "$scratch/pgrx-tests/tests/release/surface.txt" "$out"
    # Another run may have finished first.
    [[ -d $released ]] || mv "$out" "$released"
}
