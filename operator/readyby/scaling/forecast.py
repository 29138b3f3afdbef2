"""Demand one warm-up ahead, and the headroom that this forecast's own past errors call for."""

import math
from typing import NamedTuple

from readyby.scaling.claim import whole_replicas
from readyby.scaling.demand import Demand
from readyby.scaling.pace import Pace

_TREND_GAIN = 0.5
_MOST_TREND = 0.1
_ERROR_PACES = 12.0
_PRICE = 20.0


class Forecast(NamedTuple):
    expected: float = 0.0  # work a second
    pending: tuple[tuple[float, float], ...] = ()  # when each past forecast falls due, and what it said
    variance: float = 0.0
    debt: float = 0.0


def observe(
    forecast: Forecast, demand: Demand, foreseen: float, replica: float, seconds: float, pace: Pace, now: float
) -> Forecast:
    actual = demand.work_per_second
    rise = _TREND_GAIN * max(0.0, demand.present - demand.slow) * demand.mix.work
    expected = actual + min(rise, _MOST_TREND * actual)
    pending, variance = forecast.pending, forecast.variance
    if due := [said for at, said in pending if at <= now]:
        pending = pending[len(due) :]
        if actual:
            error = min(max(0.0, actual - due[-1]) / max(due[-1], replica), max(0.1, 3 * math.sqrt(variance)))
            variance += pace.weight(seconds, _ERROR_PACES) * (2 * error**2 - variance)
    return Forecast(
        expected, (*pending, (now + pace.horizon_seconds, max(expected, foreseen))), variance, forecast.debt
    )


def replicas(forecast: Forecast, replica: float) -> int:
    load = forecast.expected / replica
    return whole_replicas(load * (1 + 2.5 * math.sqrt(forecast.variance)))
