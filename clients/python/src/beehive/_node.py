"""The calls that take and give up locks and jobs, for threads and for asyncio alike."""

import asyncio
import itertools
import math
import os
import secrets
import socket
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import NamedTuple

import psycopg

from ._errors import NOT_THE_HOLDER, Error, NoReply, NotAcquired, is_transient, log
from ._link import Link, Reply, time_limit
from ._options import JobSpec, LockSpec, interval
from ._process import this_process
from ._renewer import TAKEN_AWAY, Grant, Holder, Renewer
from ._runtime import Runtime

_PATH_ARGUMENTS = b"$1, $2, thread => $3, lease => $4, description => $5"
_ARGUMENTS = _PATH_ARGUMENTS + b", shared => $6, permits => $7, metadata => $8"
# Only a call that gets one of these two advisory locks may block. So all the waiters of a database
# together occupy two of a pooler's connections at most.
_WAIT = b"""CASE WHEN pg_try_advisory_xact_lock(1650812264, 1)
                   OR pg_try_advisory_xact_lock(1650812264, 2) THEN $%d::interval ELSE '0' END"""
_TRY = b"SELECT beehive_acquire(%b, wait => '0')" % _ARGUMENTS
_BLOCK = b"SELECT beehive_acquire(%b, wait => %b)" % (_ARGUMENTS, _WAIT % 9)
_TRY_PATH = b"SELECT beehive_acquire_path(%b, wait => '0')" % _PATH_ARGUMENTS
_BLOCK_PATH = b"SELECT beehive_acquire_path(%b, wait => %b)" % (_PATH_ARGUMENTS, _WAIT % 6)
_REQUEST = b"SELECT beehive_request(%b)" % _ARGUMENTS
_REQUEST_PATH = b"SELECT beehive_request_path(%b)" % _PATH_ARGUMENTS
# With no token, it also ends a request, and a grant whose reply was lost.
_RELEASE = b"SELECT beehive_release($1, $2, thread => $3)"
_CLAIM = """
    SELECT name, token, extract(epoch FROM scheduled_at), attempt,
           extract(epoch FROM next_at - clock_timestamp())
    FROM beehive_job_claim($1, $2, $3, {})"""
# The attempt, renewed, that a claim whose reply was lost has granted. Otherwise a row of NULLs.
_RECOVER = b"""
    SELECT granted.* FROM (SELECT) AS always LEFT JOIN (
        SELECT name, beehive_token(name, node), extract(epoch FROM scheduled_at), attempt,
               beehive_renew(name, node)
        FROM beehive_job_runs WHERE job = $1 AND node = $2 AND state = 'running'
    ) AS granted ON true"""
_FINISH = b"SELECT beehive_job_finish($1, $2, token => $3)"
_FAIL = b"SELECT beehive_job_fail($1, $2, token => $3, error => $4)"

_LONGEST_RELEASE = 5.0
# A success that is not recorded is run again, so it is worth more patience.
_LONGEST_FINISH = 60.0
_LONGEST_ERROR_TEXT = 3900


class Claim(NamedTuple):
    grant: Grant
    scheduled_at: datetime
    attempt: int


@dataclass
class Claimant:
    """One loop's identity. A job's lock has no thread, so each attempt gets a node of its own."""

    node: str | None = None
    may_hold: bool = False


