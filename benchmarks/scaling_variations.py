"""Traffic and settings that the scaler was not tuned on. Each must meet its goodput target after day one."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.scaling_cases import Figure, summary
from benchmarks.scaling_traces import DAY_TICKS, policy_for, run_readyby, scaled_trace, synthetic
from readyby.replay.load import Load
from readyby.replay.policies import build_setup

_MAX_REPLICAS = 100


def variations(traces: Path, warm_up: int) -> Iterator[Figure]:
    def judge(
        name: str, load: Load, *, warm_up: int = warm_up, goodput: float = 99, rate: float = 5, stated: bool = True
    ) -> Figure:
        policy = policy_for(
            warm_up,
            scaling={"maxReplicas": _MAX_REPLICAS, "warmUpSeconds": warm_up},
            slo={"goodputPercent": goodput},
            capacity={"requestsPerSecond": rate} if stated else None,
        )
        score = run_readyby(load, build_setup(policy, load, requests_per_second=rate), policy).score(DAY_TICKS)
        return Figure(name, summary(score), f"at least {goodput}%", score.goodput_percent >= goodput)

    def weekdays(load: Load) -> Load:
        return load.between(3 * DAY_TICKS, load.ticks)

    azure = scaled_trace(path := traces / "azure2024_code.csv", seed=1)
    yield judge("azure's weekdays, another seed", weekdays(azure))
    yield judge("backwards", replace(weekdays(azure), requests=weekdays(azure).requests[::-1]))
    yield judge("a peak of 2 replicas", weekdays(scaled_trace(path, peak_replicas=2)))
    yield judge("a peak of 54 slow replicas", weekdays(azure), rate=1)
    yield judge("a fifth of the warm-up", weekdays(azure), warm_up=warm_up // 5)
    yield judge("four times the warm-up", weekdays(azure), warm_up=4 * warm_up)
    yield judge("a target of 99.9%", weekdays(azure), goodput=99.9)
    smooth = synthetic(72, lambda at: 120 - 80 * math.cos(at / 86_400 * math.tau))
    yield judge("a smooth wave, 25 req/s a replica", smooth, rate=25)
    yield judge("that, with no capacity stated", smooth, rate=25, stated=False)
