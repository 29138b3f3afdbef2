"""Present demand: the arrival rate, rid of counting noise, times the work in a request."""

import math
from typing import NamedTuple

from readyby.scaling.meter import Reading
from readyby.scaling.pace import Pace
from readyby.scaling.work import ASSUMED_MIX, Mix

_FAST_PACES = 0.2
_SLOW_PACES = 1.0
_USUAL_MIX_PACES = 24.0
# Averages span at least this many requests, so that a replica that serves one a minute is not scaled on each.
_FEWEST_REQUESTS = 40
# The fast average is believed as far as it differs from the slow one by more than this many Poisson deviations.
_NOISE_DEVIATIONS = 2.5
_IDLE_REQUESTS = 0.05  # with less than this left in the slow average, demand is zero


class Lengths(NamedTuple):
    """Decaying sums, whose ratios are the mean lengths."""

    started: float = 0.0
    prompt_tokens: float = 0.0
    generating: float = 0.0
    output_tokens: float = 0.0

    @classmethod
    def of(cls, mix: Mix, requests: float) -> "Lengths":
        return cls(requests, mix.input_tokens * requests, requests, mix.output_tokens * requests)

    def mix(self, otherwise: Mix) -> Mix:
        return Mix(
            self.prompt_tokens / self.started if self.prompt_tokens and self.started else otherwise.input_tokens,
            self.output_tokens / self.generating if self.output_tokens and self.generating else otherwise.output_tokens,
        )

    def add(self, reading: Reading, weight: float) -> "Lengths":
        seconds = reading.seconds
        if not reading.started and not reading.finished and not reading.output_tokens:
            return self
        keep = 1 - min(weight, -math.expm1(-max(reading.started, reading.finished) * seconds / _FEWEST_REQUESTS))
        return Lengths(
            self.started * keep + reading.started * seconds,
            self.prompt_tokens * keep + reading.prompt_tokens * seconds,
            # A request that is still running has, on average, made half of its tokens.
            self.generating * keep + (reading.started + reading.finished) / 2 * seconds,
            self.output_tokens * keep + reading.output_tokens * seconds,
        )


class Demand(NamedTuple):
    watched_seconds: float = 0.0
    fast: float = 0.0  # these three in requests a second
    slow: float = 0.0
    present: float = 0.0
    noise: float = 0.0  # the Poisson deviation of `fast`
    recent: Lengths = Lengths()
    usual: Lengths = Lengths()
    mix: Mix = ASSUMED_MIX
    usual_mix: Mix = ASSUMED_MIX

    @property
    def work_per_second(self) -> float:
        return self.present * self.mix.work


def observe(demand: Demand, reading: Reading, pace: Pace, replica_requests_per_second: float, assumed: Mix) -> Demand:
    seconds = reading.seconds
    watched = demand.watched_seconds + seconds
    slow_paces = max(_SLOW_PACES, _FEWEST_REQUESTS / replica_requests_per_second / pace.seconds)
    fast_weight = max(pace.weight(seconds, _FAST_PACES), seconds / watched)
    slow_weight = max(pace.weight(seconds, slow_paces), seconds / watched)
    # An incomplete reading is a lower bound.
    arrivals = reading.arrivals if reading.complete else max(reading.arrivals, demand.fast)
    fast = demand.fast + fast_weight * (arrivals - demand.fast)
    slow = demand.slow + slow_weight * (arrivals - demand.slow)
    if not arrivals and slow * slow_paces * pace.seconds < _IDLE_REQUESTS:
        fast = slow = 0.0
    noise = math.sqrt(max(fast, slow) * fast_weight / (2 - fast_weight) / seconds)
    change, doubt = fast - slow, _NOISE_DEVIATIONS * noise
    present = slow + change * (1 - (doubt / change) ** 2) if abs(change) > doubt else slow
    recent = demand.recent.add(reading, fast_weight)
    usual = demand.usual.add(reading, pace.weight(seconds, _USUAL_MIX_PACES))
    usual_mix = usual.mix(assumed)
    return Demand(watched, fast, slow, present, noise, recent, usual, recent.mix(usual_mix), usual_mix)
