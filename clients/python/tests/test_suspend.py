import subprocess
import sys

from support import PATIENCE, Admin

# The monotonic clock, and with it every timer, misses the hour that the other clocks count.
SLEEPER = """
import time
slept, clock_gettime, wall = 0, time.clock_gettime, time.time
time.clock_gettime = lambda it: clock_gettime(it) + (0 if it == time.CLOCK_MONOTONIC else slept)
time.time = lambda: wall() + slept

import beehive, threading
with beehive.Client().lock("suspended", lease=3600) as hold:
    threading.Timer(0.2, lambda: globals().update(slept=3600)).start()
    print(hold.lost.wait(30))
"""


def test_a_hold_is_lost_when_the_host_wakes_after_its_lease(admin: Admin) -> None:
    command = [sys.executable, "-c", SLEEPER]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ended.stdout == "True\n"
    assert "LockLost" in ended.stderr
