"""Calls `beehive_guard` on whichever kind of connection the application has."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from ._errors import NOT_THE_HOLDER, Error
from ._ticket import TAKEN_AWAY, Ticket

_GUARD = "SELECT beehive_guard(%(name)s, %(node)s, thread => %(thread)s, token => %(token)s)"
_GUARD_SQLALCHEMY = _GUARD % {name: f":{name}" for name in ("name", "node", "thread", "token")}


def guard(ticket: Ticket, connection: Any) -> None:
    if isinstance(connection, psycopg.AsyncConnection) or _is_async_sqlalchemy(connection):
        raise TypeError("an asyncio connection needs a hold from AsyncClient")
    with _reporting_loss(ticket):
        if _is_instance(connection, "sqlalchemy.orm", "Session", "scoped_session"):
            connection = connection.connection()
        if _is_instance(connection, "sqlalchemy", "Connection"):
            _require_transaction(not connection.connection.dbapi_connection.autocommit)
            text = sys.modules["sqlalchemy"].text(_GUARD_SQLALCHEMY)
            connection.execute(text, ticket.identity()).close()
        elif hasattr(connection, "cursor"):
            # Django's cursor passes `connection` on to the driver's.
            with connection.cursor() as cursor:
                cursor.execute(_GUARD, ticket.identity())
                status = cursor.connection.info.transaction_status
                _require_transaction(status != TransactionStatus.IDLE)
        else:
            raise TypeError(
                "guard takes a connection of psycopg, SQLAlchemy or Django, or a Session,"
                f" not {type(connection).__name__}"
            )


async def guard_async(ticket: Ticket, connection: Any) -> None:
    if _is_instance(connection, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        connection = connection()
    if _is_async_sqlalchemy(connection):
        await connection.run_sync(lambda inner: guard(ticket, inner))
    elif isinstance(connection, psycopg.AsyncConnection):
        with _reporting_loss(ticket):
            await connection.execute(_GUARD, ticket.identity())
        _require_transaction(connection.info.transaction_status != TransactionStatus.IDLE)
    else:
        raise TypeError(
            "guard takes an AsyncConnection or an AsyncSession; for a blocking connection such as"
            f" {type(connection).__name__}, call guard_blocking in that connection's thread"
        )


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """Imports nothing: if the application has not loaded the module, the value is not from it."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


def _is_async_sqlalchemy(value: object) -> bool:
    return _is_instance(value, "sqlalchemy.ext.asyncio", "AsyncConnection", "AsyncSession")


def _require_transaction(in_transaction: bool) -> None:
    if not in_transaction:
        raise Error("a guard protects nothing in autocommit mode: begin a transaction first")


@contextmanager
def _reporting_loss(ticket: Ticket) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # SQLAlchemy and Django wrap the driver's error, and psycopg2 calls its code `pgcode`.
        for cause in (error, error.__cause__):
            if NOT_THE_HOLDER in (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None)):
                ticket.lose(TAKEN_AWAY)
                raise ticket.lock_lost() from error
        raise
