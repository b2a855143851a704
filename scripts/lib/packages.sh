# shellcheck shell=bash
# Finds which Debian packages are missing, and installs them without making a cluster or starting a service.

# Only `make` and `make install` turn this off. They then fetch nothing, and name what is missing.
may_install=true

# Whether what the package provides is here, from whatever source.
is_present() {
    case $1 in
    gcc) has cc ;;
    libc6-dev) cc -E -include stdio.h -x c /dev/null &>/dev/null ;;
    libclang-dev) has_libclang ;;
    postgresql-server-dev-*) [[ -e /usr/include/postgresql/${1##*-}/server/postgres.h ]] ;;
    postgresql-*-repack) [[ -x /usr/lib/postgresql/${1//[!0-9]/}/bin/pg_repack ]] ;;
    postgresql-*) [[ -x /usr/lib/postgresql/${1##*-}/bin/postgres ]] ;;
    libicu-dev) cc -E -include unicode/ucol.h -x c /dev/null &>/dev/null ;;
    libssl-dev) cc -E -include openssl/ssl.h -x c /dev/null &>/dev/null ;;
    zlib1g-dev) cc -E -include zlib.h -x c /dev/null &>/dev/null ;;
    util-linux) has prlimit ;;
    nftables) has nft ;;
    iproute2) has ip ;;
    procps) has ps ;;
    etcd-server) has etcd ;;
    python3-etcd) /usr/bin/python3 -c 'import etcd' 2>/dev/null ;;
    prometheus) has promtool ;;
    libpq-dev) [[ -e /usr/include/postgresql/libpq-fe.h ]] || pkg-config --exists libpq 2>/dev/null ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    default-jdk-headless) has javac ;;
    maven) has mvn ;;
    rpm) has rpmbuild ;;
    *) has "$1" ;;
    esac
}

has_libclang() {
    local library
    for library in /usr/lib/llvm*/lib/libclang.so* /usr/lib*/libclang.{so*,dylib} \
        /Library/Developer/CommandLineTools/usr/lib/libclang.dylib "${LIBCLANG_PATH:-}"; do
        if [[ -e $library ]]; then return 0; fi
    done
    return 1
}

# Prints those of the packages that are missing.
missing_of() {
    local package
    for package; do is_present "$package" || printf '%s ' "$package"; done
}

can_be_root() {
    ((EUID == 0)) && return
    has sudo || return
    sudo -n true 2>/dev/null && return
    (: </dev/tty) 2>/dev/null && sudo -v -p 'Password of %p, to install missing packages: '
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the packages that are missing, or ends the script by naming them.
require() {
    local missing
    read -ra missing <<<"$(missing_of "$@")"
    ((${#missing[@]})) || return 0
    has apt-get || die "install these, then try again (the names are Debian's): ${missing[*]}"
    $may_install || die "some packages are missing. Install them, then try again:" "sudo apt-get install ${missing[*]}"
    can_be_root || die "some packages are missing, and installing them takes root:" \
        "sudo apt-get install ${missing[*]}"
    say "Installing ${missing[*]}"
    update_package_lists
    as_root scripts/lib/apt-install "${missing[@]}" </dev/null >&2
}

update_package_lists() {
    [[ -z ${package_lists_updated:-} ]] || return 0
    package_lists_updated=yes
    if can_be_root; then
        # One unreachable source must not stop an install that the others can serve.
        as_root apt-get update </dev/null >&2 || true
    else
        update_private_package_lists
    fi
}

# What the fault tests and the soak put around a server.
require_faults() { require gdb pgbouncer nftables iproute2 procps util-linux; }

# What the soak builds a Patroni cluster from.
require_patroni() {
    require_faults
    require patroni etcd-server python3-etcd
}

# What the files in deploy/prometheus are tested with.
require_prometheus() { require prometheus prometheus-sql-exporter; }

# pg_repack has a library for the server, so it is installed before the server is staged. Only Debian's has a package.
require_repack() {
    require_postgres
    if [[ $pg_config == /usr/lib/postgresql/* ]]; then require "postgresql-$major-repack"; fi
}

# What the benchmark compares beehive with, and the clients that it measures.
require_rivals() {
    require etcd-server
    require_clients
}

# What the clients are built, checked and tested with. Python's and Node's stay inside the checkout.
require_clients() {
    require libpq-dev cron redis-server openssl python3-venv npm default-jdk-headless maven
    use_clients
    require_go

    local venv=$target/venv requirements=clients/python/requirements-dev.txt
    if ! cmp -s $requirements "$venv/requirements.txt"; then
        say "Installing the Python client's packages in $venv"
        # The PATH leads into this directory, and the shell remembers where it found a program.
        rm -rf "$venv" && hash -r
        python3 -m venv "$venv"
        "$venv/bin/pip" install --requirement $requirements >&2
        cp $requirements "$venv/requirements.txt"
        hash -r
    fi

    if ! cmp -s clients/node/package-lock.json clients/node/node_modules/package-lock.json; then
        say "Installing the Node client's packages in clients/node/node_modules"
        (cd clients/node && npm ci --ignore-scripts >&2 && cp package-lock.json node_modules)
    fi
}
