"""How much KV cache a model leaves on a node's GPUs."""

from argparse import Namespace
from dataclasses import dataclass

from sandbox.container import Launch
from sandbox.engine.arguments import Release


@dataclass(frozen=True)
class Memory:
    """The defaults, for a model of unknown shape, are about those of an 8B model on an H100."""

    gpu_gib: float
    cache_tokens: int = 400_000
    gib_per_token: float = 2**-13
    model_limit: int = 32_768


def estimate_memory(arguments: Namespace, launch: Launch, release: Release, utilization: float) -> Memory:
    return Memory(int(launch.node_labels.get("nvidia.com/gpu.memory", 81_559)) / 1024)
