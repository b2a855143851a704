import asyncio
import signal
import sys
import threading
from datetime import timedelta

import psycopg
import pytest
from support import LEASE, PATIENCE, Admin, eventually, soon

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


def test_an_async_job_outlives_a_loss_and_is_interrupted_by_its_cancellation(admin: Admin) -> None:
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
    assert admin.rows(RUNS, "async")[1] == (2, "interrupted", "asyncio.exceptions.CancelledError")


def test_a_coroutine_function_is_refused_before_any_claim(
    hive: beehive.Client, admin: Admin
) -> None:
    async def work(_: beehive.Run) -> None: ...

    stop = threading.Event()
    stop.set()
    with pytest.raises(TypeError, match="AsyncClient"):
        hive.schedule("coroutine", YEARLY, work, stop=stop, **OPTIONS)
    with pytest.raises(TypeError, match="AsyncClient"):
        hive.elect("coroutine", asyncio.to_thread, stop=stop)  # type: ignore[arg-type]


def test_sys_exit_ends_only_the_attempt(hive: beehive.Client, admin: Admin) -> None:
    stop = threading.Event()

    def work(run: beehive.Run) -> None:
        if run.attempt == 2:
            stop.set()
        sys.exit(2 - run.attempt)

    hive.schedule("exiting", YEARLY, work, stop=stop, **OPTIONS)
    assert admin.rows(RUNS, "exiting") == [(1, "failed", "SystemExit: 1"), (2, "succeeded", None)]


def test_sys_exit_in_a_signal_handler_ends_the_schedule(hive: beehive.Client, admin: Admin) -> None:
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    with pytest.raises(SystemExit):
        hive.schedule("signalled", YEARLY, lambda _: signal.raise_signal(signal.SIGUSR1), **OPTIONS)
    assert admin.rows(RUNS, "signalled") == [(1, "interrupted", "SystemExit: 0")]


def test_an_async_schedule_outlives_a_cancelled_task_and_runs_a_plain_function_once(
    admin: Admin,
) -> None:
    def work(run: beehive.AsyncRun) -> object:
        if run.attempt > 1:
            return None
        task = asyncio.create_task(asyncio.sleep(PATIENCE))
        task.cancel()
        return task

    async def main() -> None:
        async with beehive.AsyncClient() as hive:
            loop = asyncio.create_task(hive.schedule("plain", YEARLY, work, **OPTIONS))
            await soon(lambda: loop.done() or (2, "succeeded", None) in admin.rows(RUNS, "plain"))
            assert loop.cancel()

    asyncio.run(main())
    assert [state for _, state, _ in admin.rows(RUNS, "plain")] == ["failed", "succeeded"]


def test_a_cancelled_attempt_keeps_its_hold_until_its_work_has_stopped(
    hive: beehive.Client, admin: Admin, caplog: pytest.LogCaptureFixture
) -> None:
    stop, held = threading.Event(), []

    def work(run: beehive.Run) -> None:
        stop.set()
        admin.value("SELECT beehive_job_cancel('stuck', 'it hangs')")
        run.lost.wait(PATIENCE)
        # A release would go before this call.
        with hive.lock("later"):
            held.append(run.name in admin.held())

    hive.schedule("stuck", YEARLY, work, stop=stop, catch_up=OPTIONS["catch_up"])
    assert held == [True]
    assert [state for _, state, _ in admin.rows(RUNS, "stuck")] == ["cancelled"]
    assert "it was recalled: it hangs" in caplog.text


def test_a_recalled_lock_is_kept_until_its_block_ends(hive: beehive.Client, admin: Admin) -> None:
    with pytest.raises(beehive.LockLost, match="for repairs"), hive.lock("r", lease=LEASE) as hold:
        admin.value("SELECT beehive_recall('r', reason => 'for repairs')")
        hold.lost.wait(PATIENCE)
        with hive.lock("later"):
            held = admin.held()
    assert held == ["later", "r"]


@pytest.mark.parametrize("state", ["interrupted", "succeeded"])
def test_closing_interrupts_only_work_that_heard_of_it(
    hive: beehive.Client, admin: Admin, state: str
) -> None:
    began = threading.Event()

    def work(run: beehive.Run) -> None:
        began.set()
        if state == "interrupted":
            run.lost.wait(PATIENCE)
        admin.wait_for_renewal(run.token)

    hive.serve(state, YEARLY, work, **OPTIONS)
    assert began.wait(PATIENCE)
    hive.close()
    assert [it for _, it, _ in admin.rows(RUNS, state)] == [state]


def test_two_attempts_may_stop_each_other(admin: Admin) -> None:
    hive, together = beehive.Client(), threading.Barrier(3)
    schedules: dict[str, beehive.Schedule] = {}

    def work(other: str) -> None:
        together.wait(PATIENCE)
        schedules[other].stop()

    schedules["ping"] = hive.serve("ping", YEARLY, lambda _: work("pong"), **OPTIONS)
    schedules["pong"] = hive.serve("pong", YEARLY, lambda _: work("ping"), **OPTIONS)
    together.wait(PATIENCE)
    eventually(lambda: not any(name.startswith(("ping@", "pong@")) for name in admin.held()))
    hive.close()


def test_a_schedule_in_the_background_raises_only_its_first_error(
    hive: beehive.Client, admin: Admin, caplog: pytest.LogCaptureFixture
) -> None:
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        hive.serve("bad", "61 * * * *", print)
    ran = threading.Event()
    schedule = hive.serve("steady", "* * * * * *", lambda _: ran.set())
    admin.connection.execute("ALTER FUNCTION beehive_job_claim RENAME TO moved")
    eventually(lambda: "does not exist" in caplog.text)
    ran.clear()
    admin.connection.execute("ALTER FUNCTION moved RENAME TO beehive_job_claim")
    assert ran.wait(PATIENCE)
    schedule.stop()
