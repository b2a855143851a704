"""One connection, on which calls take turns and have a time limit.

Statements go through psycopg's libpq wrapper, because `Connection.execute` has no time limit and
sends a cancel request when it is interrupted.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from ._errors import ROW_IS_BUSY, NoReply, is_transient
from ._runtime import Runtime

_LEAST_TIME_TO_CONNECT = 5.0


class Reply(NamedTuple):
    row: list[str | None]
    sent: float
    """The monotonic clock just before the statement was sent."""


def time_limit(lease: float) -> float:
    """How long to wait for a reply that takes no waiting on the server."""
    return min(max(lease / 4, 1.0), 10.0)


class Link:
    """Connects when it is first used, and again after a failure."""

    def __init__(self, conninfo: str, runtime: Runtime) -> None:
        self.has_connected = False
        self._conninfo = conninfo
        self._runtime = runtime
        self._connection: Future[psycopg.Connection[Any]] | None = None
        self._closed = False
        self._turns: deque[Future[None]] = deque()
        self._turns_mutex = threading.Lock()

    async def call(
        self, sql: bytes, parameters: Sequence[object], limit: float, block: float = 0
    ) -> Reply:
        """Runs a statement that gives one row, and that may wait `block` seconds on the server."""
        values = [_encode(parameter) for parameter in parameters]
        deadline = monotonic() + max(limit, _LEAST_TIME_TO_CONNECT)
        turn = self._join_line()
        try:
            await self._wait_for(turn, deadline)
            connection = self._connect(limit)
            await self._wait_for(connection, deadline)
            return await self._exchange(connection, sql, values, limit, block)
        finally:
            self._leave_line(turn)
            if self._closed:
                self.close()

    def is_open(self, limit: float) -> bool:
        """Starts connecting if need be, without waiting. Not for use during a call."""
        if self._closed:
            return False
        connection = self._connect(limit)
        if connection.done() and connection.exception():
            self._disconnect()
            return False
        return connection.done()

    def close(self) -> None:
        """Disconnects now or after the calls under way, and after each later call."""
        self._closed = True
        with self._turns_mutex:
            if not self._turns:
                self._disconnect()

    def _join_line(self) -> Future[None]:
        turn: Future[None] = Future()
        with self._turns_mutex:
            if not self._turns:
                turn.set_result(None)
            self._turns.append(turn)
        return turn

    def _leave_line(self, turn: Future[None]) -> None:
        with self._turns_mutex:
            self._turns.remove(turn)
            if self._turns and not self._turns[0].done():
                self._turns[0].set_result(None)

    async def _wait_for(self, future: Future[Any], deadline: float) -> None:
        while not future.done():
            await self._runtime.wait_for_future(future, _time_left(deadline))

    def _connect(self, limit: float) -> Future[psycopg.Connection[Any]]:
        # A look-up of the host's name cannot be given a time limit, so it gets its own thread.
        if (connection := self._connection) is None:
            connection = self._connection = Future()
            threading.Thread(
                target=self._open, args=(connection, limit), name="beehive-connect", daemon=True
            ).start()
        return connection

    def _open(self, connection: Future[psycopg.Connection[Any]], limit: float) -> None:
        try:
            settings: dict[str, Any] = conninfo_to_dict(self._conninfo, client_encoding="UTF8")
            if "PGCONNECT_TIMEOUT" not in os.environ:
                settings.setdefault("connect_timeout", math.ceil(limit))
            opened = psycopg.connect(autocommit=True, **settings)
        except Exception as error:  # noqa: BLE001 - the caller raises it.
            connection.set_exception(error)
        else:
            self.has_connected = True
            connection.set_result(opened)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.add_done_callback(_close_if_opened)

    async def _exchange(
        self,
        connection: Future[psycopg.Connection[Any]],
        sql: bytes,
        values: list[bytes | None],
        limit: float,
        block: float,
    ) -> Reply:
        reusable = False
        try:
            pgconn = connection.result().pgconn
            sent = monotonic()
            pgconn.send_query_params(sql, values)
            try:
                result = await self._receive(pgconn, sent + block + limit)
            except (psycopg.Error, GeneratorExit):
                raise
            except BaseException:
                # The caller was interrupted, and will release. A grant must not come after that.
                with suppress(psycopg.Error):
                    await self._receive(pgconn, sent + block + 1)
                    reusable = True
                raise
            if result.status != ExecStatus.TUPLES_OK:
                error = psycopg.errors.error_from_result(result)
                # Only a new connection can find the new primary.
                reusable = error.sqlstate == ROW_IS_BUSY or not is_transient(error)
                raise error
            reusable = True
            row = (result.get_value(0, column) for column in range(result.nfields))
            return Reply([None if value is None else value.decode() for value in row], sent)
        finally:
            if not reusable:
                self._disconnect()

    async def _receive(self, pgconn: PGconn, deadline: float) -> PGresult:
        """Returns the last result: a commit that fails adds its error after the row."""
        while pgconn.flush():
            await self._runtime.wait_for_socket(pgconn.socket, True, _time_left(deadline))
        last = None
        while True:
            while pgconn.is_busy():
                await self._runtime.wait_for_socket(pgconn.socket, False, _time_left(deadline))
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                break
            last = result
        if last is None:
            raise NoReply("the server sent no result")
        return last


def _close_if_opened(connection: Future[psycopg.Connection[Any]]) -> None:
    if connection.exception() is None:
        connection.result().close()


def _time_left(deadline: float) -> float:
    if (left := deadline - monotonic()) <= 0:
        raise NoReply("the server did not answer in time")
    return left


def _encode(parameter: object) -> bytes | None:
    if parameter is None:
        return None
    text = str(parameter)
    # libpq would silently cut the text there.
    if "\0" in text:
        raise ValueError(f"PostgreSQL's text cannot contain NUL: {text!r}")
    return text.encode()
