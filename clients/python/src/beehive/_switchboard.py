"""A thread's view of at most two connections, on which it never blocks."""

import math
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

import psycopg

from ._errors import CANCELLED, ROW_IS_BUSY, NoReply, is_transient
from ._link import TIME_TO_CANCEL, Link, Row, Selector
from ._process import clock

_SPARE_TIME = 2.0


@dataclass
class Call:
    on_reply: Callable[[Row, float], None]
    """Gets the row, and when the call was sent."""
    on_error: Callable[[Exception], None]
    sent: float
    deadline: float
    blocks: bool = False


class _End(socket.socket):
    """Stays open for as long as any thread could post."""

    def __del__(self) -> None:
        self.close()


class Switchboard:
    """Only `post` is for other threads. Connecting and cancelling each take a short-lived one."""

    def __init__(self, settings: dict[str, Any], on_error: Callable[[Exception], None]) -> None:
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.links: dict[Link, Call | None] = {}
        self.has_connected = False
        self.poll_until = 0.0
        """Until then no call should block: there is no room for a second connection."""
        self._settings, self._on_error = settings, on_error
        self._used_at: dict[Link, float] = {}
        self._cancelling: dict[Link, float] = {}
        self._connect_at = 0.0
        self._suspect: object = None
        self._bell, self._ear = (_End(fileno=end.detach()) for end in socket.socketpair())
        self._bell.setblocking(False)
        self._selector = Selector()
        self._selector.register(self._ear, selectors.EVENT_READ)

    def post(self, task: Callable[[], None]) -> None:
        self.inbox.put(task)
        with suppress(OSError):  # It has been rung enough, or is being collected.
            self._bell.send(b"!")

    def wait(self, timeout: float) -> None:
        """Handles the replies and the posts that come first."""
        if any(link.is_sending for link in self.links):
            timeout = 0.001
            for link in [link for link in self.links if link.is_sending]:
                self._receive(link)
        for key, _ in self._selector.select(None if timeout == math.inf else timeout):
            if key.data is None:
                self._ear.recv(4096)
            elif key.data in self.links:
                self._receive(key.data)
        while not self.inbox.empty():
            self.inbox.get()()

    def is_quiet(self) -> bool:
        return not (self._cancelling or self._connect_at == math.inf or any(self.links.values()))

    def free_link(self) -> Link | None:
        for link, call in self.links.items():
            if call is None:
                return link
        return None

    def send(self, link: Link, sql: bytes, values: list[bytes | None], call: Call) -> None:
        self.links[link] = call
        try:
            link.send(sql, values)
        except psycopg.Error as error:
            self._close(link)
            call.on_error(error)

    def open_another(self, now: float, lease: float) -> None:
        """Unless there are two, or the first is about to be free."""
        slow = now - min(lease / 16, 0.5)
        is_stuck = all(call and (call.blocks or call.sent < slow) for call in self.links.values())
        if is_stuck and now >= self._connect_at and len(self.links) + len(self._cancelling) < 2:
            _in_thread(self._connect, lease)
            self._connect_at = math.inf

    def sweep(self, now: float) -> None:
        self._cancelling = {link: end for link, end in self._cancelling.items() if now < end}
        for link, call in reversed(list(self.links.items())):
            if call is None and len(self.links) > 1 and now > self._used_at[link] + _SPARE_TIME:
                self._close(link)
            elif call and now >= call.deadline:
                self._abandon(link, call)
                return

    def close(self) -> None:
        for link in list(self.links):
            self._close(link)

    def _receive(self, link: Link) -> None:
        call = self.links[link]
        try:
            row = link.receive()
        except psycopg.Error as error:
            self.links[link] = None
            # Only a new connection can find the new primary.
            if is_transient(error) and error.sqlstate not in (ROW_IS_BUSY, CANCELLED):
                self._suspect = link.address
                self._close(link)
            if call:
                call.on_error(error)
        else:
            if call and row is not None:
                self.links[link], self._used_at[link] = None, clock()
                call.on_reply(row, call.sent)

    def _abandon(self, link: Link, call: Call) -> None:
        _in_thread(lambda: self.post(partial(self._cancelled, link, link.cancel())))
        self._remove(link)
        self._suspect, self._cancelling[link] = link.address, clock() + TIME_TO_CANCEL + 0.5
        # An idle connection to the same host would most likely hang too.
        if (idle := self.free_link()) and idle.address == link.address:
            self._close(idle)
        call.on_error(NoReply("the server did not answer in time"))

    def _cancelled(self, link: Link, is_usable: bool) -> None:
        if self._cancelling.pop(link, None) and is_usable:
            self._add(link)
        else:
            link.pgconn.finish()

    def _connect(self, lease: float) -> None:
        try:
            self.post(partial(self._connected, Link(self._settings, lease, self._suspect)))
        except Exception as error:  # noqa: BLE001 - the callers raise it.
            self.post(partial(self._not_connected, error, lease))

    def _connected(self, link: Link) -> None:
        self._connect_at, self.has_connected = 0.0, True
        self._add(link)

    def _not_connected(self, error: Exception, lease: float) -> None:
        self._connect_at = clock() + min(lease / 20, 1 if self.links else 0.1)
        if self.links:
            self.poll_until = clock() + 10
        else:
            self._on_error(error)

    def _add(self, link: Link) -> None:
        self.links[link], self._used_at[link] = None, clock()
        self._selector.register(link.socket, selectors.EVENT_READ, link)

    def _remove(self, link: Link) -> None:
        del self.links[link], self._used_at[link]
        self._selector.unregister(link.socket)

    def _close(self, link: Link) -> None:
        self._remove(link)
        link.pgconn.finish()


def _in_thread(task: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=task, args=arguments, name="beehive-link", daemon=True).start()
