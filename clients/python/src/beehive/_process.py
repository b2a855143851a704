"""Tells a forked child from the process that made a client or took a lock."""

import os

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def this_process() -> tuple[int, int]:
    """Neither part is enough: uWSGI runs no fork hook, and a dead ancestor's id can be reused."""
    return os.getpid(), _forks
