# shellcheck shell=bash
# Sourced by every script. Messages go to standard error, so that standard output stays the caller's.
set -euo pipefail
# Servers may run as another user, who has to read what is staged.
umask 022

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
target=${CARGO_TARGET_DIR:-target}
[[ $target == /* ]] || target=$PWD/$target
export CARGO_TARGET_DIR=$target
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
# Not $TMPDIR, which is often closed to other users or mounted noexec.
shared_tmp=${BEEHIVE_TMPDIR:-/var/tmp}
cache=$shared_tmp/beehive-cache-$EUID
# Most tests spend their time waiting for a lease or a server.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(getconf _NPROCESSORS_ONLN) + 4))}
PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'beehive: %s\n' "$1" >&2
    shift
    if (($#)); then printf '  %s\n' "$@" >&2; fi
    exit 1
}

has() { command -v "$1" >/dev/null; }

# Runs a command if this script ends, however it ends. The latest registered runs first.
exit_commands=:
at_exit() {
    exit_commands="$(printf '%q ' "$@")|| true; $exit_commands"
    trap 'eval "$exit_commands"' EXIT
}

# Sets $scratch to a new directory that others can read but not write, removed when this script ends.
make_scratch() {
    scratch=$(mktemp -d "$shared_tmp/beehive.XXXXXX")
    at_exit rm -rf "$scratch"
    chmod 755 "$scratch"
}

# Makes $cache, this user's directory for fetched and staged servers. It outlives the script, so its name can be
# guessed: one that somebody else made first is refused.
open_cache() {
    mkdir "$cache" 2>/dev/null || true
    [[ -d $cache && ! -L $cache && -O $cache ]] ||
        die "$cache is not a directory of yours." "Remove it, or set BEEHIVE_TMPDIR to another place."
}

source scripts/lib/packages.sh
source scripts/lib/clients.sh
source scripts/lib/go.sh
source scripts/lib/rootless.sh
source scripts/lib/postgres.sh
source scripts/lib/extension.sh
source scripts/lib/released.sh
source scripts/lib/server.sh
