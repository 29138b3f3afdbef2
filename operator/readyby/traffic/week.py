"""Folds recorded traffic into one week: the busiest five minutes of each weekday's hours."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import accumulate
from operator import sub

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
HOURS_IN_WEEK = 7 * 24
# About one warm-up: a replica cannot be added within it, so capacity must already be there.
PEAK_SECONDS = 300

# Requests a second for each hour from Monday 00:00, local time. None where nothing was recorded.
Week = Sequence[float | None]


def busiest_five_minutes(
    requests: Sequence[float], bin_seconds: float, start: datetime, zone: tzinfo, gaps: Sequence[range] = ()
) -> list[float | None]:
    """Of several weeks, the busiest counts. Bins longer than five minutes can only give their own rate."""
    width = min(max(round(PEAK_SECONDS / bin_seconds), 1), len(requests))
    unknown = bytearray(len(requests))
    for gap in gaps:
        unknown[gap.start : gap.stop] = b"\1" * len(gap)
    week: list[float | None] = [None] * HOURS_IN_WEEK

    def busiest(first: int, last: int) -> float | None:
        totals = list(accumulate(requests[first:last], initial=0.0))
        if len(totals) <= width or all(unknown[first:last]):
            return None
        return float(max(map(sub, totals[width:], totals))) / (width * bin_seconds)

    def record(hour: int, rate: float | None) -> None:
        if rate is not None:
            week[hour] = max(week[hour] or 0, rate)

    previous: tuple[int, float] | None = None
    for hour, first, last in _hours(len(requests), bin_seconds, start.timestamp(), zone):
        record(hour, peak := busiest(first, last))
        # A burst across the hour belongs to both hours, but a mere step up at the hour to the later one alone.
        across = busiest(max(first - width + 1, 0), first + width - 1) if previous and width > 1 else None
        if previous and across and across > max(previous[1], peak or 0):
            record(previous[0], across)
            record(hour, across)
        previous = hour, peak or 0
    return week


def _hours(bins: int, bin_seconds: float, start: float, zone: tzinfo) -> Iterator[tuple[int, int, int]]:
    """Each local hour that is covered: its place in the week, and the bins that overlap it."""
    at = start
    while at < start + bins * bin_seconds:
        local = datetime.fromtimestamp(at, zone)
        until = math.floor(at) + 3600 - 60 * local.minute - local.second
        first, last = math.floor((at - start) / bin_seconds), math.ceil((until - start) / bin_seconds)
        yield 24 * local.weekday() + local.hour, first, min(last, bins)
        at = until


def filled(week: Week) -> list[float]:
    """An unrecorded hour takes that hour's peak on days of its kind, or on any day, or else its neighbours'."""
    borrowed: list[float | None] = []
    for index, rate in enumerate(week):
        day, hour = divmod(index, 24)
        seen = {other: found for other in range(7) if (found := week[24 * other + hour]) is not None}
        alike = [found for other, found in seen.items() if (other < 5) == (day < 5)]
        borrowed.append(max(alike or seen.values(), default=None) if rate is None else rate)

    def nearest(index: int, direction: int) -> float:
        rates = (borrowed[(index + direction * step) % HOURS_IN_WEEK] for step in range(HOURS_IN_WEEK))
        return next((rate for rate in rates if rate is not None), 0)

    return [max(nearest(index, -1), nearest(index, 1)) for index in range(HOURS_IN_WEEK)]


def hour_name(index: int) -> str:
    return f"{DAYS[index // 24]} {index % 24:02}:00"
