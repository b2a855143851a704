"""Locks, leader election and scheduled jobs on PostgreSQL's beehive extension."""

from ._async_client import AsyncClient, AsyncHold, AsyncRun
from ._client import Client
from ._errors import Error, LockLost, NotAcquired
from ._hold import Hold, Run
from ._options import JobOptions, LockOptions, OnceOptions
from ._schedule import Schedule

__all__ = [
    "AsyncClient",
    "AsyncHold",
    "AsyncRun",
    "Client",
    "Error",
    "Hold",
    "JobOptions",
    "LockLost",
    "LockOptions",
    "NotAcquired",
    "OnceOptions",
    "Run",
    "Schedule",
]
