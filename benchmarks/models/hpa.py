"""The HPA model beside the real controller, at Kubernetes' own period and windows. Runs differ a little."""

from collections.abc import Sequence

from benchmarks.models.real_hpa import FIRST_REPLICAS, MAX_REPLICAS, MIN_REPLICAS, TARGET, Tick, Variant, record
from readyby.replay.hpa import Hpa
from readyby.replay.load import TICK_SECONDS
from sandbox.cluster import Sandbox
from sandbox.tools import tool

_CONTROLLER_FLAGS = (
    "--controllers=horizontalpodautoscaling,deployment,replicaset",
    "--secure-port=0",
    "--leader-elect=false",
)
VARIANTS = (
    Variant("no-behavior", None),
    Variant("window-300", 300),
    Variant("window-60", 60),
    Variant("window-0", 0),
    Variant("window-0-floor", 0, has_floor=True),
)
SERIES = (
    *map(Tick, (20, 21.5, 23)),  # within the tolerance, then just past it
    *map(Tick, (170, 170, 170, 300)),  # faster than the count may rise, then past the maximum
    *map(Tick, (100, 100, 110, 90)),  # exactly 10% over and under
    *(Tick(50, 11), Tick(50, 12), Tick(105, 0), Tick(95, 10)),  # a floor within 10% of the count
    *map(Tick, (0, 0, 40, 75, 140, 131, 118, 64, 71, 38, 52, 47, 12, 30, 26, 8, 0, 15, 55, 48, 190)),  # windows run out
)


def modelled(variant: Variant, series: Sequence[Tick]) -> list[int]:
    """It carries on from its own count, so a wrong step is not corrected."""
    hpa, counts = Hpa(TARGET, MIN_REPLICAS, MAX_REPLICAS, variant.down_window_seconds), [FIRST_REPLICAS]
    for index, tick in enumerate(series):
        counts.append(hpa.replicas(tick.value, counts[-1], index * TICK_SECONDS, tick.floor * variant.has_floor))
    return counts[1:]


def _row(title: str, figures: Sequence[float]) -> None:
    print(f"  {title:<6}{' '.join(f'{figure:>3g}' for figure in figures)}")


def main() -> None:
    print(f"Playing {len(SERIES)} values to the real HPA: about {len(SERIES) * TICK_SECONDS // 60} minutes", flush=True)
    with Sandbox(nodes=(), prometheus=False) as sandbox:
        # The sandbox's own decides every 2 s; this one has Kubernetes' defaults.
        sandbox.components["controller-manager"].kill()
        flags = [f"--kubeconfig={sandbox.user_kubeconfig('controller-manager')}", *_CONTROLLER_FLAGS]
        sandbox.spawn("controller-manager", [tool("kube-controller-manager"), *flags])
        recorded = record(sandbox, "default", VARIANTS, SERIES)
    _row("value", [round(tick.value) for tick in SERIES])
    for variant in VARIANTS:
        real, model = recorded[variant.name], modelled(variant, SERIES)
        same = sum(ours == theirs for ours, theirs in zip(model, real, strict=True))
        print(f"{variant.name}: {same} of {len(real)} counts agree; replica-hours {sum(model) / sum(real) - 1:+.1%}")
        _row("real", real)
        _row("model", model)


if __name__ == "__main__":
    main()
