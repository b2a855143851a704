"""A client that is made, and used, before a fork: gunicorn's `preload_app`."""

import multiprocessing
import os
from collections.abc import Callable

import pytest
from support import LEASE, PATIENCE, Admin

import beehive

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")


def in_child(work: Callable[[], None]) -> None:
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_a_child_is_another_holder_with_its_own_renewals(admin: Admin) -> None:
    def work() -> None:
        with pytest.raises(beehive.NotAcquired), hive.lock("parent's", wait=0):
            pass
        with hive, hive.lock("child's", lease=LEASE) as own:
            watcher = Admin()
            watcher.wait_for_renewal(own.token)
            assert watcher.value("SELECT count(DISTINCT node) FROM beehive_held_locks") == 2

    backends = "SELECT pid FROM pg_stat_activity WHERE application_name = 'parent' ORDER BY 1"
    hive = beehive.Client(application_name="parent")
    with hive, hive.lock("parent's", lease=LEASE) as hold:
        admin.wait_for_renewal(hold.token)
        before = set(admin.rows(backends))
        in_child(work)
        admin.wait_for_renewal(hold.token)
        assert before <= set(admin.rows(backends))


def test_a_child_that_leaves_its_parents_block_does_not_release(
    hive: beehive.Client, admin: Admin
) -> None:
    parent, saw_loss = os.getpid(), False
    try:
        with hive.lock("inherited") as hold:
            if child := os.fork():
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
                assert admin.held() == ["inherited"]
            saw_loss = hold.lost.is_set()
    except beehive.LockLost as error:
        if os.getpid() != parent and saw_loss and "forked" in str(error):
            os._exit(0)
        raise
    finally:
        if os.getpid() != parent:
            os._exit(1)
    assert not saw_loss
