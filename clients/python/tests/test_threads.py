import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import psycopg
import pytest
from support import LEASE, PATIENCE, Admin, eventually

import beehive

CONNECTIONS = (
    "FROM pg_stat_activity WHERE application_name = 'hive' AND datname = current_database()"
)


def test_five_hundred_threads_that_share_a_client_take_turns(hive: beehive.Client) -> None:
    tokens: list[int] = []

    def work(_: int) -> None:
        with hive.lock("turns") as hold:
            tokens.append(hold.token)
            time.sleep(0.002)
            tokens.append(hold.token)

    with ThreadPoolExecutor(500) as pool:
        list(pool.map(work, range(500)))
    assert tokens == sorted(tokens)
    assert len(set(tokens)) == 500


def test_an_exception_passes_through_and_releases(hive: beehive.Client, admin: Admin) -> None:
    with pytest.raises(ZeroDivisionError), hive.lock("raising"):
        raise ZeroDivisionError
    assert admin.held() == []


def test_a_loss_is_reported_on_leaving_with_the_works_own_error_as_its_cause(
    hive: beehive.Client, admin: Admin
) -> None:
    with pytest.raises(beehive.LockLost, match="'unnoticed'") as lost, hive.lock("unnoticed"):
        admin.force("unnoticed")
        raise ZeroDivisionError
    assert isinstance(lost.value.__cause__, ZeroDivisionError)


def test_ctrl_c_ends_a_wait_and_gives_up_its_place(hive: beehive.Client, admin: Admin) -> None:
    def press() -> None:
        eventually(admin.queued)
        os.kill(os.getpid(), signal.SIGINT)

    # A background job inherits SIGINT as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with hive.lock("interrupted"), ThreadPoolExecutor() as pool:
        pool.submit(press)
        with pytest.raises(KeyboardInterrupt), hive.lock("interrupted", wait=PATIENCE):
            pass
        assert admin.queued() == 0


def test_text_and_options_reach_the_server_whole(hive: beehive.Client, admin: Admin) -> None:
    name = """ö'"{a,b}\\ %s $1 🐝"""
    lease = timedelta(seconds=LEASE)
    with hive.lock(name, lease=lease, permits=3, description=name, metadata={"at": name}) as hold:
        shown = "SELECT name, lease, permits, description, metadata FROM beehive_held_locks"
        assert admin.rows(shown) == [(name, lease, 3, name, {"at": name})]
        admin.wait_for_renewal(hold.token)


@pytest.mark.parametrize(
    ("name", "options", "error", "cause"),
    [
        ("cut\0here", {}, ValueError, "NUL"),
        (42, {}, TypeError, "must be a str"),
        ("", {}, psycopg.errors.InvalidParameterValue, "name"),
        ("x", {"permits": 0}, psycopg.errors.InvalidParameterValue, "permits"),
        ("x", {"lease": "30s"}, TypeError, "lease must be seconds"),
        ("x", {"lease": 0}, ValueError, "at least 0.1 s"),
        ("x", {"wait": float("nan")}, TypeError, "wait must be seconds"),
        ("x", {"timeout": 5}, TypeError, "'timeout'"),
    ],
)
def test_a_bad_argument_is_named(
    hive: beehive.Client, name: Any, options: Any, error: type[Exception], cause: str
) -> None:
    with pytest.raises(error, match=cause), hive.lock(name, **options):
        pass


def test_a_first_connection_that_fails_is_an_error_and_not_a_wait() -> None:
    missing = pytest.raises(psycopg.OperationalError, match='"missing" does not exist')
    with beehive.Client(dbname="missing") as hive, missing, hive.lock("x", wait=PATIENCE):
        pass


def test_a_try_is_not_refused_because_an_idle_connection_died(
    hive: beehive.Client, admin: Admin
) -> None:
    with hive.lock("stale"):
        pass
    assert admin.value(f"SELECT bool_and(pg_terminate_backend(pid, 60000)) {CONNECTIONS}")
    with hive.lock("stale", wait=0):
        assert admin.held() == ["stale"]


def test_an_open_transaction_on_one_hold_does_not_cost_the_others(
    hive: beehive.Client, admin: Admin
) -> None:
    keep_row = "SELECT beehive_renew(name, node, thread => thread) FROM beehive_status('stuck')"
    with hive.lock("spared", lease=LEASE) as spared, psycopg.connect() as other:
        with hive.lock("stuck", lease=LEASE):
            other.execute(keep_row)
            admin.wait_for_renewal(spared.token)
        # The release has had to wait for that transaction, and goes on without its caller.
        admin.wait_for_renewal(spared.token)
        hive.acquire("unrelated", wait=0).release()
        other.close()
        eventually(lambda: admin.held() == ["spared"])


def test_a_thousand_holds_share_one_thread_and_one_connection(admin: Admin) -> None:
    eventually(lambda: admin.value(f"SELECT count(*) {CONNECTIONS}") == 0)
    before = set(threading.enumerate())
    with beehive.Client(application_name="hive") as hive, ExitStack() as stack:
        holds = [stack.enter_context(hive.lock(f"many {n}", lease=LEASE * 2)) for n in range(1000)]
        admin.wait_for_renewal(holds[-1].token)
        eventually(lambda: len(set(threading.enumerate()) - before) == 1)
        eventually(lambda: admin.value(f"SELECT count(*) {CONNECTIONS}") == 1)


