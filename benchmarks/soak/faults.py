"""The faults that the soak draws from, each in force for the length of a `with` block."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from benchmarks.soak.models import BUSY
from sandbox.cluster import Sandbox
from sandbox.faults import prometheus
from sandbox.faults.api_server import fail_watches, refuse
from sandbox.faults.proxy import Fault, disconnect, hang
from sandbox.faults.rig import Rig
from sandbox.processes import Process


def catalogue(sandbox: Sandbox, rig: Rig, draw: random.Random) -> dict[str, Callable[[], AbstractContextManager[None]]]:
    @contextmanager
    def api(fault: Fault) -> Iterator[None]:
        with rig.api.fault(fault):
            rig.api.close_open_streams()
            yield

    @contextmanager
    def spoilt(spoiler: Callable[[], prometheus.Spoiler]) -> Iterator[None]:
        with ExitStack() as spoilers:
            for name in BUSY:
                spoilers.enter_context(rig.prometheus.spoil(name, spoiler()))
            yield

    @contextmanager
    def once(act: Callable[[], None]) -> Iterator[None]:
        act()
        yield

    def restart(process: Process) -> None:
        process.kill()
        process.start()

    return {
        "API server restarted": partial(once, partial(restart, sandbox.components["apiserver"])),
        "API server unreachable": partial(api, disconnect),
        "API server hung": partial(api, hang),
        "API server throttling": partial(api, refuse(429)),
        "API server 401": partial(api, refuse(401)),
        "API server 403": partial(api, refuse(403)),
        "API server 403 for pods": partial(api, refuse(403, "/pods")),
        "API server 404 for the kind": partial(api, refuse(404, "readyby.dev")),
        "watches fail": partial(api, fail_watches(500)),
        "watches expire": partial(api, fail_watches(410)),
        "watches fall silent": partial(once, rig.api.silence_open_streams),
        "Prometheus down": partial(rig.prometheus.fault, disconnect),
        "Prometheus hung": partial(rig.prometheus.fault, hang),
        "Prometheus empty": partial(spoilt, prometheus.empty),
        "Prometheus stale": partial(spoilt, prometheus.stale),
        "Prometheus partial": partial(spoilt, prometheus.partial),
        "Prometheus NaN": partial(spoilt, prometheus.not_a_number),
        "counters reset": partial(spoilt, prometheus.reset_counters),
        "hub down": partial(rig.hub.fault, disconnect),
        "hub hung": partial(rig.hub.fault, hang),
        "clock stepped": partial(once, lambda: rig.set_clock(draw.uniform(-86_400, 86_400))),
    }
