import asyncio
from collections.abc import Iterator

import pytest
from support import LEASE, PATIENCE, Admin, eventually, soon

import beehive


@pytest.fixture
def hive(admin: Admin) -> Iterator[beehive.AsyncClient]:
    hive = beehive.AsyncClient()
    yield hive
    asyncio.run(hive.close())


async def hold_for_ever(hive: beehive.AsyncClient, name: str) -> None:
    async with hive.lock(name):
        await asyncio.sleep(PATIENCE)


def test_tasks_take_turns_on_one_event_loop_after_another(hive: beehive.AsyncClient) -> None:
    tokens: list[int] = []

    async def work() -> None:
        async with hive.lock("turns") as hold:
            tokens.append(hold.token)
            await asyncio.sleep(0.002)
            tokens.append(hold.token)

    async def main() -> None:
        await asyncio.gather(*(work() for _ in range(20)))

    asyncio.run(main())
    asyncio.run(main())
    assert tokens == sorted(tokens)
    assert len(set(tokens)) == 40


def test_a_loss_cancels_the_block_and_nothing_after_it(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    async def main() -> None:
        with pytest.raises(beehive.LockLost) as lost:
            async with hive.lock("outer"), hive.lock("inner", lease=LEASE) as hold:
                admin.force("inner")
                await asyncio.sleep(PATIENCE)
        assert isinstance(lost.value.__cause__, asyncio.CancelledError)
        assert await hold.lost.wait()
        task = asyncio.current_task()
        assert task is not None and task.cancelling() == 0

    asyncio.run(main())


def test_the_callers_own_timeout_stays_a_timeout(hive: beehive.AsyncClient, admin: Admin) -> None:
    async def main() -> None:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout, hive.lock("timed"):
                timeout.reschedule(0)
                await asyncio.sleep(PATIENCE)
        assert admin.held() == []

    asyncio.run(main())


def test_an_event_loop_that_is_blocked_keeps_its_hold(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    async def main() -> None:
        async with hive.lock("blocked", lease=LEASE) as hold:
            admin.wait_for_renewal(hold.token)

    asyncio.run(main())


def test_cancelling_again_and_again_at_any_moment_leaves_nothing(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    async def cancel_after(steps: int) -> None:
        task = asyncio.create_task(hold_for_ever(hive, "cancelled"))
        for _ in range(steps):
            await asyncio.sleep(0)
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled()

    async def main() -> None:
        for steps in range(0, 120, 3):
            await cancel_after(steps)
        # A request or a grant that was left behind would last longer than this wait.
        async with hive.lock("cancelled", wait=20):
            for steps in range(0, 400, 10):
                await cancel_after(steps)
            await soon(lambda: len(asyncio.all_tasks(loop)) == 1)
            # The node's thread may still be withdrawing one. This hold would renew one left behind.
            await soon(lambda: admin.queued() == 0)

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        runner.run(main())


def test_the_end_of_the_program_releases_holds_and_requests(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    tasks = []

    async def main() -> None:
        for _ in range(3):
            tasks.append(asyncio.create_task(hold_for_ever(hive, "ending")))
        await soon(lambda: admin.held() and admin.queued() == 2)

    asyncio.run(main())
    assert (admin.held(), admin.queued()) == ([], 0)


def test_a_leaders_work_is_cancelled_by_a_loss_and_by_resigning(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    calls = []

    async def on_elected(hold: beehive.AsyncHold) -> None:
        calls.append("elected")
        await asyncio.sleep(PATIENCE)

    async def on_deposed() -> None:
        await asyncio.sleep(0.01)
        calls.append(f"deposed, holding {admin.held()}")

    async def main() -> None:
        election = asyncio.create_task(hive.elect("leader", on_elected, on_deposed, lease=LEASE))
        await soon(lambda: calls)
        admin.force("leader")
        await soon(lambda: len(calls) == 3)
        election.cancel()
        await asyncio.wait([election])

    asyncio.run(main())
    assert calls == ["elected", "deposed, holding []", "elected", "deposed, holding ['leader']"]


def test_a_loss_does_not_cancel_on_deposed(hive: beehive.AsyncClient, admin: Admin) -> None:
    calls = []

    async def on_elected(hold: beehive.AsyncHold) -> None:
        calls.append("elected")
        if len(calls) == 1:
            admin.force("leader")
            eventually(hold.lost.is_set)

    async def on_deposed() -> None:
        await asyncio.sleep(0.01)
        calls.append("deposed")

    async def main() -> None:
        election = asyncio.create_task(hive.elect("leader", on_elected, on_deposed, lease=LEASE))
        await soon(lambda: calls.count("elected") == 2)
        election.cancel()
        await asyncio.wait([election])

    asyncio.run(main())
    assert calls == ["elected", "deposed"] * 2


def test_a_hold_that_is_lost_while_the_loop_is_blocked_is_not_handed_over(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    async def main() -> None:
        acquiring = asyncio.create_task(hive.acquire("x", lease=LEASE))
        await asyncio.sleep(0)
        # The server cannot show when the client has read the grant, or the news of its loss.
        holds = hive._nodes.get()._holds
        eventually(lambda: holds)
        admin.force("x")
        eventually(lambda: not holds)
        with pytest.raises(beehive.LockLost):
            await acquiring

    asyncio.run(main())


def test_a_hold_outlives_its_task_and_its_loss_cancels_nothing(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    async def main() -> None:
        hold = await asyncio.create_task(hive.acquire("kept", lease=LEASE))
        admin.force("kept")
        assert await hold.lost.wait()
        with pytest.raises(beehive.LockLost):
            await hold.release()
        await (await hive.acquire("kept", wait=0)).release()

    asyncio.run(main())


def test_a_decorated_coroutine_holds_the_lock_and_cannot_wait_for_itself(
    hive: beehive.AsyncClient, admin: Admin
) -> None:
    @hive.lock("decorated")
    async def work() -> None:
        await asyncio.sleep(0)
        assert admin.held() == ["decorated"]
        await work()

    with pytest.raises(beehive.Error, match="wait for itself"):
        asyncio.run(work())


def test_five_hundred_tasks_take_turns(hive: beehive.AsyncClient) -> None:
    async def work() -> int:
        async with hive.lock("crowd", wait=PATIENCE) as hold:
            return hold.token

    async def main() -> list[int]:
        return await asyncio.gather(*(work() for _ in range(500)))

    assert len(set(asyncio.run(main()))) == 500
