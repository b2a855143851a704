"""Drives the Python library, with threads or asyncio, by the scenario suite's lines."""

import asyncio
import os
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from datetime import UTC, datetime
from functools import partial
from time import perf_counter, sleep
from typing import Any

import psycopg

import beehive

BARE_ACQUIRE = "SELECT beehive_acquire(%s, 'bare', lease => '30 s', wait => '0')"
BARE_RELEASE = "SELECT beehive_release(%s, 'bare')"
ROUND = 50


def say(*words: object) -> None:
    os.write(1, (" ".join(map(str, words)).replace("\n", " ") + "\n").encode())


def lock_options(mode: str, lease: str, wait: str) -> dict[str, Any]:
    return {
        "lease": int(lease) / 1000,
        "wait": None if wait == "forever" else int(wait) / 1000,
        "shared": mode == "shared",
        "path": mode == "path",
        "permits": int(mode.removeprefix("permits=")) if "=" in mode else None,
    }


def attempt(id: str, fails: str, run: beehive.Run | beehive.AsyncRun) -> None:
    say("ran", id, run.attempt)
    if run.attempt <= int(fails):
        raise RuntimeError("planned failure")


def moment(milliseconds: str) -> datetime:
    return datetime.fromtimestamp(int(milliseconds) / 1000, UTC)


def slow_options(lease: str, timeout: str) -> beehive.JobOptions:
    limit = None if timeout == "none" else int(timeout) / 1000
    return {"lease": int(lease) / 1000, "timeout": limit, "backoff": 0.2}


def ran(id: str, job: str, _: object) -> None:
    say("ran", id, job)


def library_threads() -> int:
    return sum(thread.name.startswith("beehive") for thread in threading.enumerate())


