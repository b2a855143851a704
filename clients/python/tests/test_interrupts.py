"""A KeyboardInterrupt may come between any two steps of the main thread."""

import contextlib
import itertools
import sys
from types import FrameType
from typing import Any

import pytest
from support import PATIENCE, Admin, eventually

import beehive


class Interrupter:
    """Raises at the nth of the places where Python looks for signals: around each call."""

    def __init__(self, nth: int) -> None:
        self.left = nth

    def __call__(self, frame: FrameType, event: str, _: Any) -> None:
        if event in ("call", "c_return"):
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt


# Python reports, and does not raise, an interrupt that comes in a finalizer.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("wait", [None, 0.01])
def test_an_interrupt_at_each_moment_of_a_block_leaves_nothing(
    hive: beehive.Client, admin: Admin, wait: float | None
) -> None:
    # With their tracebacks, as an interactive session keeps them.
    interrupts = []
    with hive.lock("interrupted" if wait else "other"):
        for nth in itertools.count(1):
            interrupter = Interrupter(nth)
            try:
                with contextlib.suppress(beehive.NotAcquired):
                    sys.setprofile(interrupter)
                    with hive.lock("interrupted", wait=wait, lease=PATIENCE * 10):
                        pass
                sys.setprofile(None)
            except KeyboardInterrupt as interrupt:
                interrupts.append(interrupt)
            eventually(lambda: len(admin.held()) == 1 and admin.queued() == 0)
            if interrupter.left > 0:
                break
    assert len(interrupts) > 20
    with hive.lock("interrupted", wait=PATIENCE):
        pass
