"""The client for asyncio."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack

from psycopg.conninfo import make_conninfo

from ._errors import LockLost
from ._guard import guard, guard_async
from ._node import Claim, Claimant, Node, NodePerProcess
from ._options import Duration, JobOptions, JobSpec, LockOptions, LockSpec, patience
from ._renewer import Grant, Renewer
from ._runtime import Suspending

T = TypeVar("T")

# How long a cancelled caller waits for its release. After that the release goes on without it.
_PATIENCE_WHEN_CANCELLED = 2.0

# The event loop keeps only weak references to its tasks.
_tasks: set[asyncio.Task[Any]] = set()


class _LossEvent(asyncio.Event):
    def __init__(self, renewer: Renewer, grant: Grant) -> None:
        super().__init__()
        self._renewer = renewer
        self._grant = grant

    def is_set(self) -> bool:
        return self._renewer.is_lost(self._grant)


class AsyncHold:
    """One acquisition of a lock, renewed by a thread, so a busy event loop does not lose it."""

    name: str
    token: int
    """Greater than every earlier token of this lock. Pass it to what the work writes to."""
    lost: asyncio.Event
    """Set when the work must stop. The task that took the lock is cancelled then too."""

    def __init__(self, renewer: Renewer, grant: Grant) -> None:
        self.name = grant.holder.name
        self.token = grant.token
        self.lost = _LossEvent(renewer, grant)
        self._renewer = renewer
        self._grant = grant

    async def guard(self, connection: Any) -> None:
        """As `Hold.guard`, for psycopg's or SQLAlchemy's AsyncConnection, or an AsyncSession."""
        await guard_async(self._renewer, self._grant, connection)

    def guard_blocking(self, connection: Any) -> None:
        """`Hold.guard` itself, for a transaction in another thread, as under `sync_to_async`."""
        guard(self._renewer, self._grant, connection)


class AsyncRun(AsyncHold):
    """One attempt at one run of a scheduled job."""

    scheduled_at: datetime
    attempt: int
    """Counts from 1."""

    def __init__(self, renewer: Renewer, claim: Claim) -> None:
        super().__init__(renewer, claim.grant)
        self.scheduled_at = claim.scheduled_at
        self.attempt = claim.attempt


class AsyncClient:
    """`Client` for asyncio. To end a wait, an election or a schedule, cancel its task."""

    def __init__(self, conninfo: str = "", **keywords: str | int | None) -> None:
        self._nodes = NodePerProcess(make_conninfo(conninfo, **keywords), Suspending())

    @asynccontextmanager
    async def lock(
        self, name: str, *, wait: Duration | None = None, **options: Unpack[LockOptions]
    ) -> AsyncIterator[AsyncHold]:
        """Holds the lock for an `async with` block. It is not re-entrant.

        Raises `NotAcquired` once `wait` has passed (None is for ever, 0 only tries). A loss cancels
        the block, which then raises `LockLost`.
        """
        node, lock = self._nodes.get(), LockSpec(name, options)
        grant = await _take(node.acquire(lock, patience(wait), bool), node.release)
        failure = None
        try:
            hold = AsyncHold(node.renewer, grant)
            with _cancelling_on_loss(hold, grant):
                yield hold
        except LockLost:
            raise
        except Exception as error:  # noqa: BLE001 - raised below.
            failure = error
        finally:
            await _give_up(node.release(grant))
        grant.raise_if_failed(failure)

    async def elect(
        self,
        name: str,
        on_elected: Callable[[AsyncHold], object],
        on_deposed: Callable[[], object] = lambda: None,
        **options: Unpack[LockOptions],
    ) -> None:
        """Stands for leader until it is cancelled, and again after each loss.

        Either callback may be a coroutine function. `on_elected` may start the work and return, or
        be the work, which a loss cancels. The release waits for `on_deposed`.
        """
        while True:
            with suppress(LockLost):
                async with self.lock(name, **options) as hold:
                    try:
                        await _result_of(on_elected(hold))
                        await hold.lost.wait()
                    finally:
                        await _result_of(on_deposed())

    async def schedule(
        self,
        job: str,
        schedule: str,
        work: Callable[[AsyncRun], Awaitable[object]],
        **options: Unpack[JobOptions],
    ) -> None:
        """Awaits `work` whenever this host wins a run, until it is cancelled.

        `schedule` is a crontab line's fields. An exception from `work`, a loss or a cancellation is
        logged and recorded as the attempt's failure.
        """
        node, spec = self._nodes.get(), JobSpec(job, schedule, options)
        claimant = Claimant()

        async def abandon(claim: Claim | float) -> None:
            if isinstance(claim, Claim):
                await node.finish(claim.grant, asyncio.CancelledError())

        while True:
            claim = await _take(node.claim(spec, claimant), abandon)
            if isinstance(claim, Claim):
                await _run_job(node, claim, work)
            else:
                await asyncio.sleep(claim)

    async def close(self) -> None:
        """Ends waits, and disconnects. Holds go on until their blocks end."""
        self._nodes.get().close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _run_job(node: Node, claim: Claim, work: Callable[[AsyncRun], Awaitable[object]]) -> None:
    try:
        run = AsyncRun(node.renewer, claim)
        with _cancelling_on_loss(run, claim.grant):
            await work(run)
        if run.lost.is_set():
            raise claim.grant.error()
    except BaseException as error:
        await _give_up(node.finish(claim.grant, error))
        if not isinstance(error, Exception):
            raise
    else:
        await _give_up(node.finish(claim.grant, None))


@contextmanager
def _cancelling_on_loss(hold: AsyncHold, grant: Grant) -> Iterator[None]:
    """Cancels this task on a loss, and turns that cancellation, and no other, into `LockLost`."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    other_cancellations = task.cancelling()
    inside, cancelled = True, False

    def cancel() -> None:
        nonlocal cancelled
        hold.lost.set()
        if inside:
            cancelled = task.cancel()

    def on_loss() -> None:
        with suppress(RuntimeError):  # The loop has been closed since.
            loop.call_soon_threadsafe(cancel)

    grant.on_loss = on_loss
    try:
        if hold.lost.is_set():
            raise grant.error()
        yield
    except asyncio.CancelledError as error:
        if cancelled and task.cancelling() <= other_cancellations + 1:
            raise grant.error() from error
        raise
    finally:
        inside = False
        if cancelled:
            task.uncancel()


def _start(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def _take(taking: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[None]]) -> T:
    """Takes in a task of its own, which is cancelled only once and so can clean up.

    anyio, and with it Starlette, cancels a caller again at every `await`.
    """
    task = _start(taking)

    async def clean_up() -> None:
        if not task.cancelling():  # The end of `asyncio.run` cancels every task.
            task.cancel()
        await asyncio.wait([task])
        if not task.cancelled() and task.exception() is None:
            await undo(task.result())

    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([_start(clean_up())], timeout=_PATIENCE_WHEN_CANCELLED)
        raise


async def _give_up(releasing: Coroutine[Any, Any, None]) -> None:
    """Releases in a task of its own, which the caller's cancellation does not reach."""
    task = _start(releasing)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_PATIENCE_WHEN_CANCELLED)
        raise


async def _result_of(value: object) -> None:
    if inspect.isawaitable(value):
        await value
