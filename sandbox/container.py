"""What the kubelet asks of whatever runs a container."""

import asyncio
import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sandbox.settings import Settings


@dataclass(frozen=True)
class Launch:
    """A container's spec, with every reference resolved."""

    image: str
    command: Sequence[str]
    env: Mapping[str, str]
    address: str
    gpus: int
    node_labels: Mapping[str, str]
    settings: Settings
    mounts: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by path: each file's name and text
    name_server: str = ""  # address:port


class Container(ABC):
    """One run of a container, from its start to its exit."""

    # False for a stand-in that opens no port: its probes pass without being sent.
    is_probed = True

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.log: list[str] = []
        self.terminated = asyncio.Event()

    @abstractmethod
    async def run(self) -> int:
        """Return the exit status. `terminated` is set for SIGTERM, and cancellation is SIGKILL."""

    async def until_unneeded(self) -> None:
        """Returns once no request depends on it."""
        return

    async def sleep(self, seconds: float) -> None:
        """Wait that long, or until SIGTERM."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.terminated.wait(), None if seconds == math.inf else seconds)


class Placeholder(Container):
    """Any program but vLLM: it does nothing, and is Ready."""

    is_probed = False

    async def run(self) -> int:
        await self.sleep(self.launch.settings.run_seconds)
        return 0
