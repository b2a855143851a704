import asyncio
import inspect
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from support import PATIENCE, Admin

import beehive

SHORT = 2.0


def test_the_name_is_filled_from_arguments_and_defaults(hive: beehive.Client, admin: Admin) -> None:
    @hive.locked("customer:{id}/{region}/{extra[kind]}", wait=0)
    def sync(id: object, region: str = "eu", **extra: str) -> list[str]:
        return admin.held()

    assert sync(7, kind="a") == ["customer:7/eu/a"]
    assert sync(region="{id}", id=8, kind="b") == ["customer:8/{id}/b"]
    with hive.lock("customer:7/eu/a"), pytest.raises(beehive.NotAcquired):
        sync(7, kind="a")
    with pytest.raises(TypeError, match="memory address"):
        sync(object(), kind="a")


def test_methods(hive: beehive.Client, admin: Admin) -> None:
    @dataclass
    class Account:
        id: int

        @hive.locked("account:{self.id:03}")
        def close(self) -> list[str]:
            return admin.held()

        @hive.locked("{cls.__name__}")
        @classmethod
        def audit(cls) -> list[str]:
            return admin.held()

    assert (Account(5).close(), Account.audit()) == (["account:005"], ["Account"])


@pytest.mark.parametrize("name", ["{customer}", "{}", "{0}", "{id:{width}}", "{ids[0]}"])
def test_a_field_that_the_function_lacks_fails_at_once(hive: beehive.Client, name: str) -> None:
    with pytest.raises(TypeError, match="needs a parameter"):
        hive.locked(name)(lambda id: None)


def test_what_cannot_be_locked_is_refused(hive: beehive.Client) -> None:
    @hive.locked("hidden")
    @contextmanager
    def hidden() -> Iterator[None]:
        yield

    with pytest.raises(TypeError, match="below its other decorators"):
        hidden()
    with pytest.raises(TypeError, match="needs Client"):
        beehive.AsyncClient().locked("plain")(lambda: None)
    with pytest.raises(ValueError, match="lease"):
        hive.locked("brief", lease=0)


def test_a_generator_holds_until_it_ends(hive: beehive.Client, admin: Admin) -> None:
    cleaned: list[list[str]] = []

    @hive.locked("export:{id}", lease=SHORT)
    def export(id: int) -> Generator[object, object, str]:
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            cleaned.append(admin.held())
        return "end"

    steps = export(1)
    assert inspect.isgeneratorfunction(export) and admin.held() == []
    assert [next(steps), steps.send("echo"), steps.throw(KeyError())] == ["first", "echo", "caught"]
    with pytest.raises(StopIteration, match="end"):
        next(steps)
    for _ in export(2):
        break
    assert (cleaned, admin.held()) == ([["export:1"], ["export:2"]], [])

    next(steps := export(3))
    with hive.lock("witness", lease=SHORT) as witness:
        admin.force("export:3")
        admin.wait_for_renewal(witness.token)
        admin.wait_for_renewal(witness.token)
    with pytest.raises(beehive.LockLost):
        next(steps)
    assert len(cleaned) == 3


@pytest.mark.parametrize("kind", [beehive.Client, beehive.AsyncClient])
def test_coroutines_and_async_generators(
    kind: type[beehive.Client | beehive.AsyncClient], admin: Admin
) -> None:
    hive = kind()

    @hive.locked("call:{id}", lease=SHORT)
    async def call(id: int, is_forced: bool = False) -> list[str]:
        if is_forced:
            admin.force(f"call:{id}")
            await asyncio.sleep(PATIENCE)
        return admin.held()

    @hive.locked("stream:{id}", lease=SHORT)
    async def stream(id: int) -> AsyncGenerator[object, object]:
        try:
            yield (yield admin.held())
        except KeyError:
            admin.force(f"stream:{id}")
            await asyncio.sleep(PATIENCE)

    async def main() -> None:
        assert await call(1) == ["call:1"]
        with pytest.raises(beehive.LockLost):
            await call(2, is_forced=True)

        async for _ in stream(1):
            break
        assert [item async for item in stream(1)] == [["stream:1"], None]
        steps = stream(2)
        assert [await anext(steps), await steps.asend("echo")] == [["stream:2"], "echo"]
        await steps.aclose()
        assert admin.held() == []

        await anext(steps := stream(3))
        with pytest.raises(beehive.LockLost):
            await steps.athrow(KeyError())

        # The consumer is not cancelled, and learns of the loss at its next step.
        await anext(steps := stream(4))
        admin.force("stream:4")
        async for _ in stream(5):
            token = admin.value("SELECT token FROM beehive_held_locks")
            await asyncio.to_thread(admin.wait_for_renewal, token)
        with pytest.raises(beehive.LockLost):
            await anext(steps)

    assert inspect.iscoroutinefunction(call) and inspect.isasyncgenfunction(stream)
    asyncio.run(main())