def test_closing_ends_waits_and_lets_a_hold_finish(hive: beehive.Client, admin: Admin) -> None:
    def wait() -> None:
        with hive.lock("closing", wait=PATIENCE):
            pass

    with hive.lock("closing", lease=LEASE) as hold, ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait)
        eventually(admin.queued)
        hive.close()
        with pytest.raises(beehive.Error, match="closed"):
            waiting.result()
        admin.wait_for_renewal(hold.token)
    eventually(lambda: admin.value(f"SELECT count(*) {CONNECTIONS}") == 0)


def test_a_leader_keeps_the_lock_until_on_deposed_returns_even_after_an_error(
    hive: beehive.Client, admin: Admin
) -> None:
    held: list[str] = []
    with pytest.raises(ZeroDivisionError):
        hive.elect("leader", lambda _: 1 / 0, lambda: held.extend(admin.held()))
    assert held == ["leader"]


def test_a_leader_that_is_deposed_stands_again(hive: beehive.Client, admin: Admin) -> None:
    stop, calls = threading.Event(), []

    def on_elected(hold: beehive.Hold) -> None:
        calls.append("elected")
        if len(calls) == 1:
            admin.force(hold.name)
        else:
            stop.set()

    hive.elect("leader", on_elected, lambda: calls.append("deposed"), stop=stop, lease=LEASE)
    assert calls == ["elected", "deposed"] * 2


def test_a_hold_outlives_its_block_and_any_thread_may_release_it(
    hive: beehive.Client, admin: Admin
) -> None:
    with ThreadPoolExecutor() as pool:
        hold = pool.submit(hive.acquire, "kept", lease=LEASE).result()
    admin.wait_for_renewal(hold.token)
    hold.release()
    assert admin.held() == []

    hold = hive.acquire("kept", wait=0)
    admin.force("kept")
    with pytest.raises(beehive.LockLost):
        hold.release()
    hold.release()


def test_a_block_that_is_entered_and_then_collected_stays_held(
    hive: beehive.Client, admin: Admin
) -> None:
    hold = hive.lock("entered", lease=LEASE).__enter__()
    gc.collect()
    assert admin.held() == ["entered"]
    admin.wait_for_renewal(hold.token)
    hold.release()


def test_a_decorator_locks_each_call_and_refuses_a_body_that_would_run_later(
    hive: beehive.Client, admin: Admin
) -> None:
    async def coroutine() -> None: ...

    def generator() -> Any:
        yield

    decorate = hive.lock("decorated")
    assert [decorate(admin.held)() for _ in range(2)] == [["decorated"]] * 2
    for function in (coroutine, generator):
        with pytest.raises(TypeError):
            decorate(function)
    with pytest.raises(TypeError, match="has not run"):
        decorate(lambda: coroutine())().close()


@pytest.mark.parametrize(
    ("outer", "inner"), [({}, {}), ({"shared": True}, {}), ({"permits": 1}, {"permits": 1})]
)
def test_a_block_that_would_wait_for_itself_gets_an_error(
    hive: beehive.Client, outer: Any, inner: Any
) -> None:
    error = pytest.raises(beehive.Error, match="wait for itself")
    with hive.lock("own", **outer), error, hive.lock("own", **inner):
        pass


def test_a_block_may_share_a_lock_with_itself(hive: beehive.Client, admin: Admin) -> None:
    with hive.lock("own", permits=2), hive.lock("own", permits=2):
        assert admin.held() == ["own"] * 2


def test_a_waiter_that_joins_a_call_under_way_is_renewed_and_served(
    hive: beehive.Client, admin: Admin
) -> None:
    first, second = hive.acquire("first", lease=3600), hive.acquire("second", lease=3600)
    with ThreadPoolExecutor() as pool:
        patient = pool.submit(hive.acquire, "first", lease=3600)
        eventually(admin.queued)
        hasty = pool.submit(hive.acquire, "second", lease=LEASE / 2)
        eventually(lambda: admin.queued() == 2)
        place = "SELECT requested_at FROM beehive_requests WHERE name = 'second'"
        requested_at = admin.value(place)
        eventually(lambda: admin.value("SELECT now() > %s + interval '4 s'", requested_at))
        kept = admin.rows(place)
        second.release()
        hasty.result().release()
        first.release()
        patient.result().release()
    assert kept == [(requested_at,)]


def test_renewing_several_holds_replaces_no_rows(hive: beehive.Client, admin: Admin) -> None:
    with hive.lock("one", lease=LEASE) as one, hive.lock("two", lease=LEASE):
        versions = "SELECT ctid::text FROM beehive_private.entries"
        admin.wait_for_renewal(one.token)
        before = admin.rows(versions)
        admin.wait_for_renewal(one.token)
        assert set(before) <= set(admin.rows(versions))
