"""A scheduler for Celery beat that runs on every replica, and sends each tick from one.

Celery says when a tick is due, and beehive who sends it. Each entry is a job of the same name.
"""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from celery import beat, schedules

from ._client import Client
from ._errors import Error
from ._hold import Run
from ._options import DEFAULT_LEASE, Claim, JobSpec, OnceOptions, claim_of, seconds
from ._ticks import around, check

__all__ = ["Scheduler"]

# A sleep does not notice that the clock is set, or that the host is suspended.
_LONGEST_SLEEP = 5.0
# A tick is due however old it is, unless the job has moved past it. A claim of no tick moves a job
# that is new to the present.
_NO_TICK = "-infinity"


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """Its settings are `beehive_url`, `beehive_lease` and `beehive_prefix`, all optional."""

    def __init__(self, app: Any, *arguments: Any, **keywords: Any) -> None:
        self._hive = Client(app.conf.get("beehive_url") or "")
        self._lease = seconds("beehive_lease", app.conf.get("beehive_lease") or DEFAULT_LEASE)
        self._prefix = app.conf.get("beehive_prefix") or ""
        self._jobs: dict[str, _Job] = {}
        # Celery keeps a result backend, with its connections, for each thread that sends.
        self._sender = ThreadPoolExecutor(1, "beehive-beat", app.set_current)
        super().__init__(app, *arguments, **keywords)

    def setup_schedule(self) -> None:
        self.merge_inplace(self.app.conf.beat_schedule)
        self.install_default_entries(self.schedule)

    def tick(self, *_: object, **__: object) -> float:
        entries = dict(self.schedule)
        for name in [name for name in self._jobs if name not in entries]:
            self._jobs.pop(name).serving.stop()
        for name, entry in entries.items():
            if name in self._jobs:
                self._jobs[name].advance(entry)
            else:
                self._jobs[name] = _Job(self, self._prefix + name, entry)
        now = datetime.now(UTC)
        waits = ((job.span.next - now).total_seconds() for job in self._jobs.values())
        return float(min(self.max_interval, _LONGEST_SLEEP, *waits))

    def close(self) -> None:
        self._hive.close()
        self._sender.shutdown()
        super().close()

    def _send(self, entry: Any, run: Run) -> None:
        if run.lost.is_set():
            raise Error("the attempt had to stop before its turn at the broker")
        entry = copy.copy(entry)
        headers = {**(entry.options.get("headers") or {}), "beehive_run": run.name}
        entry.options = {**entry.options, "headers": headers}
        beat.info("Scheduler: Sending due task %s (%s)", entry.name, entry.task)
        self.apply_async(entry, advance=False)


class _Job:
    """An entry. Its latest tick is claimed for as long as beat runs, for retries and triggers."""

    def __init__(self, scheduler: Scheduler, name: str, entry: Any) -> None:
        check(name, entry.schedule)
        self._scheduler, self._name, self._entry = scheduler, name, entry
        self.span = around(entry.schedule, now := datetime.now(UTC))
        self._may_be_new = True
        self._spec = JobSpec(name, scheduler._lease, self._claim(now))
        self.serving = scheduler._hive._serve(self._spec, self._work)

    def advance(self, entry: Any) -> None:
        now = datetime.now(UTC)
        self._may_be_new &= self.serving._ticket.is_due and now < self.span.next
        if now >= self.span.next or entry is not self._entry:
            check(self._name, entry.schedule)
            self._entry, self.span = entry, around(entry.schedule, now)
        if (claim := self._claim(now)) != self._spec.claim:
            self._spec.claim = claim
            self.serving._node.claim_now(self._name)

    def _work(self, run: Run) -> None:
        self._scheduler._sender.submit(self._scheduler._send, self._entry, run).result()

    def _claim(self, now: datetime) -> Claim:
        at, lease = self.span.last, self._scheduler._lease
        deadline = self._scheduler.app.conf.beat_cron_starting_deadline
        has_deadline = deadline is not None and isinstance(self._entry.schedule, schedules.crontab)
        is_late = has_deadline and (now - at).total_seconds() > max(deadline, 1)
        is_let_off = is_late or self._may_be_new
        # The pauses double, and add up to less than the time until the next tick. So however long
        # the broker is down, few ticks are left to send.
        gap = (self.span.next - self.span.last).total_seconds()
        options: OnceOptions = {
            "lease": lease,
            "timeout": 2 * lease,
            "backoff": min(gap / 4, 1),
            "max_attempts": 1 + int(math.log2(max(gap, 4))),
            # Or the ticks within a lease of a replica's death would be missed.
            "overlap": True,
        }
        return claim_of(self._name, options, schedule=None, at=_NO_TICK if is_let_off else at)
