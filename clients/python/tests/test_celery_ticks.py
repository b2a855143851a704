"""Replicas that start at any moment find the same ticks."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import pytest
from celery import Celery
from celery.schedules import crontab, schedule, solar

from beehive._ticks import around, check

app = Celery(set_as_current=False)
app.conf.timezone = "Europe/Berlin"

# The clocks change at 01:00 UTC on these days.
SPRING, AUTUMN = datetime(2026, 3, 29, tzinfo=UTC), datetime(2026, 10, 25, tzinfo=UTC)
DAY = timedelta(days=1)


@pytest.mark.parametrize("day", [SPRING, AUTUMN])
@pytest.mark.parametrize(
    "entry",
    [
        crontab(30, 2, app=app),
        crontab("*/20", app=app),
        crontab(0, 0, day_of_month=29, month_of_year=2, app=app),
        schedule(420.5, app=app),
        schedule(5400, relative=True, app=app),
        schedule(DAY, relative=True, app=app),
        solar("sunrise", 52.5, 13.4, app=app),
        solar("solar_noon", -33.9, 151.2, app=app),
    ],
    ids=repr,
)
def test_a_new_replica_agrees_with_one_that_has_followed_the_ticks(
    entry: Any, day: datetime
) -> None:
    followed = around(entry, day - DAY)
    for step in range(-20, 60):
        now = day + step * timedelta(minutes=11, microseconds=7)
        while followed.next <= now:
            earlier, followed = followed, around(entry, followed.next)
            assert followed.last == earlier.next
        assert around(entry, now) == followed and followed.last <= now


def test_the_moments_are_those_that_the_entry_names() -> None:
    def ticks(entry: Any, now: datetime) -> list[str]:
        return [f"{it.astimezone(app.timezone):%d %H:%M}" for it in around(entry, now)]

    assert ticks(crontab(30, 2, app=app), SPRING) == ["28 02:30", "29 03:30"]
    assert ticks(crontab(0, 9, "mon", app=app), AUTUMN) == ["19 09:00", "26 09:00"]
    assert ticks(schedule(DAY, app=app), AUTUMN) == ["25 02:00", "26 01:00"]
    assert ticks(schedule(DAY, relative=True, app=app), AUTUMN) == ["25 00:00", "26 00:00"]
    sunrise = solar("sunrise", 52.5, 13.4, app=app)
    assert [it[:-1] for it in ticks(sunrise, AUTUMN)] == ["24 07:4", "25 06:4"]


def test_no_sunrise_is_found_twice_around_the_polar_night() -> None:
    sunrise = solar("sunrise", 69.65, 18.96, app=app)
    ticks = [around(sunrise, datetime(2026, 11, 20, tzinfo=UTC)).last]
    for _ in range(14):
        ticks.append(around(sunrise, ticks[-1]).next)
    gaps = sorted(round((later - tick) / DAY) for tick, later in pairwise(ticks))
    assert set(gaps[:-1]) == {1} and gaps[-1] > 40


def test_what_replicas_cannot_agree_on_is_refused() -> None:
    own = type("Workdays", (crontab,), {"is_due": lambda self, last: (False, 60)})
    with pytest.raises(TypeError, match="is_due of its own"):
        check("payday", own())
    with pytest.raises(ValueError, match="at least a second"):
        check("fast", schedule(0.5))
