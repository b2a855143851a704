"""Guards on each kind of connection that an application may have."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any

import django.conf
import django.db
import django.db.transaction
import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from support import Admin

import beehive

URL = "postgresql+psycopg://"
WRITE = "INSERT INTO ledger DEFAULT VALUES"
ENGINE = sqlalchemy.create_engine(URL, poolclass=sqlalchemy.NullPool)
ASYNC_ENGINE = create_async_engine(URL, poolclass=sqlalchemy.NullPool)
DJANGO = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
django.conf.settings.configure(DATABASES={"default": DJANGO})
django.setup()

# Each of these writes a row in a transaction, gives what to guard, and commits.
Transaction = Callable[[], AbstractContextManager[Any]]
AsyncTransaction = Callable[[], AbstractAsyncContextManager[Any]]


@contextmanager
def in_psycopg() -> Iterator[Any]:
    with psycopg.connect(autocommit=True) as connection, connection.transaction():
        connection.execute(WRITE)
        yield connection


@contextmanager
def in_sqlalchemy() -> Iterator[Any]:
    with ENGINE.begin() as connection:
        connection.execute(sqlalchemy.text(WRITE))
        yield connection


@contextmanager
def in_session() -> Iterator[Any]:
    with Session(ENGINE) as session, session.begin():
        session.execute(sqlalchemy.text(WRITE))
        yield session


@contextmanager
def in_scoped_session() -> Iterator[Any]:
    scoped = scoped_session(sessionmaker(ENGINE))
    with scoped(), scoped.begin():
        scoped.execute(sqlalchemy.text(WRITE))
        yield scoped


@contextmanager
def in_django() -> Iterator[Any]:
    with django.db.transaction.atomic():
        django.db.connection.cursor().execute(WRITE)
        yield django.db.connection


@asynccontextmanager
async def in_async_psycopg() -> AsyncIterator[Any]:
    connection = await psycopg.AsyncConnection.connect(autocommit=True)
    async with connection, connection.transaction():
        await connection.execute(WRITE)
        yield connection


@asynccontextmanager
async def in_async_sqlalchemy() -> AsyncIterator[Any]:
    async with ASYNC_ENGINE.connect() as connection, connection.begin():
        await connection.execute(sqlalchemy.text(WRITE))
        yield connection


@asynccontextmanager
async def in_async_session() -> AsyncIterator[Any]:
    async with AsyncSession(ASYNC_ENGINE) as session, session.begin():
        await session.execute(sqlalchemy.text(WRITE))
        yield session


@pytest.fixture(autouse=True)
def ledger(admin: Admin) -> Iterator[None]:
    admin.connection.execute("CREATE TABLE ledger ()")
    yield
    django.db.connection.close()
    admin.connection.execute("DROP TABLE ledger")


def sqlstate_of(error: BaseException | None) -> str | None:
    return error and (getattr(error, "sqlstate", None) or sqlstate_of(error.__cause__)) or None


@pytest.mark.parametrize(
    "transaction", [in_psycopg, in_sqlalchemy, in_session, in_scoped_session, in_django]
)
def test_a_guard_commits_only_while_the_hold_lasts(
    hive: beehive.Client, admin: Admin, transaction: Transaction
) -> None:
    with pytest.raises(beehive.LockLost) as lost, hive.lock("50% :guarded") as hold:
        with transaction() as connection:
            hold.guard(connection)
        with transaction() as connection:
            hold.guard(connection)
            admin.force(hold.name)
    assert sqlstate_of(lost.value) == "55000"

    with pytest.raises(beehive.LockLost), transaction() as connection:
        hold.guard(connection)
    assert admin.value("SELECT count(*) FROM ledger") == 1


@pytest.mark.parametrize("transaction", [in_async_psycopg, in_async_sqlalchemy, in_async_session])
def test_an_async_guard_commits_only_while_the_hold_lasts(
    admin: Admin, transaction: AsyncTransaction
) -> None:
    async def main() -> None:
        with pytest.raises(beehive.LockLost) as lost:
            async with beehive.AsyncClient() as hive, hive.lock("guarded") as hold:
                async with transaction() as connection:
                    await hold.guard(connection)
                async with transaction() as connection:
                    await hold.guard(connection)
                    admin.force(hold.name)
        assert sqlstate_of(lost.value) == "55000"

        with pytest.raises(beehive.LockLost):
            async with transaction() as connection:
                await hold.guard(connection)

    asyncio.run(main())
    assert admin.value("SELECT count(*) FROM ledger") == 1


def test_an_async_hold_guards_djangos_transaction_in_another_thread(admin: Admin) -> None:
    def write(hold: beehive.AsyncHold) -> None:
        try:
            with in_django() as connection:
                hold.guard_blocking(connection)
        finally:
            django.db.connection.close()

    async def main() -> None:
        async with beehive.AsyncClient() as hive, hive.lock("guarded") as hold:
            await asyncio.to_thread(write, hold)
        with pytest.raises(beehive.LockLost):
            await asyncio.to_thread(write, hold)

    asyncio.run(main())
    assert admin.value("SELECT count(*) FROM ledger") == 1


def test_a_guard_that_fails_tells_the_work_to_stop(hive: beehive.Client, admin: Admin) -> None:
    with pytest.raises(beehive.LockLost), hive.lock("guarded", lease=3600) as hold:
        admin.force(hold.name)
        with pytest.raises(beehive.LockLost), in_psycopg() as connection:
            hold.guard(connection)
        told = hold.lost.is_set()
    assert told


def test_a_guard_that_could_protect_nothing_is_refused(hive: beehive.Client, admin: Admin) -> None:
    autocommit = ENGINE.execution_options(isolation_level="AUTOCOMMIT")
    with hive.lock("guarded") as hold, autocommit.connect() as alchemy:
        for connection in (admin.connection, alchemy, django.db.connection):
            with pytest.raises(beehive.Error, match="autocommit"):
                hold.guard(connection)
        with pytest.raises(TypeError, match="not Engine"):
            hold.guard(ENGINE)
        with pytest.raises(TypeError, match="AsyncClient"):
            hold.guard(AsyncSession(ASYNC_ENGINE))
