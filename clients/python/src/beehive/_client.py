"""The client for threads."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, Unpack

from ._async_client import is_async, wrap_for_asyncio
from ._errors import Error, LockLost, NotAcquired, log
from ._hold import Hold, Run, leave, take
from ._link import parse
from ._locked import F, decorate, wrap_for_threads
from ._node import Node, NodePerProcess
from ._options import Duration, JobOptions, JobSpec, LockOptions, LockSpec, OnceOptions, patience
from ._schedule import Schedule, attempt
from ._ticket import Ticket
from ._work import ELECTION_PAUSE, Once, require_body, require_finished

P = ParamSpec("P")
T = TypeVar("T")


class _WatchedExit:
    """An `__exit__` that tells when its `with` statement is over, even if it never gets to run.

    A KeyboardInterrupt can come before any function's first line. But the statement looks up
    `__exit__` before it calls `__enter__`, and drops what it found however it ends.
    """

    def __get__(self, block: "Block | None", _: object) -> Callable[..., None]:
        if block is None:
            return Block._exit
        bound = partial(block._exit)
        block._statement = weakref.ref(bound)
        return bound


class Block:
    """What `Client.lock` returns: a context manager, and a decorator for a plain function."""

    def __init__(self, new_ticket: Callable[[], tuple[Node, Ticket]]) -> None:
        self._new_ticket = new_ticket
        self._statement: Callable[[], object] = lambda: None
        self._entered: tuple[Node, Ticket] | None = None

    def __enter__(self) -> Hold:
        if self._entered:
            raise Error("call lock() again for each block")
        node, ticket = self._entered = self._new_ticket()
        ticket.owner = threading.current_thread()
        if self._statement():
            ticket.block = self._statement
        return take(node, ticket)

    def _exit(self, _: object, error: BaseException | None, __: object) -> None:
        if self._entered and not self._entered[1].has_left:
            leave(*self._entered)
            self._entered[1].report(error)

    if TYPE_CHECKING:
        __exit__ = _exit
    else:
        __exit__ = _WatchedExit()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        require_body(function, can_await=False)

        @wraps(function)
        def locked(*arguments: P.args, **keywords: P.kwargs) -> T:
            with Block(self._new_ticket):
                require_finished(result := function(*arguments, **keywords))
                return result

        return locked


class Client:
    """Make one for the process. Threads may share it, and it may be made before a fork.

    It takes libpq's connection string and keywords, and connects when it is first used.
    """

    def __init__(self, conninfo: str = "", **keywords: str | int | None) -> None:
        self._nodes = NodePerProcess(parse(conninfo, keywords))
        self._schedules: set[Schedule] = set()

    def lock(
        self,
        name: str,
        *,
        wait: Duration | None = None,
        cancel: threading.Event | None = None,
        **options: Unpack[LockOptions],
    ) -> Block:
        """Holds the lock for a `with` block. It is not re-entrant.

        Raises `NotAcquired` once `wait` has passed (None is for ever, 0 only tries) or `cancel` is
        set. Leaving the block raises `LockLost` if the lock was lost meanwhile.
        """
        return Block(partial(self._nodes.ticket, LockSpec(name, options), wait, cancel))

    def locked(
        self, name: str, *, wait: Duration | None = None, **options: Unpack[LockOptions]
    ) -> Callable[[F], F]:
        """Decorates a function, so that each call holds the lock as a block of `lock` does.

        `name` is filled from the call's arguments, as in "customer:{customer.id}". A generator holds
        the lock from its first step until it ends or is closed. Either may be an `async def`.
        """
        LockSpec(name, options), patience(wait)
        threads = partial(wrap_for_threads, lambda it: self.lock(it, wait=wait, **options))
        tasks = partial(
            wrap_for_asyncio, lambda it: self._nodes.ticket(LockSpec(it, options), wait)
        )

        def wrap(function: Callable[..., Any], name: Callable[..., str]) -> Callable[..., Any]:
            return (tasks if is_async(function) else threads)(function, name)

        return lambda function: decorate(name, wrap, function)

    def acquire(
        self,
        name: str,
        *,
        wait: Duration | None = None,
        cancel: threading.Event | None = None,
        **options: Unpack[LockOptions],
    ) -> Hold:
        """As `lock`, for a hold that lasts until any thread calls its `release`."""
        return take(*self._nodes.ticket(LockSpec(name, options), wait, cancel))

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
        require_body(on_elected, can_await=False)
        require_body(on_deposed, can_await=False)
        stop = stop or threading.Event()
        while not stop.is_set():
            try:
                with self.lock(name, cancel=stop, **options) as hold:
                    try:
                        require_finished(on_elected(hold))
                        while not stop.is_set() and not hold.lost.wait(0.05):
                            pass
                    finally:
                        require_finished(on_deposed())
            except LockLost as error:
                log.info("%s", error)
                stop.wait(ELECTION_PAUSE)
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
        require_body(work, can_await=False)
        spec, stop = JobSpec.scheduled(job, schedule, options), stop or threading.Event()
        new_ticket = partial(self._nodes.ticket, spec, cancel=stop)
        while not stop.is_set():
            try:
                with suppress(NotAcquired), Block(new_ticket) as hold:
                    attempt(Run(hold._node, hold._ticket), work)
            except LockLost as error:
                log.warning("%s", error)

    def serve(
        self, job: str, schedule: str, work: Callable[[Run], object], **options: Unpack[JobOptions]
    ) -> Schedule:
        """As `schedule`, in the background, with a thread only while an attempt runs.

        It returns after the first claim, which raises for a wrong schedule or password, or once it
        has found the server down. Later errors are logged, and the schedule goes on.
        """
        require_body(work, can_await=False)
        return self._serve(JobSpec.scheduled(job, schedule, options), work)

    def once(
        self, job: str, at: datetime, work: Callable[[Run], object], **options: Unpack[OnceOptions]
    ) -> bool:
        """Runs a tick of another scheduler on one host, and says whether that was this one.

        `at` is the moment for which the tick was scheduled, not the time now. `work` runs in this
        thread, also for a triggered run or a retry that is due first. Its error is raised.
        """
        require_body(work, can_await=False)
        spec, once = JobSpec.once(job, at, options), Once()
        while once.is_due:
            node, ticket = self._nodes.ticket(spec)
            try:
                take(node, ticket)
                error = attempt(Run(node, ticket), work)
            except NotAcquired:
                break
            except LockLost:  # Before it began, so the run is due again.
                continue
            finally:
                leave(node, ticket)
            once.note(ticket, error)
        return once.result()

    def close(self) -> None:
        """Ends waits, stops what `serve` began, and disconnects. Blocks keep their holds."""
        schedules = self._schedules.copy()
        for schedule in schedules:
            schedule._interrupt()
        for schedule in schedules:
            schedule.stop()
        self._nodes.get().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self, spec: JobSpec, work: Callable[[Run], object]) -> Schedule:
        return Schedule(self._nodes, spec, work, self._schedules)
