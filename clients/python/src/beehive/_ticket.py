"""One acquisition, as its caller and the node's thread both see it.

They share no mutex, since a KeyboardInterrupt can leave one taken.
"""

import math
from collections.abc import Callable
from datetime import datetime
from enum import Enum

from ._errors import LockLost, log
from ._options import Claim, JobSpec, LockSpec
from ._process import clock, this_process

TAKEN_AWAY = "the server no longer has this hold"
_NOT_RENEWED = "no renewal got through in time"
_INHERITED = "it belongs to the process that this one was forked from"


def time_limit(lease: float) -> float:
    """How long to wait for a reply that takes no waiting on the server."""
    return min(max(lease / 4, 1.0), 10.0)


class State(Enum):
    ASKING = 1
    HELD = 2
    ENDING = 3
    DONE = 4


class Ticket:
    """A lock or a job's next attempt, from asking for it until the server has let go of it."""

    # What the caller sets.
    cancelled: Callable[[], bool] = bool
    owner: object = None
    """The thread or task whose block this is."""
    block: Callable[[], object] | None = None
    """Gives None once the `with` statement is over."""
    is_in_background = False
    """Nobody waits for it, so once it has been tried, no error ends it."""
    has_left = False
    has_begun = False
    """For an attempt: its work has been called."""
    must_stop = False
    """For an attempt: its host is shutting down. Unlike a lost hold, it is still renewed."""
    has_heard = False
    """The work has seen `must_stop`."""
    outcome: str | None = None
    """For an attempt that has ended: its error, or an empty text."""
    is_interrupted = False
    """That error is the host's doing, and does not count against the run."""

    # What the node's thread sets.
    state = State.ASKING
    token = 0
    scheduled_at: datetime
    attempt: int
    claimed_with: Claim | None = None
    is_due = True
    """Its last claim has left a run that is due and has not begun."""
    doubted_at = math.inf
    """Since when it is unknown whether a claim whose reply was lost has begun an attempt."""
    confirmed_at = math.inf
    """When the last call that granted or renewed it was sent."""
    loss: str | None = None
    is_disowned = False
    """The server has said that it will not renew it."""
    refusal: Exception | None = None
    """Why it will not be granted."""
    failure: Exception | None = None
    """The error of its last call."""
    failures = 0
    failing_since = math.inf
    has_tried = False
    was_queued = False
    is_uncertain = False
    """The server may have a hold or a request that no token stands for."""
    is_calling = False
    """Its call is queued, or under way."""
    call_at = math.inf

    def __init__(self, spec: LockSpec | JobSpec, node: str, number: str, wait: float) -> None:
        self.spec = spec
        self.name, self.lease = spec.name, spec.lease
        self.node, self.number = node, number
        self.thread = number if isinstance(spec, LockSpec) else None
        self.job = spec.name if isinstance(spec, JobSpec) else None
        self.tick = spec.tick if isinstance(spec, JobSpec) else None
        self.process = this_process()
        self.asked_at = clock()
        self.give_up_at = self.asked_at + wait
        self.listeners: list[Callable[[None], object]] = []
        self._warned_of: type = type(None)

    def notify(self) -> None:
        for listener in self.listeners.copy():
            listener(None)

    def after(self, share: float) -> float:
        """When this share of the lease has passed. The last quarter is for the work to stop in."""
        return self.confirmed_at + self.lease * share

    def is_answered(self) -> bool:
        """Also logs a failure, since a log that blocks must not hold up the node's thread."""
        if self.token or self.refusal:
            return True
        if (failure := self.failure) and self.has_news():
            log.warning("a call for %r failed, and will be tried again: %s", self.name, failure)
        self._warned_of = type(failure)
        return False

    def has_news(self) -> bool:
        """Whether its calls have begun or ceased to fail since `is_answered` last looked."""
        return type(self.failure) is not self._warned_of

    def is_done(self) -> bool:
        return self.state is State.DONE

    def is_lost(self) -> bool:
        """Reads the clock too, since a process that was frozen may run before its node's thread."""
        if self.process != this_process():
            self.loss = _INHERITED
        elif clock() >= self.after(3 / 4):
            self.lose(f"{_NOT_RENEWED}: {self.failure}" if self.failure else _NOT_RENEWED)
        return self.loss is not None

    def lose(self, reason: str) -> None:
        if not (self.loss or self.has_left):
            self.loss = reason
            self.notify()

    def identity(self) -> dict[str, object]:
        return {"name": self.name, "node": self.node, "thread": self.thread, "token": self.token}

    def lock_lost(self) -> LockLost:
        return LockLost(f"lost the lock {self.name!r}: {self.loss or TAKEN_AWAY}")

    def report(self, error: BaseException | None = None) -> None:
        """For after the release. A loss comes before the work's own `error`, if it had one."""
        if not self.loss and (self.failure or not self.is_done()):
            log.warning("%r may be left to expire: %s", self.name, self.failure or "no reply")
        is_ordinary = error is None or isinstance(error, Exception)
        if self.loss and is_ordinary and not isinstance(error, LockLost):
            raise self.lock_lost() from error
