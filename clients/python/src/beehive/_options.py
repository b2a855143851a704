"""The keyword arguments of locks and jobs, and their form as SQL parameters."""

import json
import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict

Duration: TypeAlias = float | timedelta
"""Seconds, or a timedelta."""

DEFAULT_LEASE = 30.0
_SHORTEST_LEASE = 0.1


class LockOptions(TypedDict, total=False):
    """How to hold a lock. With none of these, it is exclusive."""

    lease: Duration
    """How long the lock outlives a holder that has died. 30 seconds by default."""
    shared: bool
    """Hold it beside other shared holders."""
    permits: int | None
    """Hold it as one of at most this many holders."""
    path: bool
    """Also exclude the names above and below this one, as split at `/`."""
    description: str | None
    """Text for whoever looks at the lock."""
    metadata: Any
    """JSON for whoever looks at the lock, such as the leader's address."""


class OnceOptions(TypedDict, total=False):
    """The arguments of `beehive_job_claim` for a tick. `max_attempts` is 1 by default."""

    lease: Duration
    max_attempts: int
    backoff: Duration
    catch_up: Duration
    overlap: bool
    timeout: Duration | None
    """An attempt that lasts longer is told to stop, and has failed."""


class JobOptions(OnceOptions, total=False):
    """The arguments of `beehive_job_claim`. All but `lease` default as they do there."""

    time_zone: str
    backfill: bool


def seconds(argument: str, duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, int | float) or math.isnan(duration):
        raise TypeError(f"{argument} must be seconds or a timedelta, not {duration!r}")
    return duration


def patience(wait: Duration | None) -> float:
    """The seconds that a `wait` argument stands for. None is for ever."""
    return math.inf if wait is None else seconds("wait", wait)


def interval(duration: float) -> str:
    return f"{duration * 1000:.3f} ms"


def _lease_of(options: LockOptions | OnceOptions) -> float:
    lease = seconds("lease", options.get("lease", DEFAULT_LEASE))
    if not _SHORTEST_LEASE <= lease < math.inf:
        raise ValueError(f"lease must be finite and at least {_SHORTEST_LEASE} s, not {lease}")
    return lease


def _refuse_unknown(options: LockOptions | OnceOptions, known: frozenset[str]) -> None:
    if unknown := options.keys() - known:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def encode(parameter: object) -> bytes | None:
    if parameter is None:
        return None
    text = str(parameter)
    # libpq would silently cut the text there.
    if "\0" in text:
        raise ValueError(f"PostgreSQL's text cannot contain NUL: {text!r}")
    return text.encode()


class LockSpec:
    """A lock's name and checked options. `values` are the parameters after the holder."""

    def __init__(self, name: str, options: LockOptions) -> None:
        _refuse_unknown(options, LockOptions.__optional_keys__)
        if not isinstance(name, str):
            raise TypeError(f"a lock's name must be a str, not {name!r}")
        encode(name)
        self.name = name
        self.lease = _lease_of(options)
        self.path = bool(options.get("path"))
        self.permits, metadata = options.get("permits"), options.get("metadata")
        self.shared = bool(options.get("shared")) or self.permits is not None
        values: list[object] = [interval(self.lease), options.get("description")]
        if not self.path:
            values += [
                self.shared,
                self.permits,
                None if metadata is None else json.dumps(metadata),
            ]
        elif self.shared or metadata is not None:
            raise ValueError("a path cannot have shared, permits or metadata")
        self.values = [encode(value) for value in values]


class Claim(NamedTuple):
    """The arguments of `beehive_job_claim` after the node, and their parameters from $2 on."""

    arguments: bytes
    values: list[bytes | None]


def claim_of(job: str, options: OnceOptions, **others: object) -> Claim:
    named: dict[str, Any] = {"job": job, **options, **others}
    named["lease"] = _lease_of(options)
    for name in ("lease", "backoff", "catch_up", "timeout"):
        if (duration := named.get(name)) is not None:
            named[name] = interval(seconds(name, duration))
    arguments = ", ".join(f"{name} => ${at}" for at, name in enumerate(named, 2))
    return Claim(arguments.encode(), [encode(value) for value in named.values()])


@dataclass
class JobSpec:
    """A job's name and checked options."""

    name: str
    lease: float
    claim: Claim
    """Another thread may replace it, when the job's own scheduler has come to its next tick."""
    tick: datetime | None = None
    """For `once`: the run that is asked for. The asking ends when that is no longer due."""

    @classmethod
    def scheduled(cls, job: str, schedule: str, options: JobOptions) -> Self:
        _refuse_unknown(options, JobOptions.__optional_keys__)
        return cls(job, _lease_of(options), claim_of(job, options, schedule=schedule))

    @classmethod
    def once(cls, job: str, at: datetime, options: OnceOptions) -> Self:
        _refuse_unknown(options, OnceOptions.__optional_keys__)
        if not isinstance(at, datetime):
            raise TypeError(f"at must be a datetime, not {at!r}")
        if at.utcoffset() is None:
            raise ValueError(f"at must have a time zone, so that all hosts mean one moment: {at}")
        tick = at.astimezone(UTC).replace(microsecond=0)
        claim = claim_of(job, {"max_attempts": 1, **options}, schedule=None, at=tick)
        return cls(job, _lease_of(options), claim, tick)
