import asyncio
import threading
from datetime import timedelta

import psycopg
import pytest
from support import LEASE, PATIENCE, Admin, soon

import beehive

# One run is due, and no other for as long as a test takes.
YEARLY = "@yearly"
OPTIONS: beehive.JobOptions = {
    "catch_up": timedelta(days=400),
    "backoff": 0.05,
    "lease": LEASE,
    "time_zone": "Asia/Tokyo",
}
RUNS = "SELECT attempt, state, error FROM beehive_job_runs WHERE job = %s ORDER BY attempt"


def test_a_failure_is_recorded_and_tried_again(hive: beehive.Client, admin: Admin) -> None:
    stop, runs = threading.Event(), []

    def work(run: beehive.Run) -> None:
        runs.append(run)
        if run.attempt == 1:
            raise OSError("disk\0 \udcff full")
        with psycopg.connect() as connection:
            run.guard(connection)
        stop.set()

    hive.schedule("failing", YEARLY, work, stop=stop, **OPTIONS)
    failed = (1, "failed", "OSError: disk \\udcff full")
    assert admin.rows(RUNS, "failing") == [failed, (2, "succeeded", None)]
    new_year = admin.value("SELECT date_trunc('year', now(), 'Asia/Tokyo')")
    assert [run.scheduled_at for run in runs] == [new_year] * 2


def test_a_run_is_renewed_and_its_loss_is_no_success(hive: beehive.Client, admin: Admin) -> None:
    stop = threading.Event()

    def work(run: beehive.Run) -> None:
        stop.set()
        admin.wait_for_renewal(run.token)
        admin.force(run.name)
        told.append(run.lost.wait(PATIENCE))

    told: list[bool] = []
    hive.schedule("forced", YEARLY, work, stop=stop, **OPTIONS)
    assert told == [True]
    assert [state for _, state, _ in admin.rows(RUNS, "forced")] == ["abandoned"]


def test_a_bad_schedule_is_an_error_at_once(hive: beehive.Client) -> None:
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        hive.schedule("bad", "61 * * * *", print)


def test_an_async_job_outlives_a_loss_and_records_its_cancellation(admin: Admin) -> None:
    attempts = []

    async def work(run: beehive.AsyncRun) -> None:
        attempts.append(run.attempt)
        if run.attempt == 1:
            admin.force(run.name)
        await asyncio.sleep(PATIENCE)

    async def main() -> None:
        async with beehive.AsyncClient() as hive:
            loop = asyncio.create_task(hive.schedule("async", YEARLY, work, **OPTIONS))
            await soon(lambda: attempts == [1, 2])
            loop.cancel()
            await asyncio.wait([loop])
            assert loop.cancelled()

    asyncio.run(main())
    assert admin.rows(RUNS, "async")[1] == (2, "failed", "asyncio.exceptions.CancelledError")
