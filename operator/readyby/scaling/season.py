"""The past week of demand by the local clock, and what it says about the next warm-up."""

from datetime import datetime, tzinfo
from math import log2
from typing import NamedTuple

from readyby.scaling.windows import Calendar

_SLOT_SECONDS = 600
_DAY_SLOTS = 86_400 // _SLOT_SECONDS
WEEK_SLOTS = 7 * _DAY_SLOTS
# A slot is one byte on a logarithmic scale, in steps of 6%, from 4 to ten million tokens of work a second.
_STEPS_PER_DOUBLING = 12
_WORK = (0.0, *(4 * 2 ** (code / _STEPS_PER_DOUBLING) for code in range(255)))
# A ramp is too sharp for a trend to follow: a rise by this factor and half a replica within three slots, held for two.
RAMP_FACTOR = 1.6
_RAMP_REPLICAS = 0.5
_RAMP_SLOTS = 3
MOST_TRUST = 3.0 * _RAMP_SLOTS  # three ramps: the morning that follows a long weekend is still expected


class Hints(NamedTuple):
    """In work a second."""

    day_rise: float = 0.0  # around the coming warm-up, yesterday
    week_rise: float = 0.0  # and a week ago
    ramp: float = 0.0  # the level that a repeating ramp is about to reach


class Season(NamedTuple):
    slots: bytes = b""
    first_slot: int = 0  # when traffic was first seen, in slots of local time since the epoch
    trust: float = 0.0  # slots of ramps that came again, less those that did not; ramps count unless it is negative
    slot: int = 0
    work: float = 0.0
    seconds: float = 0.0
    overwritten: tuple[tuple[int, int], ...] = ()  # the latest slots, with what they held a week ago
    hints: Hints = Hints()
    hinted_slot: int = 0


def observe(
    season: Season, work: float, seconds: float, replica: float, horizon_seconds: float, calendar: Calendar, now: float
) -> Season:
    """`work` was done in `seconds`. A holiday neither teaches nor is predicted."""
    local, slot, ahead = _clock(calendar.zone, horizon_seconds, now)
    if slot != season.slot:
        learned = season if local.date() in calendar.holidays else _close_slot(season, replica)
        season = learned._replace(slot=slot, work=0.0, seconds=0.0, hinted_slot=0)
    hints = season.hints
    if ahead != season.hinted_slot:
        hints = Hints() if local.date() in calendar.holidays else _hints(season, ahead, replica)
    return Season(*season[:4], season.work + work, season.seconds + seconds, season.overwritten, hints, ahead)


def usual_work_per_second(season: Season, horizon_seconds: float, zone: tzinfo, now: float) -> float:
    """What these minutes brought last time, for when present traffic cannot be seen."""
    _, slot, ahead = _clock(zone, horizon_seconds, now)
    back = _lookback(season, slot)
    return max(_level(season, slot - back), _level(season, ahead - back)) if back else 0.0


def _clock(zone: tzinfo, horizon_seconds: float, now: float) -> tuple[datetime, int, int]:
    local = datetime.fromtimestamp(now, zone)
    clock = now + (offset.total_seconds() if (offset := local.utcoffset()) else 0)
    return local, int(clock // _SLOT_SECONDS), int((clock + horizon_seconds) // _SLOT_SECONDS)


def _close_slot(season: Season, replica: float) -> Season:
    if not season.seconds or not (season.slots or season.work):
        return season
    if not season.slots:
        season = season._replace(slots=bytes(WEEK_SLOTS), first_slot=season.slot)
    slot, mean, trust = season.slot, season.work / season.seconds, season.trust
    if (back := _lookback(season, slot)) and (top := _ramp(season, slot - back, replica)):
        trust = min(MOST_TRUST, max(-MOST_TRUST, trust + (1 if mean * RAMP_FACTOR**0.5 > top else -1)))
    slots, index = bytearray(season.slots), slot % WEEK_SLOTS
    overwritten = (*season.overwritten[1 - _RAMP_SLOTS :], (slot - WEEK_SLOTS, slots[index]))
    slots[index] = min(255, 1 + round(_STEPS_PER_DOUBLING * log2(mean / _WORK[1]))) if mean >= _WORK[1] else 0
    return season._replace(slots=bytes(slots), trust=trust, overwritten=overwritten)


def _lookback(season: Season, slot: int) -> int:
    """Last week where it is known, since Monday is not like Sunday; else yesterday; else nothing."""
    known = slot - season.first_slot - _RAMP_SLOTS if season.slots else 0
    return WEEK_SLOTS if known > WEEK_SLOTS else _DAY_SLOTS if known > _DAY_SLOTS else 0


def _hints(season: Season, ahead: int, replica: float) -> Hints:
    slot = season.slot
    if not (back := _lookback(season, slot)):
        return Hints()

    def rise(back: int) -> float:
        before, after = slot - 2 - back, ahead + 1 - back
        return sum(_level(season, after + i) - _level(season, before + i) for i in (0, 1)) / 2

    # A slot's mean hides when in it the ramp came, so the look ahead takes in one slot more.
    ramp = max(_ramp(season, index - back, replica) for index in range(slot, ahead + 2))
    return Hints(rise(_DAY_SLOTS), rise(back) if back == WEEK_SLOTS else 0.0, ramp if season.trust >= 0 else 0.0)


def _ramp(season: Season, slot: int, replica: float) -> float:
    top, foot = min(_level(season, slot), _level(season, slot + 1)), _level(season, slot - _RAMP_SLOTS)
    return top if top > max(RAMP_FACTOR * foot, foot + _RAMP_REPLICAS * replica) else 0.0


def _level(season: Season, slot: int) -> float:
    return _WORK[dict(season.overwritten).get(slot, season.slots[slot % WEEK_SLOTS])]
