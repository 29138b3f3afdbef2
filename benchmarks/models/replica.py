"""The replica's latency curve beside load tests of real replicas, each run predicted by a fit that did not see it."""

import csv
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, linear_regression, median
from typing import NamedTuple

from readyby.api.scaling import Slo
from readyby.replay.load import STEP_SECONDS
from readyby.replay.pool import Pool
from readyby.replay.replica import Replica
from readyby.scaling.work import Mix

_POINTS = Path(__file__).resolve().parents[3] / "shared" / "data" / "sweeps" / "points.csv"
_SHORT, _LONG = "guidellm-h100-qwen14b-1024x256", "guidellm-h100-qwen14b-4096x1024"
_MIXES = {
    "guidellm-h100-llama8b-1024x256": Mix(1024, 256),
    _SHORT: Mix(1024, 256),
    _LONG: Mix(4096, 1024),
    "vllm-a100-gemma31b-tp2": Mix(1024, 256),
    "vllm-rtx5090-qwen30b-awq": Mix(4000, 4000),
}
_SUSTAINED_SHARE = 0.9  # of the offered rate
_UNLIMITED_BATCH = 1e6
_SETTLING_STEPS = 500


class Point(NamedTuple):
    requests_per_second: float  # completed
    concurrency: int | None  # where the test held that, and not a rate
    is_overloaded: bool
    first_token_seconds: float  # means
    token_seconds: float


class Sweep(NamedTuple):
    mix: Mix
    points: list[Point]  # by rising load
    overloaded: list[Point]

    @property
    def top_rate(self) -> float:
        return max(point.requests_per_second for point in (*self.points, *self.overloaded))


def read_sweeps(path: Path) -> dict[str, Sweep]:
    sweeps = {name: Sweep(mix, [], []) for name, mix in _MIXES.items()}
    with path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            (kind, _, level), rate = row["load"].partition("="), float(row["achieved_rps"])
            point = Point(
                rate,
                int(level) if kind == "c" else None,
                kind == "throughput" or (kind == "r" and rate < _SUSTAINED_SHARE * float(level)),
                float(row["ttft_mean_ms"]) / 1000,
                float(row["tpot_mean_ms"]) / 1000,
            )
            sweep = sweeps[row["set"]]
            (sweep.overloaded if point.is_overloaded else sweep.points).append(point)
    for sweep in sweeps.values():
        sweep.points.sort(key=lambda point: point.concurrency or point.requests_per_second)
    return sweeps


def fitted(points: Sequence[Point], mix: Mix) -> Replica:
    """Time per token is a straight line in the concurrency, and so its inverse is one in the rate."""
    if points[0].concurrency:
        per_request, step = linear_regression([p.concurrency or 0 for p in points], [p.token_seconds for p in points])
    else:
        rates, speeds = [p.requests_per_second for p in points], [1 / p.token_seconds for p in points]
        slope, speed = linear_regression(rates, speeds)
        per_request, step = -slope / speed / mix.output_tokens, 1 / speed
    # One mix cannot tell a prompt token's cost from an output token's, so the second takes it all.
    return Replica(step, per_request, 0.0, _UNLIMITED_BATCH, fmean(p.first_token_seconds for p in points))


def token_seconds(replica: Replica, mix: Mix, point: Point) -> float:
    """At a rate, this is where the replay's own queue settles."""
    pool = Pool(replica, mix, Slo(), counts=False)
    pool.resize(1)
    for _ in range(0 if point.concurrency else _SETTLING_STEPS):
        pool.step(point.requests_per_second * STEP_SECONDS)
    return pool.curve.request_seconds(point.concurrency or pool.running) / mix.output_tokens


def errors(replica: Replica, mix: Mix, points: Iterable[Point]) -> list[float]:
    """In time per token, as shares. Below zero, the model is too fast."""
    return [token_seconds(replica, mix, point) / point.token_seconds - 1 for point in points]


def _without_each(sweep: Sweep) -> list[tuple[Replica, Point]]:
    if len(sweep.points) < 3:
        return []
    return [(fitted([p for p in sweep.points if p is not out], sweep.mix), out) for out in sweep.points]


def each_held_out(sweep: Sweep) -> list[float]:
    return [errors(replica, sweep.mix, [point])[0] for replica, point in _without_each(sweep)]


def upper_half(sweep: Sweep) -> list[float]:
    half = max(2, math.ceil(len(sweep.points) / 2))
    return errors(fitted(sweep.points[:half], sweep.mix), sweep.mix, sweep.points[half:])


def overload(sweep: Sweep) -> list[float]:
    return errors(fitted(sweep.points, sweep.mix), sweep.mix, sweep.overloaded)


def first_token(sweep: Sweep) -> list[float]:
    return [r.curve(sweep.mix).first_token_seconds / p.first_token_seconds - 1 for r, p in _without_each(sweep)]


def unfitted(sweep: Sweep) -> list[float]:
    """The replica that `simulate` builds from a capacity alone."""
    if sweep.points[0].concurrency:
        return []
    return errors(Replica.sustaining(sweep.top_rate, sweep.mix, Slo()), sweep.mix, sweep.points)


def unfitted_slowdown(sweep: Sweep) -> list[float]:
    """The same, with each time taken relative to that at the lightest load."""
    absolute = unfitted(sweep)
    return [(1 + error) / (1 + absolute[0]) - 1 for error in absolute[1:]]


def _summary(shares: Sequence[float]) -> str:
    return f"{median(map(abs, shares)):.1%} / {max(shares, key=abs):+.1%} ({len(shares)})" if shares else "-"


def main() -> None:
    if not _POINTS.is_file():
        sys.exit(f"needs the load tests in {_POINTS.parent}, which are not part of this repository")
    sweeps = read_sweeps(_POINTS)
    for title, check in (
        ("Time per token, each run predicted from the others", each_held_out),
        ("Time per token, the upper half of the loads from the lower", upper_half),
        ("Time per token, overloaded runs from sustained ones", overload),
        ("Time to first token, each run predicted from the others", first_token),
        ("Time per token, from the top rate alone", unfitted),
        ("Slowdown from the lightest load, from the top rate alone", unfitted_slowdown),
    ):
        print(f"{title}: median / worst (runs)")
        for name, sweep in sweeps.items():
            print(f"  {name:<34}{_summary(check(sweep))}")
    short, long = sweeps[_SHORT], sweeps[_LONG]
    print(f"{_LONG} from {_SHORT}")
    print(f"  {'time per token':<34}{_summary(errors(fitted(short.points, short.mix), long.mix, long.points))}")
    predicted = Replica.sustaining(short.top_rate, short.mix, Slo()).curve(long.mix).requests_per_second
    print(f"  {'top rate, with no KV limit':<34}{predicted:.2f} req/s; measured {long.top_rate:.2f}")


if __name__ == "__main__":
    main()
