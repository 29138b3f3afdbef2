"""Stands in for kube-proxy: each connection to a Service's cluster IP goes to one random Ready pod, and stays there."""

import asyncio
import logging
import random
import socket
from collections.abc import Callable, Iterable
from typing import cast

from sandbox.api import Object
from sandbox.kubelet.probes import port_number
from sandbox.network import unprivileged

log = logging.getLogger(__name__)


class _End(asyncio.Protocol):
    """One of the two sockets of a proxied connection."""

    transport: asyncio.Transport
    peer: "_End | None" = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        assert self.peer
        self.peer.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.peer:
            self.peer.transport.close()

    def pause_writing(self) -> None:
        assert self.peer
        self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        assert self.peer
        self.peer.transport.resume_reading()


class _ClientEnd(_End):
    def __init__(self, pick: Callable[[], tuple[str, int] | None]) -> None:
        self._pick = pick
        self._early: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connecting = asyncio.create_task(self._connect())

    def data_received(self, data: bytes) -> None:
        if self.peer:
            super().data_received(data)
        else:  # not paused in connection_made, which early releases of Python 3.11 would ignore
            self._early.append(data)
            self.transport.pause_reading()

    async def _connect(self) -> None:
        pod_end = _End()
        pod_end.peer = self
        try:
            if not (target := self._pick()):
                raise ConnectionRefusedError
            await asyncio.get_running_loop().create_connection(lambda: pod_end, *target)
        except OSError:
            self.transport.abort()
            return
        self.peer = pod_end
        pod_end.transport.write(b"".join(self._early))
        if self.transport.is_closing():
            pod_end.transport.close()
        self.transport.resume_reading()


class Services:
    """`ready_pods` gives each pod that may take new connections, with its address."""

    def __init__(self, ready_pods: Callable[[], Iterable[tuple[Object, str]]]) -> None:
        self._ready_pods = ready_pods
        self._services: dict[str, Object] = {}
        self._listeners: dict[str, dict[int, asyncio.Task[None]]] = {}

    def changed(self, service: Object) -> None:
        uid, spec = service["metadata"]["uid"], service["spec"]
        self._services[uid] = service
        is_proxied = spec.get("selector") and spec.get("clusterIP", "None") != "None"
        ports = {entry["port"] for entry in spec["ports"] if entry["protocol"] == "TCP"} if is_proxied else set()
        listeners = self._listeners.setdefault(uid, {})
        for port in listeners.keys() - ports:
            listeners.pop(port).cancel()
        for port in ports - listeners.keys():
            listeners[port] = asyncio.create_task(self._listen(uid, spec["clusterIP"], port))

    def deleted(self, service: Object) -> None:
        self._services.pop(service["metadata"]["uid"], None)
        for listener in self._listeners.pop(service["metadata"]["uid"], {}).values():
            listener.cancel()

    def addresses(self, namespace: str, name: str) -> list[str]:
        """What the Service's name resolves to: its cluster IP, or if it is headless, its Ready pods."""
        for service in self._services.values():
            if (service["metadata"]["namespace"], service["metadata"]["name"]) == (namespace, name):
                address = service["spec"].get("clusterIP", "None")
                return [address for _, address in self._selected(service)] if address == "None" else [address]
        return []

    def _selected(self, service: Object) -> list[tuple[Object, str]]:
        selector = service["spec"].get("selector")
        return [
            (pod, address)
            for pod, address in (self._ready_pods() if selector else ())
            if pod["metadata"]["namespace"] == service["metadata"]["namespace"]
            and selector.items() <= pod["metadata"].get("labels", {}).items()
        ]

    async def _listen(self, uid: str, address: str, port: int) -> None:
        try:
            listening = socket.create_server((address, unprivileged(port)))
        except OSError as error:
            log.error("cannot serve a Service: %s", error)
            return
        server = await asyncio.get_running_loop().create_server(
            lambda: _ClientEnd(lambda: self._pick(uid, port)), sock=listening, backlog=2048
        )
        try:
            await asyncio.Future()
        finally:
            server.close()

    def _pick(self, uid: str, port: int) -> tuple[str, int] | None:
        if not (service := self._services.get(uid)):
            return None
        spec = service["spec"]
        targets = [
            (address, number)
            for pod, address in self._selected(service)
            for entry in spec["ports"]
            if entry["port"] == port and (number := port_number(entry["targetPort"], pod["spec"]["containers"]))
        ]
        return random.choice(targets) if targets else None
