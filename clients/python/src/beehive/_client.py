"""The client for threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, Self, Unpack

from psycopg.conninfo import make_conninfo

from ._errors import LockLost, NotAcquired
from ._guard import guard
from ._node import Claim, Claimant, Node, NodePerProcess
from ._options import Duration, JobOptions, JobSpec, LockOptions, LockSpec, patience
from ._renewer import Grant, Renewer
from ._runtime import Blocking, run_blocking


class _LossEvent(threading.Event):
    def __init__(self, renewer: Renewer, grant: Grant) -> None:
        super().__init__()
        self._renewer = renewer
        self._grant = grant
        grant.on_loss = self.set

    def is_set(self) -> bool:
        return self._renewer.is_lost(self._grant)

    def wait(self, timeout: float | None = None) -> bool:
        return self.is_set() or super().wait(timeout) or self.is_set()


class Hold:
    """One acquisition of a lock, renewed in the background."""

    name: str
    token: int
    """Greater than every earlier token of this lock. Pass it to what the work writes to."""
    lost: threading.Event
    """Set when the work must stop. Unless the lock was forced, a quarter of the lease is left."""

    def __init__(self, renewer: Renewer, grant: Grant) -> None:
        self.name = grant.holder.name
        self.token = grant.token
        self.lost = _LossEvent(renewer, grant)
        self._renewer = renewer
        self._grant = grant

    def guard(self, connection: Any) -> None:
        """Lets the connection's open transaction commit only if this hold has not ended.

        Takes a connection of psycopg, SQLAlchemy or Django, or a Session. Raises `LockLost` if the
        hold has ended already. If it ends later, the commit fails with SQLSTATE 55000.
        """
        guard(self._renewer, self._grant, connection)


class Run(Hold):
    """One attempt at one run of a scheduled job."""

    scheduled_at: datetime
    attempt: int
    """Counts from 1."""

    def __init__(self, renewer: Renewer, claim: Claim) -> None:
        super().__init__(renewer, claim.grant)
        self.scheduled_at = claim.scheduled_at
        self.attempt = claim.attempt


class Client:
    """Make one for the process. Threads may share it, and it may be made before a fork.

    It takes libpq's connection string and keywords, and connects when it is first used.
    """

    def __init__(self, conninfo: str = "", **keywords: str | int | None) -> None:
        self._nodes = NodePerProcess(make_conninfo(conninfo, **keywords), Blocking())

    @contextmanager
    def lock(
        self,
        name: str,
        *,
        wait: Duration | None = None,
        cancel: threading.Event | None = None,
        **options: Unpack[LockOptions],
    ) -> Iterator[Hold]:
        """Holds the lock for a `with` block. It is not re-entrant.

        Raises `NotAcquired` once `wait` has passed (None is for ever, 0 only tries) or `cancel` is
        set. Leaving the block raises `LockLost` if the lock was lost meanwhile.
        """
        node, lock = self._nodes.get(), LockSpec(name, options)
        grant = run_blocking(node.acquire(lock, patience(wait), cancel.is_set if cancel else bool))
        failure = None
        try:
            yield Hold(node.renewer, grant)
        except LockLost:
            raise
        except Exception as error:  # noqa: BLE001 - raised below.
            failure = error
        finally:
            run_blocking(node.release(grant))
        grant.raise_if_failed(failure)

    def elect(
        self,
        name: str,
        on_elected: Callable[[Hold], object],
        on_deposed: Callable[[], object] = lambda: None,
        *,
        stop: threading.Event | None = None,
        **options: Unpack[LockOptions],
    ) -> None:
        """Stands for leader until `stop` is set, and again after each loss.

        Both callbacks run in this thread. `on_elected` starts the work and returns, or itself
        watches `hold.lost` and `stop`. `on_deposed` stops the work; the release waits for it.
        """
        stop = stop or threading.Event()
        while not stop.is_set():
            try:
                with suppress(LockLost), self.lock(name, cancel=stop, **options) as hold:
                    try:
                        on_elected(hold)
                        while not stop.is_set() and not hold.lost.wait(0.05):
                            pass
                    finally:
                        on_deposed()
            except NotAcquired:
                if not stop.is_set():
                    raise

    def schedule(
        self,
        job: str,
        schedule: str,
        work: Callable[[Run], object],
        *,
        stop: threading.Event | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        """Runs `work` in this thread whenever this host wins a run, until `stop` is set.

        `schedule` is a crontab line's fields. An exception from `work` is logged and recorded as
        the attempt's failure, and the server decides when the next attempt is due.
        """
        node, spec = self._nodes.get(), JobSpec(job, schedule, options)
        claimant, stop = Claimant(), stop or threading.Event()
        while not stop.is_set():
            claim = run_blocking(node.claim(spec, claimant))
            if isinstance(claim, Claim):
                _run_job(node, claim, work)
            else:
                stop.wait(claim)

    def close(self) -> None:
        """Ends waits, and disconnects. Holds go on until their blocks end."""
        self._nodes.get().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _run_job(node: Node, claim: Claim, work: Callable[[Run], object]) -> None:
    try:
        run = Run(node.renewer, claim)
        if not run.lost.is_set():
            work(run)
        # Work that returns because it was told to stop has not succeeded.
        if run.lost.is_set():
            raise claim.grant.error()
    except BaseException as error:
        run_blocking(node.finish(claim.grant, error))
        if not isinstance(error, Exception):
            raise
    else:
        run_blocking(node.finish(claim.grant, None))
