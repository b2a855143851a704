"""The library's exceptions, and which of the server's errors are worth another try."""

import logging

import psycopg

log = logging.getLogger("beehive")

NOT_THE_HOLDER = "55000"
ROW_IS_BUSY = "55P03"
CANCELLED = "57014"

# Connection failures, exhausted resources, shutdowns, a standby, an upgrade under way, and
# conflicts with another transaction.
_TRANSIENT = ("08", "53", "57", "25006", "42P16", ROW_IS_BUSY, "40001", "40P01")


class Error(Exception):
    """The base of this library's exceptions. The server's own errors stay `psycopg.Error`."""


class NotAcquired(Error):
    """The wait ended without the lock. If the server was unreachable, `__cause__` says why."""


class LockLost(Error):
    """The lock was taken away, or could not be renewed in time. Another holder may have it."""


class NoReply(psycopg.OperationalError):
    """The server did not answer in time. The statement may still take effect."""


class Refused(psycopg.OperationalError):
    """Connecting failed for a reason that waiting does not cure, such as a wrong password."""


def is_transient(error: Exception) -> bool:
    """Whether the same call may succeed later, perhaps on a new connection."""
    if isinstance(error, psycopg.Error) and error.sqlstate:
        return error.sqlstate.startswith(_TRANSIENT)
    return isinstance(error, psycopg.DatabaseError)
