"""The HPA model against the counts that `make bench-hpa` recorded from Kubernetes 1.34."""

import pytest

from benchmarks.models.hpa import SERIES, VARIANTS, modelled

RECORDED = {
    "no-behavior": (
        "2 2 3 6 12 17 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 14 14 14 14 14 14 14 14 14 19"
    ),
    "window-300": (
        "2 2 3 7 14 17 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 24 14 14 14 14 14 14 14 14 14 19"
    ),
    "window-60": ("2 2 3 7 14 17 24 24 24 24 11 11 11 11 11 11 11 10 8 14 14 14 14 14 12 8 8 6 6 5 3 3 3 6 6 12"),
    "window-0": ("2 2 3 7 14 17 24 10 10 10 10 5 5 10 10 1 1 4 8 14 14 12 7 7 4 6 5 2 3 3 1 1 2 6 5 10"),
    "window-0-floor": ("2 2 3 7 14 17 24 10 10 10 10 10 12 11 11 1 1 4 8 14 14 12 7 7 4 6 5 2 3 3 1 1 2 6 5 10"),
}


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_the_model_gives_the_real_counts(variant):
    assert modelled(variant, SERIES) == list(map(int, RECORDED[variant.name].split()))
