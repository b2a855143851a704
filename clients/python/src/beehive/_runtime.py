"""The two ways to wait: by blocking a thread, and by suspending an asyncio task.

The protocol is written once, as coroutines that wait only through a `Runtime`. Those of `Blocking`
never suspend, so `run_blocking` can finish such a coroutine without an event loop.
"""

import asyncio
import selectors
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

# select() cannot watch a descriptor above 1023, and epoll would need one of its own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Runtime(Protocol):
    """Each wait may end early, and raises nothing when its time is up."""

    async def wait_for_socket(self, socket: int, writable: bool, timeout: float) -> None: ...

    async def wait_for_future(self, future: Future[Any], timeout: float) -> None: ...


class Blocking:
    async def wait_for_socket(self, socket: int, writable: bool, timeout: float) -> None:
        selector = _Selector()
        selector.register(socket, selectors.EVENT_WRITE if writable else selectors.EVENT_READ)
        selector.select(timeout)

    async def wait_for_future(self, future: Future[Any], timeout: float) -> None:
        with suppress(TimeoutError):
            future.exception(timeout)


class Suspending:
    async def wait_for_socket(self, socket: int, writable: bool, timeout: float) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        (loop.add_writer if writable else loop.add_reader)(socket, ready.set)
        try:
            await self._wait(ready, timeout)
        finally:
            (loop.remove_writer if writable else loop.remove_reader)(socket)

    async def wait_for_future(self, future: Future[Any], timeout: float) -> None:
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # The loop has been closed since.
                loop.call_soon_threadsafe(done.set)

        future.add_done_callback(wake)
        await self._wait(done, timeout)

    async def _wait(self, event: asyncio.Event, timeout: float) -> None:
        timer = asyncio.get_running_loop().call_later(timeout, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a coroutine suspended under the blocking runtime")
