# shellcheck shell=bash
# For a user who cannot become root: apt downloads the packages, and they are unpacked in a directory of the user's.

update_private_package_lists() {
    open_cache
    mkdir -p "$cache"/apt/{lists,archives}/partial
    export APT_CONFIG=$cache/apt/apt.conf
    cat >"$APT_CONFIG" <<END
Dir::State::Lists "$cache/apt/lists";
Dir::Cache "$cache/apt";
Debug::NoLocking "true";
END
    apt-get update </dev/null >&2 || true
}

# Sets $pg_config to that of a private PostgreSQL $1, and points the build at the libclang unpacked beside it.
unpack_postgres() {
    open_cache
    local prefix=$cache/debian-$1 packages=("postgresql-"{,client-,server-dev-}"$1" libclang-dev) archive
    if [[ ! -d $prefix ]]; then
        say "Without root: unpacking ${packages[*]} in $prefix"
        update_package_lists
        apt-get install --yes --download-only --reinstall --no-install-recommends "${packages[@]}" </dev/null >&2
        rm -rf "$prefix.partial"
        for archive in "$cache"/apt/archives/*.deb; do
            dpkg --extract "$archive" "$prefix.partial"
            rm "$archive"
        done
        mv "$prefix.partial" "$prefix"
    fi

    local directory
    for directory in "$prefix"/{,usr/}lib/*-linux-gnu*; do
        if [[ -d $directory ]]; then export LD_LIBRARY_PATH=$directory${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; fi
    done
    for directory in "$prefix"/usr/lib/llvm-*/bin; do PATH=$PATH:$directory; done
    pg_config=$prefix/usr/lib/postgresql/$1/bin/pg_config
}
