"""Chooses the next rate of a sweep: it doubles in short runs until one breaks the slo, then bisects in full ones."""

import math
from collections.abc import Mapping
from typing import NamedTuple

# The bisection ends when the limit is known this closely, which is about the noise of one run.
_RESOLUTION = 1.06
# Bisection ends on the luckiest pass, so the answer must pass a second time.
_CONFIRMING_RUNS = 2


class Step(NamedTuple):
    rate: float
    is_full: bool


class Tried(NamedTuple):
    full_runs: int
    passed: bool
    narrowly: bool = False  # missed by so few requests that chance could explain it


def next_step(tried: Mapping[float, Tried], start_rate: float, lowest_rate: float) -> Step | None:
    if not tried:
        return Step(_tidy(start_rate), is_full=False)
    high = min((rate for rate, result in tried.items() if not result.passed), default=math.inf)
    low = max((rate for rate, result in tried.items() if result.passed and rate < high), default=None)
    if high < math.inf and tried[high].narrowly and not tried[high].full_runs:
        return Step(high, is_full=True)
    if low is None:
        return Step(_tidy(high / 2), is_full=False) if high / 2 >= lowest_rate else None
    if high == math.inf:
        return Step(_tidy(2 * low), is_full=False)
    if high / low <= _RESOLUTION:
        return None if tried[low].full_runs >= _CONFIRMING_RUNS else Step(low, is_full=True)
    # A rate that failed only its second run is close to the limit, so a small step down beats bisecting again.
    near = tried[high].full_runs >= _CONFIRMING_RUNS
    return Step(_tidy(high / (_RESOLUTION - 0.01) if near else math.sqrt(low * high)), is_full=True)


def _tidy(rate: float) -> float:
    return float(f"{rate:.3g}")