class Node:
    """A client's identity and connections in one process."""

    def __init__(self, conninfo: str, runtime: Runtime) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(8)}"
        self.renewer = Renewer(conninfo)
        self._runtime = runtime
        self._counter = itertools.count(1)
        self._closed = False
        self._calls = Link(conninfo, runtime)
        self._blocking_calls = Link(conninfo, runtime)
        self._blocking_turn = threading.Lock()
        # For each name, this process's waiters in order of arrival, and what ends their pause.
        self._waiters: dict[str, dict[Holder, Future[None]]] = {}
        self._waiters_mutex = threading.Lock()

    def close(self) -> None:
        self._closed = True
        self._calls.close()
        self._blocking_calls.close()
        self.renewer.close()

    async def acquire(self, lock: LockSpec, wait: float, cancelled: Callable[[], bool]) -> Grant:
        """Returns a grant that is being renewed, or raises and leaves nothing on the server."""
        holder = Holder(lock.name, self.id, str(next(self._counter)))
        started = monotonic()
        give_up_at = started + wait
        request_at = math.inf
        failure: psycopg.Error | None = None
        must_release = False
        try:
            for tries in itertools.count():
                self._check_open()
                if cancelled():
                    break
                began = monotonic()
                wake = self._listen(holder) if tries else Future()
                earlier_failure, failure = failure, None
                must_release = True
                try:
                    if began >= request_at:
                        request = _REQUEST_PATH if lock.path else _REQUEST
                        await self._call(request, [*holder, *lock.parameters], lock.lease)
                        request_at = began + lock.lease / 4
                    grant = await self._attempt(holder, lock, give_up_at - began if tries else 0)
                except psycopg.Error as error:
                    self._raise_unless_transient(error, earlier_failure is None)
                    failure = error
                else:
                    if grant is not None:
                        self.renewer.keep(grant)
                        must_release = False
                        return grant
                    must_release = tries > 0
                # A connection that died while it was idle says nothing about the lock.
                stale = tries == 0 and failure is not None and not isinstance(failure, NoReply)
                if (now := monotonic()) >= give_up_at and not stale:
                    break
                if wait > 0 and (tries == 0 or failure):
                    request_at = now
                if tries:
                    pause = min(max((now - started) / 100, 0.025), 0.25, lock.lease / 4)
                    if (left := min(began + pause, give_up_at) - now) > 0:
                        await self._runtime.wait_for_future(wake, left)
            raise NotAcquired(f"did not get the lock {lock.name!r}") from failure
        except (GeneratorExit, ValueError):  # The loop is gone, or nothing could be sent.
            must_release = False
            raise
        finally:
            self._stop_listening(holder)
            if must_release and self._calls.has_connected:
                await self._farewell(_RELEASE, holder, lock.lease, monotonic() + lock.lease)

    async def release(self, grant: Grant) -> None:
        """Ends the hold. Afterwards `grant.loss` says whether it had been lost."""
        self.renewer.drop(grant)
        if grant.process == this_process():
            if not await self._farewell(_RELEASE, grant.holder, grant.lease, grant.expires_at):
                grant.loss = grant.loss or TAKEN_AWAY
            self._wake_next(grant.holder.name)

    async def claim(self, job: JobSpec, claimant: Claimant) -> Claim | float:
        """Returns a run that is being renewed, or else the seconds until the next claim."""
        self._check_open()
        node = claimant.node = claimant.node or f"{self.id}/{next(self._counter)}"
        named = ", ".join(f"{name} => ${at}" for at, name in enumerate(job.arguments, start=4))
        parameters = [job.job, job.schedule, node, *job.arguments.values()]
        recovering, claimant.may_hold = claimant.may_hold, False
        try:
            if recovering:
                reply = await self._call(_RECOVER, [job.job, node], job.lease)
            else:
                reply = await self._call(_CLAIM.format(named).encode(), parameters, job.lease)
        except psycopg.Error as error:
            if error.sqlstate == NOT_THE_HOLDER:
                return 0.0
            self._raise_unless_transient(error, not recovering)
            claimant.may_hold = True
            return min(1.0, job.lease / 10)
        name, token, scheduled_at, attempt, next_in = reply.row
        if not (name and token and scheduled_at and attempt):
            return 0.0 if recovering else min(max(float(next_in or 0), 0.05), 60.0)
        claimant.node = None
        grant = Grant(Holder(name, node, None), int(token), job.lease, reply.sent)
        self.renewer.keep(grant)
        return Claim(grant, datetime.fromtimestamp(float(scheduled_at), UTC), int(attempt))

    async def finish(self, grant: Grant, error: BaseException | None) -> None:
        """Records how a run ended."""
        self.renewer.drop(grant)
        if grant.process != this_process():
            return
        sql, parameters = _FINISH, [grant.holder.name, grant.holder.node, grant.token]
        if error is not None:
            log.error("the job %r failed", grant.holder.name, exc_info=error)
            text = "".join(traceback.format_exception_only(error)).strip().replace("\0", "")
            text = text.encode(errors="backslashreplace").decode()
            sql, parameters = _FAIL, [*parameters, text[:_LONGEST_ERROR_TEXT]]
        if not await self._farewell(sql, parameters, grant.lease, grant.expires_at):
            log.warning("the job %r had lost its lock when it ended", grant.holder.name)

    def _check_open(self) -> None:
        if self._closed:
            raise Error("the client is closed")

    def _raise_unless_transient(self, error: psycopg.Error, is_news: bool) -> None:
        # A wrong password or address must not look like a long wait.
        never_connected = not self._calls.has_connected and not isinstance(error, NoReply)
        if never_connected or not is_transient(error):
            raise error
        if is_news:
            log.warning("a call to the server failed: %s", error)

    async def _call(self, sql: bytes, parameters: Sequence[object], lease: float) -> Reply:
        return await self._calls.call(sql, parameters, time_limit(lease))

    async def _attempt(self, holder: Holder, lock: LockSpec, time_left: float) -> Grant | None:
        """Asks once. One waiter of the process at a time blocks briefly, and the others poll."""
        parameters = [*holder, *lock.parameters]
        limit = time_limit(lock.lease)
        block, reply = min(0.25, lock.lease / 10, time_left), None
        if block > 0 and self._blocking_turn.acquire(blocking=False):
            try:
                if self._blocking_calls.is_open(limit):
                    reply = await self._blocking_calls.call(
                        _BLOCK_PATH if lock.path else _BLOCK,
                        [*parameters, interval(block)],
                        limit,
                        block,
                    )
            finally:
                self._blocking_turn.release()
        reply = reply or await self._call(_TRY_PATH if lock.path else _TRY, parameters, lock.lease)
        if reply.row[0] is None:
            return None
        if monotonic() - reply.sent > lock.lease / 2:
            # Asking again renews the hold, and gives a deadline that leaves time to work.
            raise NoReply("the grant came too late to be used")
        return Grant(holder, int(reply.row[0]), lock.lease, reply.sent)

    async def _farewell(
        self, sql: bytes, parameters: Sequence[object], lease: float, expires_at: float
    ) -> bool:
        """Ends a hold, a request or a run. False if it had certainly ended already.

        A failure is not raised, since the lease ends it anyway.
        """
        try:
            return await self._retry_farewell(sql, parameters, lease, expires_at)
        except asyncio.CancelledError:
            await self._retry_farewell(sql, parameters, lease, expires_at)
            raise

    async def _retry_farewell(
        self, sql: bytes, parameters: Sequence[object], lease: float, expires_at: float
    ) -> bool:
        patience = _LONGEST_RELEASE if sql == _RELEASE else _LONGEST_FINISH
        give_up_at = min(expires_at, monotonic() + patience)
        limit = min(time_limit(lease), patience)
        first_try = True
        while True:
            try:
                reply = await self._calls.call(sql, parameters, limit)
            except psycopg.Error as error:
                if not is_transient(error) or monotonic() >= give_up_at:
                    log.warning("%r is left to expire: %s", parameters[0], error)
                    return True
            else:
                # An earlier try may have worked, and only its reply been lost.
                return reply.row[0] == "t" or not first_try
            if not first_try:
                await self._runtime.wait_for_future(Future(), 0.1)
            first_try = False

    def _listen(self, holder: Holder) -> Future[None]:
        wake: Future[None] = Future()
        with self._waiters_mutex:
            self._waiters.setdefault(holder.name, {})[holder] = wake
        return wake

    def _stop_listening(self, holder: Holder) -> None:
        with self._waiters_mutex:
            waiters = self._waiters.get(holder.name, {})
            if waiters.pop(holder, None) and not waiters:
                del self._waiters[holder.name]

    def _wake_next(self, name: str) -> None:
        with self._waiters_mutex:
            if waiters := self._waiters.get(name):
                wake = next(iter(waiters.values()))
                if not wake.done():
                    wake.set_result(None)


class NodePerProcess:
    """Gives a forked child a node of its own, and leaves the parent's connections alone."""

    def __init__(self, conninfo: str, runtime: Runtime) -> None:
        self._conninfo = conninfo
        self._runtime = runtime
        self._nodes: dict[object, Node] = {}

    def get(self) -> Node:
        process = this_process()
        if process not in self._nodes:
            self._nodes.setdefault(process, Node(self._conninfo, self._runtime))
        return self._nodes[process]
