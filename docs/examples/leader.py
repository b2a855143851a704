"""Waits to become the leader, then works for as long as it is sure that it still is.

Connects as the PG* variables say. Exits with 75 if it had to stop early.
"""

import os
import socket
import sys
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psycopg

LOCK = "leader"
NODE = f"{socket.gethostname()}-{uuid.uuid4()}"
LEASE = timedelta(seconds=int(os.environ.get("LEASE_SECONDS", "10")))
STEPS = int(os.environ.get("STEPS", "100"))
RENEW_EVERY = LEASE.total_seconds() / 5
# The rest of the lease is for the step that is under way.
TRUSTED_FOR = LEASE.total_seconds() * 3 / 4


@dataclass
class Hold:
    token: int
    deadline: float
    lost: bool = False


def call(sql: str, *args: object) -> Any:
    # Without autocommit, the grant would wait in an open transaction.
    with psycopg.connect(autocommit=True, connect_timeout=2) as connection:
        return connection.execute(sql, (LOCK, NODE, *args)).fetchall()[0][0]


def become_leader() -> Hold:
    acquire = "SELECT beehive_acquire(%s, %s, lease => %s, wait => '0')"
    while True:
        sent = time.monotonic()
        try:
            if token := call(acquire, LEASE):
                return Hold(token, sent + TRUSTED_FOR)
            print("following", flush=True)
        except psycopg.Error as error:
            print(f"try failed: {error}", file=sys.stderr)
        time.sleep(RENEW_EVERY)


def keep_renewing(hold: Hold) -> None:
    while not hold.lost:
        time.sleep(RENEW_EVERY)
        sent = time.monotonic()
        try:
            call("SELECT beehive_renew(%s, %s, token => %s)", hold.token)
            hold.deadline = sent + TRUSTED_FOR
        except psycopg.Error as error:
            hold.lost = error.sqlstate == "55000"
            print(f"renewal failed: {error}", file=sys.stderr)


def main() -> int:
    hold = become_leader()
    # A renewal can hang, so the work never waits for one: it watches the deadline.
    threading.Thread(target=keep_renewing, args=(hold,), daemon=True).start()
    for _ in range(STEPS):
        if hold.lost or time.monotonic() >= hold.deadline:
            print("stopped:", "lost the lock" if hold.lost else "could not renew")
            return 75
        print(f"working with token {hold.token}", flush=True)
        time.sleep(0.1)
    call("SELECT beehive_release(%s, %s, token => %s)", hold.token)
    return 0


if __name__ == "__main__":
    sys.exit(main())
