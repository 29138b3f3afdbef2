"""What the fault tests share: an operator on the rig, and deployments whose count only their traffic holds up."""

import time
from contextlib import ExitStack, contextmanager

from sandbox.faults.rig import Rig
from tests.live.llm import Llm, operator_metric, simulated
from tests.live.load import traffic

HELD = 3
RATE = 4  # justifies HELD replicas with room for chance, where the share of one of them does not
BUSY = {
    "capacity": {"requestsPerSecond": 4},
    "scaling": {"maxReplicas": HELD, "warmUpSeconds": 2, "safetyFactor": 4},
    "slo": {"timeToFirstTokenMilliseconds": 60_000, "timePerOutputTokenMilliseconds": 10_000},
    "engine": simulated(speed=8),
}
_HOLD_SECONDS = 10  # at that warm-up, a count that nothing justifies is given up after this


@contextmanager
def rigged(sandbox, installation, start_operator, *args, elect=False):
    """The chart's operator, as `rig.operator`."""
    with Rig(sandbox, sandbox.service_account_kubeconfig(installation.namespace, installation.name)) as rig:
        options = {"kubeconfig": rig.kubeconfig, "env": rig.env, "prometheus": False, "online": True, "elect": elect}
        rig.operator = start_operator(*rig.arguments, *args, **options)
        try:
            yield rig
        finally:
            print(rig.operator.log)  # pytest shows it on a failure
            rig.operator.kill()


def errors(rig, source):
    return operator_metric(rig.operator, "readyby_errors_total", source=source)


@contextmanager
def outlasting_the_hold():
    """For showing that a count is not lowered: the block lasts until it would have been."""
    until = time.monotonic() + _HOLD_SECONDS + 5
    yield
    time.sleep(max(0, until - time.monotonic()))


class Busy(Llm):
    """Leaving its block checks it once more."""

    def __enter__(self):
        self._sending, self._pods, self.traffic = ExitStack(), set(), None
        return self.apply(**BUSY)

    def __exit__(self, failure, *_):
        with self._sending:
            if failure is None and self._pods:
                self.check()

    def start_traffic(self):
        self.wait_ready(timeout=120)
        self.traffic = self._sending.enter_context(traffic(self.url, RATE, 100, 20))
        self.wait(lambda: any(result.ok for result in self.traffic.results), what="the Service to find its pod")
        self._checked = len(self.traffic.results)
        return self

    def wait_until_held(self):
        self._pods = self.wait(self.serving, 120, until=lambda pods: len(pods) >= HELD)
        return self

    def wait_until_measured(self):
        self.wait_decision("MaxReplicas", HELD, timeout=90)
        self.wait_condition("MetricsAvailable", reason="Scraped")
        return self

    def check(self):
        """No count was lowered, no pod lost, and every request since the last check was answered."""
        story = (self.name, [event["message"] for event in self.events()])
        assert self.requested >= HELD and self.serving() >= self._pods, story
        results = self.wait(lambda: self.traffic.results[self._checked :], what="more answers")
        self._checked += len(results)
        assert [result for result in results if not result.ok] == []

    def stop_traffic(self):
        self.check()
        self._pods = set()
        self._sending.close()
