"""A claim on the count: a number of replicas that can explain itself."""

import math
from typing import NamedTuple

from readyby.api.reasons import Reason


class Claim(NamedTuple):
    replicas: int
    reason: Reason
    message: str


def whole_replicas(replicas: float) -> int:
    """Rounds up, but not for floating-point dust: 50 x 1.1 / 5 is 11."""
    return max(1, math.ceil(replicas - 1e-9)) if replicas > 0 else 0


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else "0"


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{figure(round(seconds / 60, 1))} min"
