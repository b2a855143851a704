# shellcheck shell=bash
# A PostgreSQL that checks its own assertions, built from Debian's source package.

# Sets $asserting to the prefix of such a PostgreSQL $major, and builds it unless it is in the cache.
require_asserting_postgres() {
    open_cache
    asserting=$cache/asserting-$major
    [[ ! -e $asserting/complete ]] || return 0
    has apt-get || die "the source of PostgreSQL $major is fetched with apt, which this system does not have."
    require gcc libc6-dev make bison flex perl bzip2 pkg-config libicu-dev libssl-dev zlib1g-dev
    make_scratch
    say "Fetching the source of PostgreSQL $major"
    (cd "$scratch" && fetch_source "postgresql-$major")
    say "Building PostgreSQL $major with assertions in $asserting"
    rm -rf "$asserting"
    (cd "$scratch/source" && build_with_assertions "$asserting") >"$scratch/log" 2>&1 </dev/null ||
        die "PostgreSQL did not build:" "$(tail -n 30 "$scratch/log")"
    touch "$asserting/complete"
}

# Unpacks the upstream source of package $1 in ./source. Most systems list no source repositories, so apt gets a
# private copy of the system's list with each entry turned into one.
fetch_source() {
    local file
    mkdir -p sources lists/partial source
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ -e $file ]] || continue
        sed -E 's/^deb[[:space:]]/deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"sources/${file##*/}"
    done
    local release options=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/sources"
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Debug::NoLocking=true)
    # One unreachable repository must not stop a download that the others can serve.
    apt-get "${options[@]}" update </dev/null >&2 || true
    # A mirror may list a release whose source it does not have, so an older one will do.
    for release in $(apt-cache "${options[@]}" showsrc "$1" | sed -n 's/^Version: //p' | sort --version-sort --reverse); do
        apt-get "${options[@]}" source --download-only "$1=$release" </dev/null >&2 || continue
        tar -C source --strip-components 1 --no-same-owner -xf "$1_${release%%-*}.orig.tar.bz2"
        return
    done
    die "apt could not fetch the source of $1."
}

# Builds the source in the present directory, with the contrib modules that the tests use, and installs it in $1.
build_with_assertions() {
    local jobs=${JOBS:-$(nproc)} directory
    # PostgreSQL's makefiles skip their generated headers if they take themselves for a sub-make.
    unset MAKELEVEL MAKEFLAGS DESTDIR PG_CONFIG
    ./configure --prefix "$1" --enable-cassert --with-icu --with-openssl --without-readline CFLAGS='-O1 -g1' || return
    for directory in . contrib/{amcheck,postgres_fdw}; do
        make -C "$directory" -j "$jobs" install || return
    done
}
