# shellcheck shell=bash
# A throwaway server, run from the programs in $bin.

# PostgreSQL refuses to run as root.
as_server_user() {
    if ((EUID == 0)); then
        (cd / && setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@")
    else
        "$@"
    fi
}

# Starts a server with the extension created, and points psql's environment at it. It listens on a socket that only
# this user can reach and, if $1 is given, on that loopback port with the password in $PGPASSWORD.
# Further arguments are lines for postgresql.conf.
start_server() {
    local name home
    # The user's own settings would aim psql at another server.
    for name in $(compgen -e -X '!PG[A-Z]*'); do unset "$name"; done
    make_scratch
    home=$scratch
    chmod 700 "$home"
    export PGHOST=$home PGPORT=${1:-5432} PGUSER=postgres PGDATABASE=postgres
    PGPASSWORD=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
    echo "$PGPASSWORD" >"$home/password"
    if ((EUID == 0)); then chown nobody "$home"; fi

    as_server_user "$bin/initdb" --pgdata "$home/data" --username postgres --encoding UTF8 --no-locale --no-sync \
        --auth-local trust --auth-host scram-sha-256 --pwfile "$home/password" </dev/null >/dev/null
    printf '%s\n' "${@:2}" >>"$home/data/postgresql.conf"
    local stop=(as_server_user "$bin/pg_ctl" stop --silent --pgdata "$home/data" --mode immediate)
    run_if_killed "${stop[@]}"
    as_server_user "$bin/pg_ctl" start --silent --pgdata "$home/data" --log "$home/log" \
        --options "-k '$home' -h '${1:+127.0.0.1}'" </dev/null || die "the server did not start:" "$(cat "$home/log")"
    at_exit "${stop[@]}"
    "$bin/psql" --no-psqlrc --quiet --command 'CREATE EXTENSION beehive' </dev/null
}

# No trap runs after SIGKILL, so a watcher in a process group of its own runs this command, then the exit commands.
run_if_killed() {
    set -m
    {
        while kill -0 $$; do sleep 1; done
        "$@" || true
        eval "$exit_commands"
    } </dev/null &>/dev/null &
    set +m
    disown
    at_exit kill -- "-$!"
}
