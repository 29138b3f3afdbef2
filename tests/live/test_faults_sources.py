"""Prometheus, the hub and other deployments go wrong, with traffic flowing."""

from contextlib import ExitStack

import pytest
from aiohttp import web

from sandbox.faults import prometheus
from sandbox.faults.proxy import disconnect, hang
from tests.live.faults import Busy, errors, outlasting_the_hold, rigged
from tests.live.llm import Llm, override, simulated

SPOILERS = {
    "empty": prometheus.empty,
    "stale": prometheus.stale,
    "partial": prometheus.partial,
    "nan": prometheus.not_a_number,
    "reset": prometheus.reset_counters,
}


@pytest.fixture
def rig(sandbox, installation, start_operator):
    with rigged(sandbox, installation, start_operator) as running:
        yield running


def test_no_wrong_answer_from_prometheus_lowers_a_count(sandbox, namespace, rig):
    with ExitStack() as stack:
        *spoilt, idle = everyone = [stack.enter_context(Busy(sandbox, namespace, n)) for n in (*SPOILERS, "idle")]
        for step in (Busy.start_traffic, Busy.wait_until_held, Busy.wait_until_measured):
            for llm in everyone:
                step(llm)

        with ExitStack() as faults:
            for name, spoiler in SPOILERS.items():
                faults.enter_context(rig.prometheus.spoil(name, spoiler()))
            faults.enter_context(rig.prometheus.spoil("idle", prometheus.malformed_buckets()))
            # The one whose traffic really stops shows that the others had the time to be lowered.
            idle.stop_traffic()
            idle.wait_decision("MinReplicas", 1, timeout=120)
            for llm in spoilt:
                llm.check()
            for llm in (spoilt[0], spoilt[3]):
                llm.wait_condition("MetricsAvailable", "False", "NotScraped")
            assert "stale: " in spoilt[1].wait_condition("MetricsAvailable", "False", "NotScraped")["message"]

        with outlasting_the_hold():
            with rig.prometheus.fault(hang):
                idle.annotate(override(2))
                idle.wait(lambda: idle.requested == 2)
                hung = idle.wait_condition("MetricsAvailable", "False", "PrometheusUnavailable")
                assert "did not answer within 10 s" in hung["message"]
            stack.enter_context(down := ExitStack())
            down.enter_context(rig.prometheus.fault(disconnect))
            idle.wait(lambda: "cannot be reached" in rig.operator.log)
        down.close()
        for llm in spoilt:
            llm.wait_until_measured()
        assert errors(rig, "prometheus") >= 2


def test_broken_deployments_and_a_broken_hub_delay_no_other(sandbox, namespace, rig):
    async def failing(_):
        return web.Response(status=503, headers={"Retry-After": "1"})

    api, (doomed, rationed) = sandbox.api, (sandbox.create_namespace(f"{namespace}-{n}") for n in "dr")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    api.create(quota | {"spec": {"hard": {"requests.nvidia.com/gpu": "0"}}}, rationed)
    theirs = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "taken"}, "spec": {"ports": [{"port": 80}]}}
    theirs = api.create(theirs, namespace)

    with Busy(sandbox, namespace) as good:
        Llm(sandbox, doomed).apply().wait_ready()
        good.wait_ready()
        with rig.hub.fault(failing):
            private = Llm(sandbox, namespace, "private").apply(model={"name": "acme/private"})
            assert "HTTP 503" in private.wait_condition("Sized", "Unknown", "HubUnavailable")["message"]
            refused = Llm(sandbox, rationed).apply()
            taken = Llm(sandbox, namespace, "taken").apply()
            crashing = Llm(sandbox, namespace, "crashing").apply(engine=simulated(fail="no such file"))
            crowded = Llm(sandbox, namespace, "crowded").apply(gpu={"type": "H200"})
            api.delete("Namespace", doomed)
            good.start_traffic()
            asked = rig.hub.requests
            slow = ExitStack()
            slow.enter_context(rig.hub.fault(hang))
        with slow:
            good.wait(lambda: rig.hub.requests > asked, what="a request for the hub to leave hanging")
            good.wait_until_held()
            assert "exceeded quota" in refused.wait_condition("Stalled", reason="PodsRefused")["message"]
            taken.wait_condition("Stalled", reason="NameTaken")
            assert api.get("Service", "taken", namespace) == theirs
            crashing.wait_condition("Stalled", reason="Crashing")
            crowded.wait_condition("ScalingLimited", reason="Unschedulable")
            good.check()

        api.delete("ResourceQuota", "gpus", rationed)
        api.delete("Service", "taken", namespace)
        crashing.patch(engine=None)
        node = sandbox.add_node("H200")
        try:
            for llm in (private, refused, taken, crashing, crowded):
                llm.wait_ready(timeout=120)
            good.wait(lambda: not api.list("llm", doomed) and not api.list("Deployment", doomed))
        finally:
            sandbox.remove_node(node)
            sandbox.delete_namespace(rationed)
