"""The moments of a Celery schedule, on which replicas agree whenever they started."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from celery import schedules
from celery.utils.time import delta_resolution

_EPOCH = datetime.fromtimestamp(0, UTC)
_SECOND, _HOUR = timedelta(seconds=1), timedelta(hours=1)
_KINDS = (schedules.schedule, schedules.crontab, schedules.solar)


class Span(NamedTuple):
    """Two ticks in a row."""

    last: datetime
    next: datetime


def check(name: str, schedule: Any) -> None:
    if not any(getattr(type(schedule), "is_due", None) is kind.is_due for kind in _KINDS):
        raise TypeError(
            f"the entry {name!r} needs a crontab, an interval or a solar event: replicas cannot"
            f" agree on the moments of {schedule!r}, which has an is_due of its own"
        )
    if isinstance(schedule, schedules.schedule) and schedule.run_every < _SECOND:
        raise ValueError(f"the entry {name!r} needs an interval of at least a second")


def around(schedule: Any, now: datetime) -> Span:
    """The latest tick that is due, and the next."""
    if isinstance(schedule, schedules.schedule):
        return _of_interval(schedule, now)
    # Celery finds a tick from the one before. The first is found from a moment that replicas do not
    # share, which matters in an hour that the clocks repeat, and to the precision of a solar event.
    back = 3 * _HOUR
    while (tick := _after(schedule, _after(schedule, now - back))) > now:
        back *= 2
    while (following := _after(schedule, tick)) <= now:
        if following <= tick:
            raise ValueError(f"Celery finds no moment of {schedule!r} after {tick}")
        tick = following
    return Span(tick, following)


def _of_interval(schedule: Any, now: datetime) -> Span:
    def tick(number: int) -> datetime:
        moment: datetime = _EPOCH + number * schedule.run_every
        if schedule.relative:
            moment = delta_resolution(moment.astimezone(schedule.tz), schedule.run_every)
        return moment.astimezone(UTC)

    number = (now - _EPOCH) // schedule.run_every
    while tick(number + 1) <= now:
        number += 1
    return Span(tick(number), tick(number + 1))


def _after(schedule: Any, moment: datetime) -> datetime:
    start: datetime
    stopped = object.__new__(type(schedule))
    vars(stopped).update(vars(schedule), now=lambda: start)
    if isinstance(schedule, schedules.solar):
        # The search is approximate: from the event itself, it may find that again.
        start = _EPOCH + ((moment - _EPOCH) // _HOUR + 2) * _HOUR
        tick: datetime = start + stopped.remaining_estimate(start)
    else:
        # Not `remaining_estimate`, in which older releases of Celery ignore a change of the clocks.
        start = moment.astimezone(schedule.now().tzinfo or schedule.tz)
        last, step, _ = stopped.remaining_delta(start)
        tick = last + step
    return tick.astimezone(UTC)
