"""Plays a metric series to the sandbox's real HPA controller, one value to each decision, and records its counts.

The series waits for the controller, so a slow machine changes when it decides but not what it sees.
"""

import json
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from sandbox.api import Object
from sandbox.cluster import Sandbox
from sandbox.network import LOOPBACK

TARGET, MIN_REPLICAS, MAX_REPLICAS, FIRST_REPLICAS = 10, 1, 24, 2
_GROUP, _VERSION = "external.metrics.k8s.io", "v1beta1"
_LONGEST_TICK_SECONDS = 30
_HURRIED_PERIOD_SECONDS = 1


class Tick(NamedTuple):
    value: float
    floor: int = 0


class Variant(NamedTuple):
    name: str
    down_window_seconds: int | None  # None: no `behavior` block
    has_floor: bool = False  # a second metric with a target of one, as KEDA's cron trigger is


def record(
    sandbox: Sandbox, namespace: str, variants: Sequence[Variant], series: Sequence[Tick], *, hurried: bool = False
) -> dict[str, list[int]]:
    """Each variant's count after each tick. `hurried` renews the allowance to grow at every tick, however short."""
    player = _Player(sandbox, namespace, variants, series, _HURRIED_PERIOD_SECONDS * hurried)
    with _serving(sandbox, player) as port, _registered(sandbox, namespace, port):
        for variant in variants:
            sandbox.api.create(_deployment(variant.name), namespace)
            sandbox.api.create(_hpa(variant, hurried=hurried), namespace)
        sandbox.wait_for(
            lambda: player.counts,
            timeout=len(series) * _LONGEST_TICK_SECONDS,
            until=lambda counts: all(len(seen) > len(series) for seen in counts.values()),
            what="the HPAs to decide on the whole series",
        )
    return {name: seen[1 : len(series) + 1] for name, seen in player.counts.items()}


class _Player:
    def __init__(
        self,
        sandbox: Sandbox,
        namespace: str,
        variants: Sequence[Variant],
        series: Sequence[Tick],
        pause_seconds: float,
    ) -> None:
        self.counts: dict[str, list[int]] = {variant.name: [] for variant in variants}  # before each tick
        self._api, self._namespace, self._series = sandbox.api, namespace, series
        self._pause_seconds = pause_seconds
        self._floors: dict[str, int] = {}

    def answer(self, metric: str) -> float | None:
        """None while pods are still being made or removed: the HPA would count those that exist."""
        name, _, field = metric.partition(".")
        counts = self.counts[name]
        if field == "floor":  # asked second
            return self._floors.pop(name, None)
        scale = self._api.get("Deployment", name, self._namespace, subresource="scale")
        if scale["status"]["replicas"] != scale["spec"]["replicas"]:
            return None
        if counts and scale["spec"]["replicas"] > counts[-1]:
            time.sleep(self._pause_seconds)  # on a busy machine, a decision can follow a rise almost at once
        value, self._floors[name] = self._series[min(len(counts), len(self._series) - 1)]
        counts.append(scale["spec"]["replicas"])
        return value


@contextmanager
def _serving(sandbox: Sandbox, player: _Player) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path, version = self.path.partition("?")[0], f"{_GROUP}/{_VERSION}"
            metric = path.rpartition("/")[2]
            if path == f"/apis/{version}":
                body: Object = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": []}
            elif "/namespaces/" in path and (value := player.answer(metric)) is not None:
                item = {"metricName": metric, "timestamp": f"{datetime.now(UTC):%FT%TZ}", "value": f"{value:g}"}
                body = {"kind": "ExternalMetricValueList", "apiVersion": version, "items": [item]}
            else:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(encoded := json.dumps(body).encode())))
            self.end_headers()
            self.wfile.write(encoded)

        def log_message(self, *_: object) -> None:
            pass

    pair, tls = sandbox.authority.issue("external-metrics"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def _registered(sandbox: Sandbox, namespace: str, port: int) -> Iterator[None]:
    name, address = f"{_VERSION}.{_GROUP}", {"type": "ExternalName", "externalName": "localhost"}
    sandbox.api.create(_object("v1", "Service", "metrics", address), namespace)
    spec = {
        "group": _GROUP,
        "version": _VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": namespace, "name": "metrics", "port": port},
        "insecureSkipTLSVerify": True,  # the certificate names loopback, not the Service
    }
    sandbox.api.create(_object("apiregistration.k8s.io/v1", "APIService", name, spec))
    try:
        sandbox.wait_for(
            lambda: sandbox.api.get("APIService", name)["status"]["conditions"][0],
            until=lambda available: available["status"] == "True",
            what="the metrics API",
        )
        yield
    finally:
        # An API that no longer answers would hold up the deletion of every namespace.
        sandbox.api.delete("APIService", name)


def _object(api_version: str, kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _deployment(name: str) -> Object:
    """Its pods never become Ready, like replicas that are warming up."""
    pod = {"schedulingGates": [{"name": "readyby.dev/never"}], "containers": [{"name": "idle", "image": "idle"}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": FIRST_REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _object("apps/v1", "Deployment", name, spec)


def _hpa(variant: Variant, *, hurried: bool) -> Object:
    def metric(field: str, target: int) -> Object:
        name, average = f"{variant.name}.{field}", {"type": "AverageValue", "averageValue": str(target)}
        return {"type": "External", "external": {"metric": {"name": name}, "target": average}}

    spec: Object = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": variant.name},
        "minReplicas": MIN_REPLICAS,
        "maxReplicas": MAX_REPLICAS,
        "metrics": [metric("value", TARGET), *[metric("floor", 1)] * variant.has_floor],
    }
    if variant.down_window_seconds is not None:
        spec["behavior"] = {"scaleDown": {"stabilizationWindowSeconds": variant.down_window_seconds}}
        if hurried:
            # Kubernetes' default policies, whose period is 15 s.
            for way, limits in (("scaleUp", {"Percent": 100, "Pods": 4}), ("scaleDown", {"Percent": 100})):
                period = {"periodSeconds": _HURRIED_PERIOD_SECONDS}
                policies = [{"type": kind, "value": value} | period for kind, value in limits.items()]
                spec["behavior"].setdefault(way, {})["policies"] = policies
    return _object("autoscaling/v2", "HorizontalPodAutoscaler", variant.name, spec)
