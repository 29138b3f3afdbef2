"""Prepares recorded traces and the manifest for the scaling benchmark."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from readyby.api.parsing import parse_resource
from readyby.replay.fleet import Setup
from readyby.replay.load import TICK_SECONDS, Load
from readyby.replay.policies import build_setup
from readyby.replay.run import needed_replicas
from readyby.scaling.policy import Policy
from readyby.traffic.reader import ReadOptions, read_traffic

DAY_TICKS = 86_400 // TICK_SECONDS
REPLICA_REQUESTS_PER_SECOND = 5
MONDAY = datetime(2027, 1, 4, tzinfo=UTC)
_PEAK_REPLICAS = 12 * 0.9  # in the busiest ten minutes
_MAX_REPLICAS = 24


def policy_for(warm_up_seconds: int, capacity: float | None = REPLICA_REQUESTS_PER_SECOND, **scaling: Any) -> Policy:
    """Readyby's defaults, with nothing stated but the capacity, the warm-up and the cap."""
    spec = {
        "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "vllm"},
        "capacity": capacity and {"requestsPerSecond": capacity},
        "scaling": {"maxReplicas": _MAX_REPLICAS, "warmUpSeconds": warm_up_seconds, **scaling},
    }
    return Policy.build(parse_resource({"metadata": {"name": "benchmark"}, "spec": spec}), None)


def setup_for(load: Load, warm_up_seconds: int) -> Setup:
    return build_setup(policy_for(warm_up_seconds), load)


def scaled_trace(path: Path, seed: int = 0, peak_replicas: float = _PEAK_REPLICAS) -> Load:
    """Real counts are thinned, never multiplied. Coarse bins are only rates, so they may be scaled either way."""
    recording = read_traffic(path, ReadOptions())
    whole = Load.of(recording, MONDAY)
    minutes = needed_replicas(whole, setup_for(whole, 0), 12)
    factor = peak_replicas / max(sum(minutes[first : first + 10]) / 10 for first in range(len(minutes)))
    if recording.bin_seconds > TICK_SECONDS:
        requests = [count * factor for count in recording.requests]
    elif factor > 1:
        raise SystemExit(f"{path} is too quiet to fill {peak_replicas} replicas")
    else:
        draw = random.Random(seed).random
        requests = [sum(draw() < factor for _ in range(round(count))) for count in recording.requests]
    return Load.of(replace(recording, requests=requests), MONDAY, seed)
