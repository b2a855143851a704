"""The client for asyncio."""

import asyncio
import inspect
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from datetime import datetime
from functools import partial, wraps
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from ._errors import Error, LockLost, NotAcquired, log
from ._guard import guard, guard_async
from ._link import parse
from ._locked import F, decorate
from ._node import Node, NodePerProcess
from ._options import Duration, JobOptions, JobSpec, LockOptions, LockSpec, OnceOptions, patience
from ._ticket import Ticket
from ._work import ELECTION_PAUSE, Once, begin, is_kind, record, require_body

P = ParamSpec("P")
T = TypeVar("T")

# How long a cancelled caller waits for its release. After that the release goes on without it.
_PATIENCE_WHEN_CANCELLED = 2.0


class _LossEvent(asyncio.Event):
    def __init__(self, ticket: Ticket) -> None:
        super().__init__()
        self._ticket = ticket

    def is_set(self) -> bool:
        return self._ticket.is_lost()

    async def wait(self) -> Any:
        await _wait(self._ticket, self.is_set, math.inf)
        return True


class AsyncHold:
    """One acquisition of a lock, renewed by a thread, so a busy event loop does not lose it."""

    name: str
    token: int
    """Greater than every earlier token of this lock. Pass it to what the work writes to."""
    lost: asyncio.Event
    """Set when the work must stop. A block that holds the lock is cancelled then too."""

    def __init__(self, node: Node, ticket: Ticket) -> None:
        self.name, self.token, self.lost = ticket.name, ticket.token, _LossEvent(ticket)
        self._node, self._ticket = node, ticket

    async def guard(self, connection: Any) -> None:
        """As `Hold.guard`, for psycopg's or SQLAlchemy's AsyncConnection, or an AsyncSession."""
        await guard_async(self._ticket, connection)

    def guard_blocking(self, connection: Any) -> None:
        """`Hold.guard` itself, for a transaction in another thread, as under `sync_to_async`."""
        guard(self._ticket, connection)

    async def release(self) -> None:
        """Ends the hold, and raises `LockLost` if it had been lost. A second call does nothing."""
        if self._ticket.thread is None:
            raise Error("an attempt ends when its function returns")
        if not self._ticket.has_left:
            await _leave(self._node, self._ticket)
            self._ticket.report()


class AsyncRun(AsyncHold):
    """One attempt at one run of a scheduled job."""

    scheduled_at: datetime
    attempt: int
    """Counts from 1."""

    def __init__(self, node: Node, ticket: Ticket) -> None:
        super().__init__(node, ticket)
        self.scheduled_at, self.attempt = ticket.scheduled_at, ticket.attempt


class _CancelOnLoss:
    """Cancels the current task when the hold is lost, until `stop` is called."""

    def __init__(self, ticket: Ticket) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._ticket, self._task, self._earlier = ticket, task, task.cancelling()
        self.is_watching, self._has_cancelled = True, False
        self._listener = partial(_call_soon, task.get_loop(), self._look)
        ticket.listeners.append(self._listener)

    def _look(self) -> None:
        is_inside = self.is_watching and not self._ticket.has_left
        if is_inside and self._ticket.loss and not self._has_cancelled:
            self._has_cancelled = self._task.cancel(str(self._ticket.lock_lost()))

    def stop(self, error: BaseException | None) -> bool:
        """Whether `error` is a cancellation that nobody else has asked of this task."""
        self.is_watching = False
        self._ticket.listeners.remove(self._listener)
        if self._has_cancelled:
            self._task.uncancel()
        is_cancelled = isinstance(error, asyncio.CancelledError)
        return is_cancelled and self._task.cancelling() <= self._earlier


class AsyncBlock:
    """What `AsyncClient.lock` returns: a context manager, and a decorator for an `async def`."""

    def __init__(self, new_ticket: Callable[[], tuple[Node, Ticket]]) -> None:
        self._new_ticket = new_ticket
        self._entered: tuple[Node, Ticket] | None = None

    async def __aenter__(self) -> AsyncHold:
        if self._entered:
            raise Error("call lock() again for each block")
        node, ticket = self._entered = self._new_ticket()
        ticket.owner = asyncio.current_task()
        await _take(node, ticket)
        self._watch = _CancelOnLoss(ticket)
        if ticket.is_lost():
            await self.__aexit__(None, None, None)
        return AsyncHold(node, ticket)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        assert self._entered
        node, ticket = self._entered
        is_own_cancellation = self._watch.stop(error)
        if not ticket.has_left:
            await _leave(node, ticket, error)
            ticket.report(error)
        if is_own_cancellation and ticket.loss:
            raise ticket.lock_lost() from error

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{function!r} is not a coroutine function, so it needs Client")

        @wraps(function)
        async def locked(*arguments: P.args, **keywords: P.kwargs) -> T:
            async with AsyncBlock(self._new_ticket):
                result: T = await function(*arguments, **keywords)
                return result

        return locked


