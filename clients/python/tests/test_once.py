import asyncio
import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import psycopg
import pytest
from support import LEASE, PATIENCE, Admin

import beehive

AT = datetime(2024, 5, 1, 3, tzinfo=UTC)
HOUR = timedelta(hours=1)
RUNS = "SELECT state, error FROM beehive_job_runs WHERE job = %s ORDER BY started_at"

Once = Callable[..., bool]


@pytest.fixture(params=["threads", "asyncio"])
def job(request: pytest.FixtureRequest) -> str:
    return str(request.node.name)


@pytest.fixture
def once(job: str, hive: beehive.Client) -> Iterator[Once]:
    async def in_asyncio(at: datetime, work: Any, **options: Any) -> bool:
        async with beehive.AsyncClient() as client:
            return await client.once(job, at, work, **options)

    if "asyncio" in job:
        yield lambda at, work, **options: asyncio.run(in_asyncio(at, work, **options))
    else:
        yield lambda at, work, **options: hive.once(job, at, work, **options)


def fail(_: object) -> bool:
    raise beehive.NotAcquired("the work's own")


def test_a_tick_runs_once_in_whatever_zone_it_is_named(once: Once) -> None:
    runs: list[beehive.Run] = []
    assert once(AT.replace(microsecond=250_000), runs.append)
    assert not once(AT.astimezone(timezone(9 * HOUR)), runs.append)
    assert [(run.scheduled_at, run.attempt) for run in runs] == [(AT, 1)]
    with pytest.raises(ValueError, match="time zone"):
        once(AT.replace(tzinfo=None), runs.append)
    with pytest.raises(TypeError, match="time_zone"):
        once(AT, runs.append, time_zone="UTC")


def test_a_failure_is_raised_and_not_tried_again(once: Once, job: str, admin: Admin) -> None:
    with pytest.raises(beehive.NotAcquired, match="own"):
        once(AT, fail, backoff=0)
    assert not once(AT, fail, backoff=0)
    assert [state for state, _ in admin.rows(RUNS, job)] == ["failed"]


def test_a_triggered_run_that_fails_does_not_cost_the_tick(
    once: Once, job: str, admin: Admin
) -> None:
    once(AT, id)
    admin.value("SELECT beehive_job_trigger(%s)", job)
    with pytest.raises(beehive.NotAcquired, match="own"):
        once(AT + HOUR, lambda run: run.scheduled_at == AT + HOUR or fail(run))
    assert [state for state, _ in admin.rows(RUNS, job)] == ["succeeded", "failed", "succeeded"]


def test_a_timeout_stops_the_work_and_is_raised(once: Once, job: str) -> None:
    def work(run: Any) -> object:
        return asyncio.sleep(PATIENCE) if "asyncio" in job else run.lost.wait(PATIENCE)

    with pytest.raises(beehive.LockLost, match="recalled"):
        once(AT, work, timeout=0.1, lease=LEASE)


def test_a_server_that_stays_down_is_an_error() -> None:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with (
            beehive.Client(host="127.0.0.1", port=unused.getsockname()[1]) as hive,
            pytest.raises(psycopg.OperationalError),
        ):
            hive.once("down", AT, fail, lease=0.5)


def test_a_tick_whose_grant_was_lost_on_the_way_still_runs(admin: Admin) -> None:
    def relay(listener: socket.socket) -> None:
        for must_cut in (True, False):
            address = "127.0.0.1", int(os.environ["PGPORT"])
            with listener.accept()[0] as client, socket.create_connection(address) as server:
                while data := (end := select.select([client, server], [], [])[0][0]).recv(65536):
                    if must_cut and b"cut@" in data:
                        break
                    (client if end is server else server).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        port = listener.getsockname()[1]
        with beehive.Client(host="127.0.0.1", port=port, sslmode="disable") as hive:
            assert hive.once("cut", AT, id)
    assert [state for state, _ in admin.rows(RUNS, "cut")] == ["interrupted", "succeeded"]
