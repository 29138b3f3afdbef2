"""The rendered gateway as one real HAProxy on loopback, with no cluster: for its tests and its benchmark."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from readyby.api import names
from readyby.manifests.gateway_config import CA_FOLDER, GatewayConfig
from sandbox.container import Launch
from sandbox.kubelet.names import serve_names
from sandbox.network import LOOPBACK, answers
from sandbox.programs import HAProxy
from sandbox.settings import Settings

SERVICE_NAME = "assistant.default.svc.cluster.local"
ENGINES_NAME = "assistant-engines.default.svc.cluster.local"
_START_SECONDS = 60


@dataclass
class LoneGateway:
    address: str
    container: HAProxy
    exited: asyncio.Task[int]
    replicas: list[str] = field(default_factory=list)  # the addresses that DNS gives; change it at will

    @property
    def url(self) -> str:
        return f"http://{self.address}:{names.PORT}"

    @property
    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.container.pid}/schedstat").read_text().split()[0]) / 1e9

    @property
    def monitor_url(self) -> str:
        return f"http://{self.address}:{names.GATEWAY_METRICS_PORT}"


@contextlib.asynccontextmanager
async def lone_gateway(
    config: GatewayConfig, address: str, env: Mapping[str, str] | None = None, authority: str = ""
) -> AsyncIterator[LoneGateway]:
    """`config` names SERVICE_NAME and ENGINES_NAME. `authority` is the overflow's ca.crt."""
    replicas: list[str] = []
    server = await serve_names(lambda _, name: replicas if name.endswith("-engines") else [address])
    mounts = {"/etc/gateway": {"haproxy.cfg": config.text()}, CA_FOLDER: {"ca.crt": authority}}
    command = ["haproxy", "-db", "-f", "/etc/gateway/haproxy.cfg"]
    name_server = f"{LOOPBACK}:{server.get_extra_info('sockname')[1]}"
    container = HAProxy(Launch("haproxy", command, env or {}, address, 0, {}, Settings(), mounts, name_server))
    gateway = LoneGateway(address, container, asyncio.create_task(container.run()), replicas)
    try:
        async with asyncio.timeout(_START_SECONDS):
            while not await asyncio.to_thread(answers, f"{gateway.monitor_url}/alive"):
                if gateway.exited.done():
                    raise RuntimeError("\n".join(["HAProxy did not start:", *container.log]))
                await asyncio.sleep(0.02)
        yield gateway
    finally:
        gateway.exited.cancel()
        await asyncio.gather(gateway.exited, return_exceptions=True)
        server.close()
