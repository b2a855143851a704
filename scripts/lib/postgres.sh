# shellcheck shell=bash
# Chooses the PostgreSQL to build for, and gets it if it is missing.

supported_majors='18 17 16 15'

is_supported() { [[ " $supported_majors " == *" $1 "* ]]; }

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

has_server() { [[ -x $("$1" --bindir 2>/dev/null)/postgres ]]; }

has_headers() { [[ -e $("$1" --includedir-server)/postgres.h ]]; }

is_conda() { [[ -d $("$pg_config" --bindir)/../conda-meta ]]; }

apt_offers() {
    has apt-get || return
    if $may_install; then update_package_lists; fi
    apt-cache show "postgresql-server-dev-$1" 2>/dev/null | grep '^Version:' >/dev/null
}

# Prints the pg_config of a server that is already here: the one on PATH, else Debian's newest. $PG narrows the choice.
installed_pg_config() {
    local major candidates=(pg_config) candidate
    for major in $supported_majors; do candidates+=("/usr/lib/postgresql/$major/bin/pg_config"); done
    for candidate in "${candidates[@]}"; do
        has_server "$candidate" || continue
        major=$(major_of "$candidate")
        if is_supported "$major" && [[ ${PG:-$major} == "$major" ]]; then
            echo "$candidate"
            return
        fi
    done
}

# Sets $pg_config to what PG_CONFIG and PG ask for, or to nothing if that has yet to be installed.
find_postgres() {
    [[ -z ${PG:-} ]] || is_supported "$PG" || die "PG=$PG is not one of: $supported_majors"
    pg_config=${PG_CONFIG:-$(installed_pg_config)}
    [[ -n $pg_config ]] || return 0
    has "$pg_config" || die "PG_CONFIG=$pg_config is not a program"
    major=$(major_of "$pg_config")
    is_supported "$major" || die "$pg_config is for PostgreSQL $major, which is not one of: $supported_majors"
    [[ ${PG:-$major} == "$major" ]] || die "$pg_config is for PostgreSQL $major, but PG=$PG"
    # One spelling for each installation, since cargo rebuilds the bindings when it changes.
    if [[ -x $("$pg_config" --bindir)/pg_config ]]; then pg_config=$("$pg_config" --bindir)/pg_config; fi
}

# Sets $pg_config and $major to a PostgreSQL with its headers, and has everything else that the build needs.
require_postgres() {
    find_postgres
    if [[ -z $pg_config ]]; then
        fetch_postgres
    elif [[ $pg_config == /usr/lib/postgresql/* ]]; then
        use_debian_postgres
    else
        require gcc libc6-dev libclang-dev
    fi
    has_headers "$pg_config" ||
        die "the server headers of $pg_config are missing." "Install its development package, such as postgresql$major-devel."
}

fetch_postgres() {
    # A server that was fetched earlier saves asking apt again.
    for major in ${PG:-$supported_majors}; do
        if [[ -O $cache/debian-$major ]]; then use_debian_postgres; return; fi
    done
    major=${PG:-${supported_majors%% *}}
    if [[ -O $cache/conda-$major && -n ${PG:-} ]]; then use_conda_postgres; return; fi

    for major in ${PG:-$supported_majors}; do
        if apt_offers "$major"; then use_debian_postgres; return; fi
    done
    major=${PG:-${supported_majors%% *}}
    if $may_install && has micromamba; then use_conda_postgres; return; fi
    die "PostgreSQL ${PG:-15 to 18} is needed with its server headers, a C compiler and libclang." \
        "Debian, Ubuntu: apt-get install gcc libc6-dev libclang-dev postgresql-$major postgresql-server-dev-$major" \
        "                (PostgreSQL's own apt repository has every version)" \
        "Fedora:         dnf install gcc clang-devel postgresql-server postgresql-server-devel" \
        "Arch:           pacman -S gcc clang postgresql" \
        "macOS:          xcode-select --install; brew install postgresql@$major" \
        "Anywhere:       with micromamba, make run PG=$major fetches a private PostgreSQL from conda-forge" \
        "Then try again, with PG_CONFIG=/path/to/pg_config if that is not on PATH."
}

use_debian_postgres() {
    local packages=("postgresql-$major" "postgresql-server-dev-$major" libclang-dev)
    if [[ -n $(missing_of "${packages[@]}") && -z ${PG_CONFIG:-} ]] && should_unpack; then
        require gcc libc6-dev
        unpack_postgres "$major"
    else
        require gcc libc6-dev "${packages[@]}"
        pg_config=/usr/lib/postgresql/$major/bin/pg_config
    fi
}

# Whether Debian's packages go in a directory of the user's, in place of being installed.
should_unpack() {
    if $may_install; then
        if can_be_root; then return 1; fi
    else
        [[ -O $cache/debian-$major ]]
    fi
}

use_conda_postgres() {
    require gcc libc6-dev libclang-dev
    open_cache
    local prefix=$cache/conda-$major
    pg_config=$prefix/bin/pg_config
    [[ ! -e $prefix/complete ]] || return 0
    $may_install || die "the PostgreSQL in $prefix is incomplete." "make run PG=$major fetches it again."
    say "Installing PostgreSQL $major from conda-forge in $prefix"
    rm -rf "$prefix"
    micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$major" </dev/null >&2
    touch "$prefix/complete"
}
