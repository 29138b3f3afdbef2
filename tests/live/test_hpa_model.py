"""The replay's HPA model against the real controller. `make bench-hpa` also waits for the windows to run out."""

from benchmarks.models.hpa import SERIES, VARIANTS, modelled
from benchmarks.models.real_hpa import record


def test_the_model_asks_for_what_the_real_hpa_does(sandbox, namespace):
    # A window of nothing, or one that outlasts the test, gives the same counts at any pace.
    variants, series = [variant for variant in VARIANTS if variant.down_window_seconds != 60], SERIES[:15]
    real = record(sandbox, namespace, variants, series, hurried=True)
    assert real == {variant.name: modelled(variant, series) for variant in variants}
