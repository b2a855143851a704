"""Opening a connection, reading its replies, and getting it back from a call that hangs.

Statements go through psycopg's libpq wrapper, since `Connection.execute` blocks with no time limit.
"""

import re
import selectors
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo
from psycopg.pq.abc import PGresult

from ._errors import Error, NoReply, Refused
from ._process import clock

Row = list[Any]

# select() cannot watch a descriptor above 1023, and a forked child would share an epoll.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

TIME_TO_CANCEL = 2.0
_POLLING = (pq.PollingStatus.READING, pq.PollingStatus.WRITING)

_GREETING = rb"""
    SELECT pg_backend_pid(), (
        SELECT extversion FROM pg_extension WHERE extname = 'beehive'
        AND NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'beehive_attend'))"""
# libpq gives no SQLSTATE for a connection that failed. Quoted names are left out of the search.
_REFUSAL = re.compile(
    "password|authentication|does not exist|pg_hba|no such (user|database)|not permitted"
    "|permission denied|invalid|certificate|service|not support"
)
# With a bare @ or / in the password, a part of it would be taken for a host or a database.
_AMBIGUOUS_URL = re.compile(r"\w+://([^/]*@[^/?]*@|[^/@]*:[^/]*/[^?]*@)")


def parse(conninfo: str, keywords: dict[str, str | int | None]) -> dict[str, Any]:
    """Takes SQLAlchemy's URLs too. Its errors quote no value, which may be a password."""
    conninfo, settings = re.sub(r"^(postgres(ql)?)\+\w+://", r"\1://", conninfo), None
    with suppress(psycopg.Error, UnicodeError):
        settings = conninfo_to_dict(conninfo)
    if settings is None or _AMBIGUOUS_URL.match(conninfo):
        raise psycopg.ProgrammingError(
            "the connection string is not valid: give key=value pairs that libpq knows,"
            " or a postgresql:// URL whose special characters are percent-encoded"
        )
    return {
        **settings,
        **conninfo_to_dict(make_conninfo("", **keywords)),
        "client_encoding": "UTF8",
    }


class Link:
    """One connection. Making it blocks, for a small part of `lease` for each host."""

    def __init__(self, settings: dict[str, Any], lease: float, suspect: object) -> None:
        """The address `suspect`, which has failed lately, is tried last."""
        self._last: PGresult | None = None
        self.is_sending = False
        found = _look_up(settings)
        attempts = conninfo_attempts({**settings, **found})
        attempts.sort(key=lambda attempt: _address(attempt) == suspect)
        usual = min(max(lease / 8, 1 if attempts[1:] else 2), 5)
        limit = float(found.get("connect_timeout", usual))
        failures = []
        for attempt in attempts:
            self.address = _address(attempt)
            self.pgconn = pq.PGconn.connect_start(make_conninfo("", **attempt).encode())
            try:
                self._connect(clock() + (limit if limit > 0 else 86400))
                return
            except psycopg.Error as error:
                failures.append(error)
            except Error:
                self.pgconn.finish()
                raise
            self.pgconn.finish()
        is_refused = any(isinstance(failure, Refused) for failure in failures)
        text = "connection failed: " + "\n".join(map(str, failures))
        raise Refused(text) if is_refused else psycopg.OperationalError(text)

    def _connect(self, deadline: float) -> None:
        pgconn, status = self.pgconn, int(pq.PollingStatus.WRITING)
        while status != pq.PollingStatus.OK:
            if pgconn.status == pq.ConnStatus.BAD or status == pq.PollingStatus.FAILED:
                text = pgconn.error_message.decode(errors="replace").strip()
                is_refused = pgconn.needs_password or _REFUSAL.search(re.sub('"[^"]*"', "", text))
                raise Refused(text) if is_refused else psycopg.OperationalError(text)
            _wait(pgconn.socket, status == pq.PollingStatus.WRITING, deadline)
            status = pgconn.connect_poll()
        pgconn.nonblocking = 1
        self.socket = pgconn.socket
        self.send(_GREETING, [])
        pid, outdated = self._reply_by(deadline)
        # A pooler makes up the pid that it gives at the start.
        self.is_direct = int(pid) == pgconn.backend_pid
        if outdated:
            raise Error(
                f"this client needs beehive_attend, which the database's beehive {outdated} lacks:"
                " install 0.3.0 or later on the server, and run ALTER EXTENSION beehive UPDATE"
            )

    def send(self, sql: bytes, values: list[bytes | None]) -> None:
        self.pgconn.send_query_params(sql, values)
        self.is_sending = bool(self.pgconn.flush())

    def receive(self) -> Row | None:
        """The reply's one row, once it is complete. It never blocks."""
        pgconn = self.pgconn
        self.is_sending = self.is_sending and bool(pgconn.flush())
        pgconn.consume_input()
        while not pgconn.is_busy():
            # The last result counts: a commit that fails adds its error after the row.
            if (result := pgconn.get_result()) is not None:
                self._last = result
                continue
            result, self._last = self._last, None
            if result is None:
                break
            if result.status != pq.ExecStatus.TUPLES_OK:
                raise psycopg.errors.error_from_result(result)
            row = (result.get_value(0, column) for column in range(result.nfields))
            return [None if value is None else value.decode() for value in row]
        return None

    def _reply_by(self, deadline: float) -> Row:
        while (row := self.receive()) is None:
            _wait(self.socket, self.is_sending, deadline)
        return row

    def cancel(self) -> bool:
        """Blocks, and says whether the connection can be used again.

        Closing would not do: a backend that waits for a standby outlives its socket.
        """
        deadline = clock() + TIME_TO_CANCEL
        with suppress(psycopg.Error):
            if psycopg.capabilities.has_cancel_safe():
                request = self.pgconn.cancel_conn()
                request.start()
                while (status := request.poll()) in _POLLING:
                    _wait(request.socket, status == pq.PollingStatus.WRITING, deadline)
            else:
                self.pgconn.get_cancel().cancel()
            with suppress(psycopg.errors.QueryCanceled):
                self._reply_by(deadline)
            return True
        return False


def _look_up(settings: dict[str, Any]) -> dict[str, str]:
    """The hosts and the time limit, also from a service file, which psycopg does not read."""
    # libpq gathers the settings, and then the bad sslmode keeps it from connecting.
    probe = pq.PGconn.connect_start(make_conninfo(**{**settings, "sslmode": "?"}).encode())
    found = {option.keyword.decode(): option.val.decode() for option in probe.info if option.val}
    probe.finish()
    if re.search("://|password *=", found.get("dbname", "")):
        raise Error("dbname must be a database's name, and not a connection string")
    if not re.fullmatch(r"[\d, ]*", found.get("port", "")):
        raise Error("the port must be a number")
    wanted = ("host", "hostaddr", "port", "connect_timeout", "load_balance_hosts")
    return {keyword: found[keyword] for keyword in wanted if keyword in found}


def _address(attempt: dict[str, Any]) -> object:
    return attempt.get("host"), attempt.get("hostaddr"), attempt.get("port")


def _wait(socket: int, writable: bool, deadline: float) -> None:
    selector = Selector()
    selector.register(socket, selectors.EVENT_WRITE if writable else selectors.EVENT_READ)
    if not selector.select(max(deadline - clock(), 0)):
        raise NoReply("the server did not answer in time")
