#!/bin/sh
# Cleans up after a sandbox. Each line of input is the pid of its daemon, or empty once that has
# ended. The input closes when the sandbox is dropped or the test process dies, however it dies.
dir=$1
daemon=
while read -r pid; do daemon=$pid; done

if [ -n "$daemon" ]; then
    kill -s CONT "$daemon"
    kill -s QUIT "$daemon"
    tries=100
    while kill -s 0 "$daemon"; do
        tries=$((tries - 1))
        if [ "$tries" -eq 0 ]; then
            kill -s KILL "$daemon"
            break
        fi
        sleep 0.1
    done
fi
rm -rf -- "$dir"
