"""The application's functions: which would not run when called, and how an attempt ended."""

import asyncio
import inspect
import signal
import traceback
from collections.abc import Callable

from ._errors import Error, LockLost, log
from ._process import this_process
from ._ticket import Ticket

_LONGEST_ERROR_TEXT = 3900

# Between two terms, so that a leader whose work always reports a loss does not spin.
ELECTION_PAUSE = 0.1


def is_kind(function: object, *tests: Callable[[object], bool]) -> bool:
    return any(test(function) or test(type(function).__call__) for test in tests)


def require_body(function: Callable[..., object], can_await: bool) -> None:
    """Refuses a function whose body would run only after the lock had been released."""
    if is_kind(function, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        raise TypeError(f"{function!r} is a generator: take the lock inside it")
    if is_kind(function, inspect.iscoroutinefunction) and not can_await:
        raise TypeError(f"{function!r} is a coroutine function, which needs AsyncClient")


def require_finished(result: object) -> None:
    """For a plain function that turns out to wrap a coroutine function."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"{result!r} has not run: a coroutine needs AsyncClient")


def begin(ticket: Ticket) -> bool:
    """Says whether an attempt's work should still be called."""
    ticket.has_begun = not (ticket.is_lost() or ticket.must_stop)
    return ticket.has_begun


def record(ticket: Ticket, error: BaseException | None, is_cancelled: bool = False) -> bool:
    """Notes how an attempt ended, and says whether `error` is the work's own affair.

    `is_cancelled` says that `error` is the cancellation of the schedule's own task.
    """
    is_signal = isinstance(error, SystemExit) and _is_from_signal_handler(error)
    is_shutdown = is_signal or is_cancelled or isinstance(error, KeyboardInterrupt)
    is_exit = isinstance(error, SystemExit) and not is_signal
    is_ordinary = error is None or is_exit or isinstance(error, Exception | asyncio.CancelledError)
    is_own = is_ordinary and not is_shutdown
    if isinstance(error, SystemExit) and is_exit and error.code in (0, None):
        error = None
    # Work that returns because it was told to stop has not succeeded.
    if error is None and ticket.is_lost():
        error = ticket.lock_lost()
    elif error is None and ticket.has_heard:
        error = Error("the schedule was stopped")
    if ticket.process != this_process():
        return is_own and not is_exit
    text = "".join(traceback.format_exception_only(error)).strip() if error is not None else ""
    text = text.replace("\0", "").encode(errors="backslashreplace").decode()
    ticket.is_interrupted = is_shutdown or ticket.has_heard
    ticket.outcome = text[:_LONGEST_ERROR_TEXT]
    if ticket.is_interrupted:
        log.info("the job %r was interrupted", ticket.name)
    elif error is not None and not ticket.tick:
        log.error("the job %r failed", ticket.name, exc_info=error)
    return is_own


class Once:
    """What the attempts of one call of `once` come to. It may be given other runs than its tick."""

    def __init__(self) -> None:
        self.is_due = True
        self._has_run = False
        self._error: BaseException | None = None

    def note(self, ticket: Ticket, error: BaseException | None) -> None:
        """For an attempt that has been left. Its error waits, so that the tick is not lost to it."""
        if not ticket.has_begun:
            return
        self.is_due = ticket.is_due
        self._has_run |= ticket.scheduled_at == ticket.tick
        try:
            ticket.report(error)
        except LockLost as loss:
            error = loss
        if self._error is None:
            self._error = error
        elif error is not None:
            log.error("the job %r failed", ticket.job, exc_info=error)

    def result(self) -> bool:
        if self._error is not None:
            raise self._error
        return self._has_run


def _is_from_signal_handler(error: BaseException) -> bool:
    handlers = {getattr(signal.getsignal(it), "__code__", None) for it in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
