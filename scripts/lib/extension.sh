# shellcheck shell=bash
# Builds the extension's files, and puts them in private copies of PostgreSQL.

# OPTIMIZE=no gives a slow library in much less time, for trying another major version of PostgreSQL.
is_optimized() { [[ ${OPTIMIZE:-} != no ]]; }

# Where build_extension leaves lib/, extension/ and install.sh: the contents of the tarball.
# An unoptimized build has a directory of its own, so that `make install` never takes it for the real one.
built() { echo "$target/beehive-pg$major$(is_optimized || echo -unoptimized)"; }

# Runs a cargo command against the chosen PostgreSQL's headers.
with_headers() (
    export PGRX_PG_CONFIG_PATH=$pg_config
    # pgrx stops if there is no formatter for the bindings that it generates, but not if the formatter fails. One that
    # succeeded and printed nothing would leave build.rs with empty bindings.
    has rustfmt || export RUSTFMT=${RUSTFMT:-false}
    if is_conda && ! cc -E -include xlocale.h -x c /dev/null &>/dev/null; then
        export C_INCLUDE_PATH=$PWD/scripts/include${C_INCLUDE_PATH:+:$C_INCLUDE_PATH}
    fi
    "$@"
)

# The releases that have a script to the checkout's version, the earliest first.
updatable_versions() { printf '%s\n' sql/upgrade/after-*.sql | sed 's/.*after-\(.*\)\.sql/\1/' | sort -V; }

# Prints the script that updates from release $1: what each release since has changed, between the steps of every update.
update_script() {
    local release
    cat sql/upgrade/begin.sql
    for release in $(updatable_versions | sed -n "/^$1\$/,\$p"); do cat "sql/upgrade/after-$release.sql"; done
    cat sql/upgrade/end.sql
}

build_extension() {
    has cargo || die "cargo is not on PATH." "Install Rust with rustup."
    say "Building beehive $version for $("$pg_config" --version)"
    local profile=release directory=release
    if ! is_optimized; then profile=dev directory=debug; fi
    with_headers cargo build --profile $profile -p beehive --no-default-features --features "pg$major" </dev/null

    local out library=libbeehive.so module=beehive-$version.so old stamp
    if [[ $OSTYPE == darwin* ]]; then
        library=libbeehive.dylib
        ((major < 16)) || module=beehive-$version.dylib
    fi
    out=$(built)
    rm -rf "$out"
    mkdir -p "$out"/{lib,extension}
    cp "$target/$directory/$library" "$out/lib/$module"
    sed "s/@CARGO_VERSION@/$version/" beehive.control >"$out/extension/beehive.control"
    cp sql/upgrade/*.control "$out/extension"
    stamp="s/@SQL_FINGERPRINT@/$(scripts/fingerprint sql)/"
    # The order of the names is the order of the script, whatever the locale.
    printf '%s\n' sql/install/*.sql | LC_ALL=C sort | xargs cat | sed "$stamp" >"$out/extension/beehive--$version.sql"
    for old in $(updatable_versions); do
        update_script "$old" | sed "$stamp; s/@OLD_VERSION@/$old/g" >"$out/extension/beehive--$old--$version.sql"
    done
    sed "s/@PG_MAJOR@/$major/" scripts/lib/install.sh >"$out/install.sh"
    chmod 755 "$out/install.sh"
}

# Gives another checkout, in directory $1, a copy of this one's compiled dependencies. If the two shared a target
# directory, cargo would take the library of one for the other's.
lend_dependencies() {
    local profile=release directory=release
    if ! is_optimized; then profile=dev directory=debug; fi
    [[ -d $target/$directory/deps ]] || return 0
    mkdir -p "$1/target/$directory"
    cp -pR "$target/$directory"/{.fingerprint,build,deps} "$1/target/$directory"
    (cd "$1" && CARGO_TARGET_DIR=$1/target cargo clean --quiet --profile $profile -p beehive -p beehive-rules)
}

# Copies PostgreSQL to directory $1, without any beehive that it has, and sets $bin to the copy's programs.
# The copy keeps the original's layout, so that DESTDIR=$1 installs into it.
copy_postgres() {
    has_server "$pg_config" || die "$pg_config has no server beside it." "Install PostgreSQL $major's server package."
    local bindir
    bindir=$("$pg_config" --bindir)
    bin=$1$bindir
    if is_conda && has micromamba; then
        # conda writes an environment's path into its programs, so only conda can copy one.
        micromamba create --yes --quiet --clone "${bindir%/bin}" --prefix "${bin%/bin}" </dev/null >&2
    else
        copy_files "$1" "$bindir"
    fi
    [[ $("$bin/pg_config" --sharedir) -ef $1$("$pg_config" --sharedir) ]] ||
        die "a copy of $bindir still uses the original's extensions, so it cannot be a private server." \
            "Leave out PG_CONFIG, or use make install."
}

# The server finds its libraries and extensions relative to itself.
copy_files() {
    local directory
    mkdir -p "$1$2"
    cp "$2"/{postgres,initdb,psql,pgbench,createdb,dropdb,vacuumdb,pg_*} "$1$2"
    for directory in "$("$pg_config" --pkglibdir)" "$("$pg_config" --sharedir)"; do
        mkdir -p "$1$directory"
        tar -C "$directory" --exclude 'beehive*' --exclude bitcode -cf - . | tar -C "$1$directory" --no-same-owner -xf -
    done
    chmod -R a+rX,go-w "$1"
}

# Sets $bin to the programs of a new PostgreSQL in directory $1 that has the checkout's beehive installed.
stage_in() {
    require_postgres
    build_extension
    copy_postgres "$1"
    PG_CONFIG=$pg_config DESTDIR=$1 "$(built)/install.sh" >/dev/null
}

# The same, for as long as this script runs. Each run has its own, so runs, checkouts and versions never meet.
stage() {
    make_scratch
    stage_in "$scratch"
    export BEEHIVE_PG_BIN=$bin
}
