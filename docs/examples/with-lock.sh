#!/usr/bin/env bash
# Usage: with-lock.sh LOCK COMMAND...
# Waits for the lock, then runs the command, with BEEHIVE_TOKEN set, for as long as it is sure that it still has it.
# Connects as the PG* variables say. Exits as the command does, or with 75 if it had to kill it. For Linux.
set -euo pipefail

lock=${1:?usage: with-lock.sh LOCK COMMAND...}
shift
node=$HOSTNAME-$(</proc/sys/kernel/random/uuid)
lease_ms=$((${LEASE_SECONDS:-10} * 1000))
renew_every_ms=$((lease_ms / 5))
# The rest of the lease is for the command to die in.
trusted_for_ms=$((lease_ms * 3 / 4))

# Unlike date and $SECONDS, this does not follow steps of the wall clock.
now_ms() { awk '{ printf "%.0f", $1 * 1000 }' /proc/uptime; }

# Runs the SQL in $2, and gives up after $1 milliseconds.
call() {
    timeout "$1e-3" psql -XAtq -v ON_ERROR_STOP=1 -v VERBOSITY=verbose \
        -v lock="$lock" -v node="$node" -v lease="$lease_ms ms" -v token="${token:-}" <<<"$2"
}

stop() {
    echo "stopped: $1"
    exit 75
}

while true; do
    sent=$(now_ms)
    # psql exits with 0 whatever the answer. A refusal prints nothing.
    token=$(call "$trusted_for_ms" "SELECT beehive_acquire(:'lock', :'node', lease => :'lease', wait => '0')")
    [[ -z $token ]] || break
    echo following
    sleep "${renew_every_ms}e-3"
done
deadline=$((sent + trusted_for_ms))

# The command's process group dies when this script exits, and the command itself even if this script is killed.
BEEHIVE_TOKEN=$token setsid setpriv --pdeathsig KILL "$@" <&0 &
work=$!
trap 'kill -KILL -- "-$work" 2>/dev/null || true' EXIT

while kill -0 "$work" 2>/dev/null; do
    now=$(now_ms)
    ((now < deadline)) || stop "could not renew"
    if ((now >= sent + renew_every_ms)); then
        sent=$now
        if reply=$(call $((deadline - now)) "SELECT beehive_renew(:'lock', :'node', token => :token)" 2>&1); then
            deadline=$((sent + trusted_for_ms))
        elif [[ $reply == *'ERROR:  55000:'* ]]; then
            stop "lost the lock"
        else
            echo "renewal failed: $reply" >&2
        fi
    fi
    sleep 0.1
done

status=0
wait "$work" || status=$?
kill -KILL -- "-$work" 2>/dev/null || true
call "$lease_ms" "SELECT beehive_release(:'lock', :'node', token => :token)" >/dev/null || true
exit "$status"
