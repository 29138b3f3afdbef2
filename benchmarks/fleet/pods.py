"""Stands in for kubelets and engines, since a thousand of the sandbox's would take both cores.

Pods are made by the real controllers and marked Ready here. One exporter gives Prometheus every pod's series,
with all of vLLM's buckets.
"""

import math
import random
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from readyby.api.names import OWNER_LABEL
from sandbox.api import Api, ApiError
from sandbox.network import LOOPBACK

CAPACITY_REQUESTS_PER_SECOND = 5
_SECONDS_IN_FLIGHT = 6
_INPUT_TOKENS, _OUTPUT_TOKENS = 1150, 240
# Each with the bound under which all requests fall.
_HISTOGRAMS = {
    "time_to_first_token_seconds": (
        "0.001 0.005 0.01 0.02 0.04 0.06 0.08 0.1 0.25 0.5 0.75 1.0 2.5 5.0 7.5 10.0 20.0 40.0 80.0 160.0 640.0 2560.0",
        0.25,
    ),
    "request_time_per_output_token_seconds": (
        "0.01 0.025 0.05 0.075 0.1 0.15 0.2 0.3 0.4 0.5 0.75 1.0 2.5 5.0 7.5 10.0 20.0 40.0 80.0",
        0.025,
    ),
    "e2e_request_latency_seconds": (
        "0.3 0.5 0.8 1.0 1.5 2.0 2.5 5.0 10.0 15.0 20.0 30.0 40.0 50.0 60.0 120.0 240.0 480.0 960.0 1920.0 7680.0",
        10,
    ),
}


def _template() -> str:
    series = {
        "vllm:num_requests_running{LABELS}": "running",
        "vllm:num_requests_waiting{LABELS}": "waiting",
        "vllm:kv_cache_usage_perc{LABELS}": "kv",
        "vllm:num_preemptions_total{LABELS}": "zero",
        "vllm:prompt_tokens_total{LABELS}": "prompts",
        "vllm:generation_tokens_total{LABELS}": "outputs",
        "vllm:request_queue_time_seconds_sum{LABELS}": "zero",
        "vllm:request_queue_time_seconds_count{LABELS}": "done",
        'vllm:admission_rejections_total{LABELS,reason="max_num_queued_reqs"}': "zero",
        'vllm:cache_config_info{LABELS,kv_cache_size_tokens="450000"}': "one",
        'http_requests_total{LABELS,handler="/v1/completions",method="POST",status="2xx"}': "done",
    }
    for reason in ("stop", "length", "abort", "error", "repetition"):
        series[f'vllm:request_success_total{{LABELS,finished_reason="{reason}"}}'] = (
            "done" if reason == "stop" else "zero"
        )
    for name, (bounds, usual) in _HISTOGRAMS.items():
        for bound in [*bounds.split(), "+Inf"]:
            series[f'vllm:{name}_bucket{{LABELS,le="{bound}"}}'] = "done" if float(bound) >= usual else "zero"
    return "".join(f"{name} %({value})s\n" for name, value in series.items()).replace("LABELS", "%(labels)s")


_TEMPLATE = _template()


@dataclass
class _Engine:
    namespace: str
    pod: str
    owner: str
    draw: random.Random
    done: int = 0
    waiting: int = 0
    running: int = 0
    at: float = field(default_factory=time.monotonic)

    def scrape(self, requests_per_second: float) -> str:
        seconds, self.at = time.monotonic() - self.at, time.monotonic()
        expected = requests_per_second * seconds
        offered = self.waiting + max(0, round(self.draw.gauss(expected, math.sqrt(expected))))
        served = min(offered, round(1.3 * CAPACITY_REQUESTS_PER_SECOND * seconds))
        self.waiting = offered - served if requests_per_second > CAPACITY_REQUESTS_PER_SECOND else 0
        self.done += served
        self.running = round(min(requests_per_second, CAPACITY_REQUESTS_PER_SECOND) * _SECONDS_IN_FLIGHT)
        return _TEMPLATE % {
            "labels": f'namespace="{self.namespace}",pod="{self.pod}",engine="0",model_name="m"',
            "running": self.running,
            "waiting": self.waiting,
            "kv": round(self.running / 300, 3),
            "done": self.done,
            "prompts": self.done * _INPUT_TOKENS,
            "outputs": self.done * _OUTPUT_TOKENS,
            "zero": 0,
            "one": 1,
        }


class StandInPods:
    def __init__(self, api: Api, port: int) -> None:
        self._api = api
        self._engines: dict[str, _Engine] = {}
        self.is_busy = False
        self.overloaded: set[str] = set()  # LLMDeployments whose arrivals are four times one replica's capacity
        stand_in = self

        class Exporter(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = "".join(each.scrape(stand_in._rate(each)) for each in list(stand_in._engines.values())).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, port), Exporter)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def start_pending(self) -> int:
        """Marks every new pod Ready, and returns how many there are in all."""
        for pod in self._api.list("Pod", labels=OWNER_LABEL, fields="status.phase=Pending"):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
            try:
                status = {"status": {"phase": "Running", "conditions": [ready]}}
                self._api.patch("Pod", name, namespace, status, subresource="status")
            except ApiError:
                continue
            self._engines[name] = _Engine(namespace, name, pod["metadata"]["labels"][OWNER_LABEL], random.Random(name))
        return len(self._engines)

    def _rate(self, engine: _Engine) -> float:
        if engine.owner in self.overloaded:
            return 4 * CAPACITY_REQUESTS_PER_SECOND
        # A wave that one replica carries with ease, in another phase for each pod.
        phase = sum(engine.pod.encode()) + time.monotonic() / 50
        return 1.5 + 0.5 * math.sin(phase) if self.is_busy else 0
