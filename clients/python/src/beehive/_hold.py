"""What work in a thread is given, and how that thread waits for the node's."""

import math
import threading
from collections.abc import Callable
from datetime import datetime
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from ._errors import Error
from ._guard import guard
from ._node import Node
from ._ticket import Ticket


class _LossEvent(threading.Event):
    def __init__(self, ticket: Ticket) -> None:
        super().__init__()
        self._ticket = ticket

    def is_set(self) -> bool:
        if self._ticket.is_lost():
            return True
        self._ticket.has_heard = self._ticket.must_stop
        return self._ticket.has_heard

    def wait(self, timeout: float | None = None) -> bool:
        wait_for(self._ticket, self.is_set, math.inf if timeout is None else timeout)
        return self.is_set()


class Hold:
    """One acquisition of a lock, renewed in the background."""

    name: str
    token: int
    """Greater than every earlier token of this lock. Pass it to what the work writes to."""
    lost: threading.Event
    """Set when the work must stop. Unless the lock was forced, a quarter of the lease is left."""

    def __init__(self, node: Node, ticket: Ticket) -> None:
        self.name, self.token, self.lost = ticket.name, ticket.token, _LossEvent(ticket)
        self._node, self._ticket = node, ticket

    def guard(self, connection: Any) -> None:
        """Lets the connection's open transaction commit only if this hold has not ended.

        Takes a connection of psycopg, SQLAlchemy or Django, or a Session. Raises `LockLost` if the
        hold has ended already. If it ends later, the commit fails with SQLSTATE 55000.
        """
        guard(self._ticket, connection)

    def release(self) -> None:
        """Ends the hold, and raises `LockLost` if it had been lost. A second call does nothing."""
        if self._ticket.thread is None:
            raise Error("an attempt ends when its function returns")
        if not self._ticket.has_left:
            leave(self._node, self._ticket)
            self._ticket.report()


class Run(Hold):
    """One attempt at one run of a scheduled job."""

    scheduled_at: datetime
    attempt: int
    """Counts from 1."""

    def __init__(self, node: Node, ticket: Ticket) -> None:
        super().__init__(node, ticket)
        self.scheduled_at, self.attempt = ticket.scheduled_at, ticket.attempt


def take(node: Node, ticket: Ticket) -> Hold:
    try:
        node.ask(ticket)
        wait_for(ticket, ticket.is_answered, math.inf)
        if ticket.refusal:
            raise ticket.refusal
        if ticket.is_lost():
            raise ticket.lock_lost()
        return Hold(node, ticket)
    except BaseException:
        leave(node, ticket)
        raise


def leave(node: Node, ticket: Ticket) -> None:
    wait_for(ticket, ticket.is_done, node.leave(ticket))


def wait_for(ticket: Ticket, condition: Callable[[], bool], timeout: float) -> None:
    changes: SimpleQueue[None] = SimpleQueue()
    end = monotonic() + timeout
    ticket.listeners.append(changes.put)
    try:
        while not condition() and (left := end - monotonic()) > 0:
            changes.get(timeout=None if left > threading.TIMEOUT_MAX else left)
    except Empty:
        pass
    finally:
        ticket.listeners.remove(changes.put)
