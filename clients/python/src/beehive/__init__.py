"""Locks, leader election and scheduled jobs on PostgreSQL's beehive extension."""

from ._async_client import AsyncClient, AsyncHold, AsyncRun
from ._client import Client, Hold, Run
from ._errors import Error, LockLost, NotAcquired
from ._options import JobOptions, LockOptions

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
    "Run",
]