class Threads:
    def __init__(self) -> None:
        self.hive = beehive.Client()
        self.holds: dict[str, beehive.Hold] = {}
        self.stops: dict[str, threading.Event] = defaultdict(threading.Event)

    def serve(self) -> None:
        say("ready")
        for line in sys.stdin:
            verb, id, *words = line.rstrip("\n").split(" ")
            if verb in ("leave", "cancel"):
                self.stops[id].set()
                continue
            if verb != "guard":
                self.stops[id] = threading.Event()
            threading.Thread(target=self.obey, args=(verb, id, words)).start()

    def obey(self, verb: str, id: str, words: list[str]) -> None:
        try:
            getattr(self, verb)(id, *words)
            if verb not in ("guard", "bench", "once"):
                say("left", id, "ok")
        except beehive.LockLost:
            say("guarded" if verb == "guard" else "left", id, "lost")
        except beehive.NotAcquired:
            say("cancelled" if self.stops[id].is_set() else "refused", id)
        except (psycopg.Error, beehive.Error, ValueError) as error:
            say("error", id, error)

    def work(self, id: str, holds: list[beehive.Hold]) -> None:
        while not self.stops[id].wait(0.01 if len(holds) > 1 else 0):
            if holds[0].lost.wait(0.002) or any(hold.lost.is_set() for hold in holds):
                say("lost", id)
                return

    def lock(self, id: str, name: str, *options: str) -> None:
        with self.hive.lock(name, cancel=self.stops[id], **lock_options(*options)) as hold:
            self.holds[id] = hold
            say("held", id, hold.token)
            self.work(id, [hold])

    def linger(self, id: str, name: str, lease: str) -> None:
        with self.hive.lock(name, lease=int(lease) / 1000) as hold:
            say("held", id, hold.token)
            self.work(id, [hold])
            self.stops[id].wait()

    def guard(self, id: str) -> None:
        with psycopg.connect(prepare_threshold=None) as connection:
            self.holds[id].guard(connection)
        say("guarded", id, "ok")

    def lead(self, id: str, name: str, lease: str) -> None:
        def on_elected(hold: beehive.Hold) -> None:
            self.holds[id] = hold
            say("held", id, hold.token)

        def on_deposed() -> None:
            if self.holds[id].lost.is_set():
                say("lost", id)

        self.hive.elect(name, on_elected, on_deposed, stop=self.stops[id], lease=int(lease) / 1000)

    def job(self, id: str, job: str, lease: str, fails: str, *schedule: str) -> None:
        self.hive.schedule(
            job,
            " ".join(schedule),
            lambda run: attempt(id, fails, run),
            stop=self.stops[id],
            lease=int(lease) / 1000,
            backoff=0.2,
        )

    def slow(self, id: str, job: str, lease: str, timeout: str, *schedule: str) -> None:
        def work(run: beehive.Run) -> None:
            say("ran", id, run.attempt)
            run.lost.wait()
            say("lost", id)

        options = slow_options(lease, timeout)
        serving = self.hive.serve(job, " ".join(schedule), work, **options)
        self.stops[id].wait()
        serving.stop()

    def once(self, id: str, job: str, at: str, lease: str, kind: str) -> None:
        def work(run: beehive.Run) -> None:
            say("ran", id, run.attempt)
            if kind == "fail":
                raise RuntimeError("planned failure")
            while kind == "hang" and not self.stops[id].is_set() and not run.lost.wait(0.01):
                pass

        try:
            has_run = self.hive.once(job, moment(at), work, lease=int(lease) / 1000)
        except (RuntimeError, beehive.LockLost) as error:
            say("error", id, error)
        else:
            say("once", id, str(has_run).lower())

    def jobs(self, id: str, prefix: str, count: str, *schedule: str) -> None:
        schedules = [
            self.hive.serve(job, " ".join(schedule), partial(ran, id, job))
            for job in (f"{prefix}{n}" for n in range(int(count)))
        ]
        say("serving", id, library_threads())
        self.stops[id].wait()
        for serving in schedules:
            serving.stop()

    def bench(self, id: str, name: str, count: str) -> None:
        client = bare = 0.0
        with psycopg.connect(autocommit=True, prepare_threshold=None) as connection:
            for _ in range(int(count) // ROUND):
                start = perf_counter()
                for _ in range(ROUND):
                    with self.hive.lock(name):
                        pass
                middle = perf_counter()
                for _ in range(ROUND):
                    connection.execute(BARE_ACQUIRE, [name]).fetchone()
                    connection.execute(BARE_RELEASE, [name]).fetchone()
                client += middle - start
                bare += perf_counter() - middle
        say("timed", id, int(client * 1e6), int(bare * 1e6))

    def turns(self, id: str, prefix: str, threads: str, locks: str) -> None:
        def take_turns(number: int) -> None:
            while not self.stops[id].is_set():
                with self.hive.lock(f"{prefix}{number % int(locks)}"):
                    sleep(0.001)

        with ThreadPoolExecutor(int(threads)) as pool:
            list(pool.map(take_turns, range(int(threads))))

    def many(self, id: str, prefix: str, count: str, lease: str) -> None:
        with ExitStack() as stack:
            holds = [
                stack.enter_context(self.hive.lock(f"{prefix}{n}", lease=int(lease) / 1000))
                for n in range(int(count))
            ]
            say("holding", id, library_threads())
            self.work(id, holds)


class Tasks:
    def __init__(self) -> None:
        self.hive = beehive.AsyncClient()
        self.holds: dict[str, beehive.AsyncHold] = {}
        self.tasks: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self.leaves: dict[str, asyncio.Event] = {}

    async def serve(self) -> None:
        say("ready")
        while line := await asyncio.to_thread(sys.stdin.readline):
            verb, id, *words = line.rstrip("\n").split(" ")
            if verb == "leave" and id in self.leaves:
                self.leaves.pop(id).set()
            elif verb in ("leave", "cancel"):
                self.tasks[id, False].cancel()
            else:
                self.tasks[id, verb == "guard"] = asyncio.create_task(self.obey(verb, id, words))
        os._exit(0)

    async def obey(self, verb: str, id: str, words: list[str]) -> None:
        try:
            await getattr(self, verb)(id, *words)
            if verb not in ("guard", "bench", "once"):
                say("left", id, "ok")
        except asyncio.CancelledError:
            say(f"cancelled {id}" if verb == "lock" else f"left {id} ok")
        except beehive.LockLost:
            say("guarded" if verb == "guard" else "left", id, "lost")
        except beehive.NotAcquired:
            say("refused", id)
        except (psycopg.Error, beehive.Error, ValueError) as error:
            say("error", id, error)

    async def work(self, id: str, *announcement: object) -> None:
        self.leaves[id] = asyncio.Event()
        say(*announcement)
        try:
            await self.leaves[id].wait()
        except asyncio.CancelledError:
            say("lost", id)
            raise

    async def lock(self, id: str, name: str, *options: str) -> None:
        async with self.hive.lock(name, **lock_options(*options)) as hold:
            self.holds[id] = hold
            await self.work(id, "held", id, hold.token)

    async def linger(self, id: str, name: str, lease: str) -> None:
        async with self.hive.lock(name, lease=int(lease) / 1000) as hold:
            try:
                await self.work(id, "held", id, hold.token)
            finally:
                if id in self.leaves:
                    await self.leaves[id].wait()

    async def guard(self, id: str) -> None:
        async with await psycopg.AsyncConnection.connect(prepare_threshold=None) as connection:
            await self.holds[id].guard(connection)
        say("guarded", id, "ok")

    async def lead(self, id: str, name: str, lease: str) -> None:
        def on_elected(hold: beehive.AsyncHold) -> None:
            self.holds[id] = hold
            say("held", id, hold.token)

        def on_deposed() -> None:
            if self.holds[id].lost.is_set():
                say("lost", id)

        await self.hive.elect(name, on_elected, on_deposed, lease=int(lease) / 1000)

    async def job(self, id: str, job: str, lease: str, fails: str, *schedule: str) -> None:
        async def work(run: beehive.AsyncRun) -> None:
            attempt(id, fails, run)

        await self.hive.schedule(
            job, " ".join(schedule), work, lease=int(lease) / 1000, backoff=0.2
        )

    async def slow(self, id: str, job: str, lease: str, timeout: str, *schedule: str) -> None:
        async def work(run: beehive.AsyncRun) -> None:
            say("ran", id, run.attempt)
            try:
                await asyncio.Event().wait()
            finally:
                say("lost", id)

        await self.hive.schedule(job, " ".join(schedule), work, **slow_options(lease, timeout))

    async def once(self, id: str, job: str, at: str, lease: str, kind: str) -> None:
        leave = self.leaves[id] = asyncio.Event()

        async def work(run: beehive.AsyncRun) -> None:
            say("ran", id, run.attempt)
            if kind == "fail":
                raise RuntimeError("planned failure")
            if kind == "hang":
                await leave.wait()

        try:
            has_run = await self.hive.once(job, moment(at), work, lease=int(lease) / 1000)
        except (RuntimeError, beehive.LockLost) as error:
            say("error", id, error)
        else:
            say("once", id, str(has_run).lower())

    async def jobs(self, id: str, prefix: str, count: str, *schedule: str) -> None:
        async with asyncio.TaskGroup() as group:
            for job in (f"{prefix}{n}" for n in range(int(count))):
                work = partial(ran, id, job)
                group.create_task(self.hive.schedule(job, " ".join(schedule), work))
            await asyncio.sleep(0)
            say("serving", id, library_threads())

    async def bench(self, id: str, name: str, count: str) -> None:
        client = bare = 0.0
        connecting = psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None)
        async with await connecting as connection:
            for _ in range(int(count) // ROUND):
                start = perf_counter()
                for _ in range(ROUND):
                    async with self.hive.lock(name):
                        pass
                middle = perf_counter()
                for _ in range(ROUND):
                    await (await connection.execute(BARE_ACQUIRE, [name])).fetchone()
                    await (await connection.execute(BARE_RELEASE, [name])).fetchone()
                client += middle - start
                bare += perf_counter() - middle
        say("timed", id, int(client * 1e6), int(bare * 1e6))

    async def turns(self, id: str, prefix: str, tasks: str, locks: str) -> None:
        leave = self.leaves[id] = asyncio.Event()

        async def take_turns(number: int) -> None:
            while not leave.is_set():
                async with self.hive.lock(f"{prefix}{number % int(locks)}"):
                    await asyncio.sleep(0.001)

        await asyncio.gather(*map(take_turns, range(int(tasks))))

    async def many(self, id: str, prefix: str, count: str, lease: str) -> None:
        async with AsyncExitStack() as stack:
            for n in range(int(count)):
                lock = self.hive.lock(f"{prefix}{n}", lease=int(lease) / 1000)
                await stack.enter_async_context(lock)
            await self.work(id, "holding", id, library_threads())


if sys.argv[1] == "asyncio":
    asyncio.run(Tasks().serve())
else:
    Threads().serve()
    os._exit(0)
