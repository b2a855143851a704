"""Tells a forked child from its parent, and the time."""

import os
import time
from functools import partial

_forks = 0
_wall_ahead = time.time() - time.monotonic()


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def this_process() -> tuple[int, int]:
    """Neither part is enough: uWSGI runs no fork hook, and a dead ancestor's id can be reused."""
    return os.getpid(), _forks


def _faster_of_two_clocks() -> float:
    global _wall_ahead
    _wall_ahead = max(_wall_ahead, time.time() - time.monotonic())
    return time.monotonic() + _wall_ahead


_BOOT = getattr(time, "CLOCK_BOOTTIME", None)
clock = _faster_of_two_clocks if _BOOT is None else partial(time.clock_gettime, _BOOT)
"""Seconds that never go back, and that go on while the host is suspended."""
