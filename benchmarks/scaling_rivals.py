"""The benchmark's method: which ticks are scored, and how each rival is matched to Readyby's goodput."""

from typing import NamedTuple

from benchmarks.scaling_traces import DAY_TICKS
from readyby.replay import keda, yardsticks
from readyby.replay.fleet import Setup
from readyby.replay.load import Load
from readyby.replay.run import Score


class TunedKeda(NamedTuple):
    settings: keda.KedaSettings
    score: Score


def second_half(load: Load) -> int:
    """The first tick of the second half of the scored days. Day one is history."""
    return (DAY_TICKS + load.ticks) // 2


def choose_keda(load: Load, setup: Setup) -> keda.KedaSettings:
    first_half = load.between(DAY_TICKS, second_half(load))
    return keda.choose(first_half, setup, setup.slo.goodput_percent, progress=lambda _: None)


def refit_keda(chosen: keda.KedaSettings, load: Load, setup: Setup, goodput_percent: float) -> TunedKeda:
    """On the second half, which it enters with three hours of history."""
    history = DAY_TICKS // 8
    half = load.between(second_half(load) - history, load.ticks)
    settings, run = keda.fit(chosen, half, setup, goodput_percent, first_tick=history, refinements=4)
    return TunedKeda(settings, run.score(history))


def clairvoyant(load: Load, setup: Setup, goodput_percent: float) -> Score:
    return yardsticks.clairvoyant(load, setup, goodput_percent, lambda _: None, DAY_TICKS).score(DAY_TICKS)


def keda_with_hindsight(load: Load, setup: Setup, goodput_percent: float) -> TunedKeda:
    """No team can tune on the days that it is then judged on. This shows how much of the margin that accounts for."""
    half = load.between(second_half(load), load.ticks)
    chosen = keda.choose(half, setup, goodput_percent, progress=lambda _: None)
    return refit_keda(chosen, load, setup, goodput_percent)
