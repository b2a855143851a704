"""Looking at the server, and waiting for it."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import psycopg

PATIENCE = 60.0
# Short enough that a loss is soon noticed, and long enough for a loaded machine.
LEASE = 6.0


class Admin:
    def __init__(self) -> None:
        self.connection = psycopg.connect(autocommit=True)

    def value(self, sql: str, *parameters: object) -> Any:
        return self.connection.execute(sql, parameters).fetchall()[0][0]

    def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters).fetchall()

    def held(self) -> list[str]:
        return [name for (name,) in self.rows("SELECT name FROM beehive_held_locks ORDER BY 1")]

    def queued(self) -> int:
        return int(self.value("SELECT count(DISTINCT (node, thread)) FROM beehive_requests"))

    def force(self, name: str) -> None:
        assert self.value("SELECT beehive_force_unlock(%s)", name) == 1

    def wait_for_renewal(self, token: int) -> None:
        now = self.value("SELECT clock_timestamp()")
        renewed = "SELECT renewed_at > %s FROM beehive_held_locks WHERE token = %s"
        eventually(lambda: self.value(renewed, now, token))


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


async def soon(condition: Callable[[], object]) -> None:
    await asyncio.to_thread(eventually, condition)
