"""The one thread that renews a client's holds, and declares them lost."""

import json
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Any, NamedTuple

import psycopg

from ._errors import NOT_THE_HOLDER, ROW_IS_BUSY, LockLost, log
from ._link import Link, time_limit
from ._process import this_process
from ._runtime import Blocking, run_blocking

# The short lock_timeout keeps a transaction that has one hold's row from delaying the others.
_RENEW = b"""
    SELECT count(beehive_renew(h.name, h.node, thread => h.thread, token => h.token))
    FROM set_config('lock_timeout', '100ms', true),
         json_to_recordset($1) AS h(name text, node text, thread text, token bigint)"""

TAKEN_AWAY = "the server no longer has this hold"
_NOT_RENEWED = "no renewal got through in time"
_INHERITED = "it belongs to the process that this one was forked from"


class Holder(NamedTuple):
    name: str
    node: str
    thread: str | None


class Grant:
    """A hold as the client knows it. Times are on the monotonic clock."""

    def __init__(self, holder: Holder, token: int, lease: float, sent: float) -> None:
        self.holder = holder
        self.token = token
        self.lease = lease
        self.process = this_process()
        self.on_loss: Callable[[], None] = lambda: None
        self.loss: str | None = None
        self.confirm(sent)

    def confirm(self, sent: float) -> None:
        """Counts the lease from `sent`, keeping its last quarter for the work to stop in."""
        self.renew_at = sent + self.lease / 4
        self.deadline = sent + self.lease * 3 / 4
        self.expires_at = sent + self.lease

    def identity(self) -> dict[str, object]:
        """The name, node, thread and token, by which the server knows the hold."""
        return {**self.holder._asdict(), "token": self.token}

    def error(self) -> LockLost:
        return LockLost(f"lost the lock {self.holder.name!r}: {self.loss or TAKEN_AWAY}")

    def raise_if_failed(self, failure: Exception | None) -> None:
        """For after the release. A loss comes before the work's own `failure`, if it had one."""
        if self.loss:
            raise self.error() from failure
        if failure:
            raise failure


class _Watching(Blocking):
    """Waits in short slices, so that a call that hangs cannot hide a deadline."""

    _SLICE = 0.02

    def __init__(self, watch: Callable[[], None]) -> None:
        self._watch = watch

    async def wait_for_socket(self, socket: int, writable: bool, timeout: float) -> None:
        await super().wait_for_socket(socket, writable, min(timeout, self._SLICE))
        self._watch()

    async def wait_for_future(self, future: Future[Any], timeout: float) -> None:
        await super().wait_for_future(future, min(timeout, self._SLICE))
        self._watch()


class Renewer:
    """Its thread starts with the first hold, and ends when it wakes to find none."""

    def __init__(self, conninfo: str) -> None:
        self._link = Link(conninfo, _Watching(self._lose_overdue))
        self._changed = threading.Condition()
        self._grants: set[Grant] = set()
        self._wake_at = math.inf
        self._running = False

    def keep(self, grant: Grant) -> None:
        with self._changed:
            if not self._running:
                threading.Thread(target=self._run, name="beehive-renewer", daemon=True).start()
                self._running = True
            self._grants.add(grant)
            if grant.renew_at < self._wake_at:
                self._wake_at = grant.renew_at
                self._changed.notify()

    def drop(self, grant: Grant) -> None:
        """Stops renewing. Nothing but the release can mark the grant as lost after this."""
        if not self.is_lost(grant):
            with self._changed:
                self._grants.discard(grant)

    def is_lost(self, grant: Grant) -> bool:
        """Reads the clock too, since a process that was frozen may run before its renewer does."""
        if grant.process != this_process():
            grant.loss = _INHERITED
        elif monotonic() >= grant.deadline:
            self.lose(grant, _NOT_RENEWED)
        return grant.loss is not None

    def lose(self, grant: Grant, reason: str) -> None:
        # After a fork, the mutex may belong to a thread that the child does not have.
        if grant.process != this_process():
            return
        with self._changed:
            if grant not in self._grants:
                return
            self._grants.remove(grant)
            grant.loss = reason
        grant.on_loss()

    def close(self) -> None:
        self._link.close()
        with self._changed:
            self._wake_at = -math.inf
            self._changed.notify()

    def _run(self) -> None:
        while (due := self._wait_until_due()) is not None:
            self._lose_overdue()
            self._renew([grant for grant in due if grant.loss is None])

    def _wait_until_due(self) -> list[Grant] | None:
        with self._changed:
            while True:
                while (left := self._wake_at - monotonic()) > 0:
                    self._changed.wait(left)
                if not self._grants:
                    self._running, self._wake_at = False, math.inf
                    return None
                self._wake_at = min(min(g.renew_at, g.deadline) for g in self._grants)
                if self._wake_at <= (now := monotonic()):
                    # Those that are half way there come along, so that batches stay large.
                    return [g for g in self._grants if g.renew_at - g.lease / 8 <= now]

    def _lose_overdue(self) -> None:
        with self._changed:
            now = monotonic()
            overdue = [grant for grant in self._grants if now >= grant.deadline]
        for grant in overdue:
            self.lose(grant, _NOT_RENEWED)

    def _renew(self, batch: list[Grant]) -> None:
        if not batch:
            return
        with self._changed:
            limit = time_limit(min((grant.lease for grant in self._grants), default=0))
        holds = [grant.identity() for grant in batch]
        try:
            call = self._link.call(_RENEW, [json.dumps(holds, ensure_ascii=False)], limit)
            sent = run_blocking(call).sent
        except Exception as error:  # noqa: BLE001 - this thread must live to declare the loss.
            self._after_failure(batch, error)
        else:
            for grant in batch:
                if not self.is_lost(grant):
                    grant.confirm(sent)

    def _after_failure(self, batch: list[Grant], error: Exception) -> None:
        sqlstate = error.sqlstate if isinstance(error, psycopg.Error) else None
        if sqlstate in (NOT_THE_HOLDER, ROW_IS_BUSY) and len(batch) > 1:
            # One hold's error undid the whole statement. Halving finds which.
            self._renew(batch[: len(batch) // 2])
            self._renew(batch[len(batch) // 2 :])
        elif sqlstate == NOT_THE_HOLDER:
            self.lose(batch[0], TAKEN_AWAY)
        else:
            log.info("could not renew %d holds: %s", len(batch), error)
            for grant in batch:
                grant.renew_at = monotonic() + min(0.1, grant.lease / 20)