def is_async(function: object) -> bool:
    return is_kind(function, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def wrap_for_asyncio(
    new_ticket: Callable[[str], tuple[Node, Ticket]],
    function: Callable[..., Any],
    name: Callable[..., str],
) -> Callable[..., Any]:
    if not is_async(function):
        raise TypeError(f"{function!r} is not an async def, so it needs Client")

    async def call(*arguments: object, **keywords: object) -> object:
        async with AsyncBlock(partial(new_ticket, name(*arguments, **keywords))):
            return await function(*arguments, **keywords)

    async def generate(*arguments: object, **keywords: object) -> AsyncGenerator[object, object]:
        node, ticket = new_ticket(name(*arguments, **keywords))
        ticket.owner, failure = asyncio.current_task(), None
        await _take(node, ticket)
        try:
            async with aclosing(function(*arguments, **keywords)) as steps:
                step = partial(steps.asend, None)
                while True:
                    item = await _step(ticket, step)
                    try:
                        step = partial(steps.asend, (yield item))
                    except GeneratorExit:
                        return
                    except BaseException as error:  # noqa: BLE001 - it is the generator's to handle.
                        step = partial(steps.athrow, error)
        except StopAsyncIteration:
            return
        except BaseException as error:
            failure = error
            raise
        finally:
            await _leave(node, ticket, failure)
            ticket.report(failure)

    return generate if is_kind(function, inspect.isasyncgenfunction) else call


async def _step(ticket: Ticket, step: Callable[[], Awaitable[T]]) -> T:
    """A loss cancels a generator's step, but never its consumer's work between two steps."""
    watch, ticket.owner = _CancelOnLoss(ticket), asyncio.current_task()
    try:
        if ticket.is_lost():
            raise ticket.lock_lost()
        item = await step()
    except BaseException as error:
        if watch.stop(error) and ticket.loss:
            raise ticket.lock_lost() from error
        raise
    finally:
        # After a `break`, the event loop closes the generator, so its consumer may wait for that.
        ticket.owner = None
    watch.stop(None)
    return item


class AsyncClient:
    """`Client` for asyncio. To end a wait, an election or a schedule, cancel its task."""

    def __init__(self, conninfo: str = "", **keywords: str | int | None) -> None:
        self._nodes = NodePerProcess(parse(conninfo, keywords))

    def lock(
        self, name: str, *, wait: Duration | None = None, **options: Unpack[LockOptions]
    ) -> AsyncBlock:
        """Holds the lock for an `async with` block. It is not re-entrant.

        Raises `NotAcquired` once `wait` has passed (None is for ever, 0 only tries). A loss cancels
        the block, which then raises `LockLost`.
        """
        return AsyncBlock(partial(self._nodes.ticket, LockSpec(name, options), wait))

    def locked(
        self, name: str, *, wait: Duration | None = None, **options: Unpack[LockOptions]
    ) -> Callable[[F], F]:
        """As `Client.locked`, for a coroutine function or an async generator."""
        LockSpec(name, options), patience(wait)
        wrap = partial(wrap_for_asyncio, lambda it: self._nodes.ticket(LockSpec(it, options), wait))
        return lambda function: decorate(name, wrap, function)

    async def acquire(
        self, name: str, *, wait: Duration | None = None, **options: Unpack[LockOptions]
    ) -> AsyncHold:
        """As `lock`, for a hold that lasts until its `release`. A loss cancels no task."""
        node, ticket = self._nodes.ticket(LockSpec(name, options), wait)
        await _take(node, ticket)
        hold = AsyncHold(node, ticket)
        if ticket.is_lost():
            await hold.release()
        return hold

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
        require_body(on_elected, can_await=True)
        require_body(on_deposed, can_await=True)
        while True:
            block = self.lock(name, **options)
            try:
                async with block as hold:
                    try:
                        await _result_of(on_elected(hold))
                        await hold.lost.wait()
                    finally:
                        block._watch.is_watching = False
                        await _result_of(on_deposed())
            except LockLost as error:
                log.info("%s", error)
                await asyncio.sleep(ELECTION_PAUSE)

    async def schedule(
        self,
        job: str,
        schedule: str,
        work: Callable[[AsyncRun], object],
        **options: Unpack[JobOptions],
    ) -> None:
        """Awaits `work` whenever this host wins a run, until it is cancelled.

        `schedule` is a crontab line's fields. An exception from `work`, or a loss, is logged and
        recorded as the attempt's failure. A cancellation is recorded as an interruption.
        """
        require_body(work, can_await=True)
        spec = JobSpec.scheduled(job, schedule, options)
        while True:
            node, ticket = self._nodes.ticket(spec)
            await _take(node, ticket)
            await _attempt(AsyncRun(node, ticket), work)
            try:
                ticket.report()
            except LockLost as error:
                log.warning("%s", error)

    async def once(
        self,
        job: str,
        at: datetime,
        work: Callable[[AsyncRun], object],
        **options: Unpack[OnceOptions],
    ) -> bool:
        """As `Client.once`. A loss cancels `work`, and raises `LockLost`."""
        require_body(work, can_await=True)
        spec, once = JobSpec.once(job, at, options), Once()
        while once.is_due:
            node, ticket = self._nodes.ticket(spec)
            try:
                await _take(node, ticket)
            except NotAcquired:
                break
            once.note(ticket, await _attempt(AsyncRun(node, ticket), work))
        return once.result()

    async def close(self) -> None:
        """Ends waits, and disconnects. Holds go on until their blocks end."""
        self._nodes.get().close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _attempt(run: AsyncRun, work: Callable[[AsyncRun], object]) -> BaseException | None:
    """Returns the work's own error once the attempt has been left, and raises a shutdown."""
    try:
        failure = await _work(run, work)
    except BaseException as error:
        await _leave(run._node, run._ticket, error)
        raise
    await _leave(run._node, run._ticket)
    return failure


async def _work(run: AsyncRun, work: Callable[[AsyncRun], object]) -> BaseException | None:
    ticket = run._ticket
    watch = _CancelOnLoss(ticket)
    if not begin(ticket):
        watch.stop(None)
        return None
    try:
        await _result_of(work(run))
    except BaseException as error:
        if watch.stop(error):
            record(ticket, failure := ticket.lock_lost() if ticket.loss else error)
            return failure
        if not record(ticket, error, isinstance(error, asyncio.CancelledError)):
            raise
        return error
    watch.stop(None)
    record(ticket, None)
    return None


async def _take(node: Node, ticket: Ticket) -> None:
    try:
        node.ask(ticket)
        await _wait(ticket, ticket.is_answered, math.inf)
        if ticket.refusal:
            raise ticket.refusal
    except BaseException as error:
        await _leave(node, ticket, error)
        raise


async def _leave(node: Node, ticket: Ticket, error: BaseException | None = None) -> None:
    timeout = node.leave(ticket)
    if isinstance(error, GeneratorExit):  # The event loop is gone.
        return
    try:
        await _wait(ticket, ticket.is_done, timeout)
    except asyncio.CancelledError:
        await _wait(ticket, ticket.is_done, _PATIENCE_WHEN_CANCELLED)
        raise


async def _wait(ticket: Ticket, condition: Callable[[], bool], timeout: float) -> None:
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def expire() -> None:
        nonlocal timeout
        timeout = 0
        changed.set()

    timer = loop.call_later(timeout, expire) if timeout < math.inf else None
    ticket.listeners.append(listener := partial(_call_soon, loop, changed.set))
    try:
        while not condition() and timeout > 0:
            await changed.wait()
            changed.clear()
    finally:
        ticket.listeners.remove(listener)
        if timer:
            timer.cancel()


def _call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], None], _: None) -> None:
    with suppress(RuntimeError):  # The loop has been closed since.
        loop.call_soon_threadsafe(callback)


async def _result_of(value: object) -> None:
    if inspect.isawaitable(value):
        await value
