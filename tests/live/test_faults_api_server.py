"""The API server goes wrong in one way after another, under one operator process and with traffic flowing."""

import time

import pytest

from sandbox.faults.api_server import fail_watches, refuse
from tests.live.faults import Busy, errors, outlasting_the_hold, rigged
from tests.live.llm import Llm, operator_metric, override


@pytest.fixture
def rig(sandbox, installation, start_operator):
    with rigged(sandbox, installation, start_operator) as running:
        yield running


def wait_for_errors(sandbox, rig, count):
    before = errors(rig, "kubernetes")
    sandbox.wait_for(lambda: errors(rig, "kubernetes") >= before + count, interval=0.3)


def test_the_operator_outlasts_each_failure_of_the_api_server(sandbox, installation, namespace, rig):
    edited = Llm(sandbox, namespace, "edited").apply(override(1))
    deleted = Llm(sandbox, namespace, "deleted").apply(gpu={"type": "no-such-gpu"})
    with Busy(sandbox, namespace) as busy:
        edited.wait_ready()
        deleted.wait_condition("Stalled")
        busy.wait_ready().wait_condition("MetricsAvailable")

        # Every watch falls silent. The operator adds two pods that it cannot see, which take two thirds of the traffic.
        with rig.api.fault(refuse(403, "/pods")):
            rig.api.silence_open_streams()
            sandbox.api.delete("llm", "deleted", namespace)
            edited.annotate(override(2))
            busy.start_traffic().wait_until_held()
            with outlasting_the_hold():
                busy.wait_condition("MetricsAvailable", "False", "ApiUnavailable")
            # The watches cannot go on from where they were, so the deletion is never shown.
            with rig.api.fault(fail_watches(410)):
                edited.wait(lambda: edited.requested == 2)
                edited.wait(lambda: not operator_metric(rig.operator, "readyby_condition", llmdeployment="deleted"))
            busy.check()
        busy.wait_until_measured()

        for replicas, fault in enumerate([refuse(403), refuse(401), refuse(404, "readyby.dev"), fail_watches(500)]):
            with rig.api.fault(fault):
                rig.api.close_open_streams()
                edited.annotate(override(replicas + 3))
                began, asked = time.monotonic(), rig.api.requests
                wait_for_errors(sandbox, rig, 3)
                time.sleep(2)  # long enough to tell retries from a busy loop
                assert (rig.api.requests - asked) / (time.monotonic() - began) < 25
            edited.wait(lambda wanted=replicas + 3: edited.requested == wanted)
            busy.check()

        with rig.api.fault(refuse(429, "/scale")):
            edited.annotate(override(2))
            assert "Too many requests" in edited.wait_condition("ScalingLimited", reason="ApiUnavailable")["message"]
        edited.wait(lambda: edited.requested == 2)

        sandbox.components["apiserver"].kill()
        sandbox.components["apiserver"].start()
        edited.annotate(override(1))
        edited.wait(lambda: edited.requested == 1)
        busy.wait_until_measured()
        installation.new_refusals()  # an API server refuses everyone until it has read the roles
    assert rig.operator.running


def test_it_serves_the_namespaces_that_are_left_and_waits_for_a_deleted_crd(
    sandbox, installation, namespace, start_operator
):
    api, kind = sandbox.api, "CustomResourceDefinition"
    with (
        rigged(sandbox, installation, start_operator, "--namespace=gone", f"--namespace={namespace}") as rig,
        rig.api.fault(refuse(403, "/namespaces/gone/")),  # its Role went with it
    ):
        rig.operator.kill()
        rig.operator.start()
        llm = Llm(sandbox, namespace).apply(override(2)).wait_ready(2)
        llm.annotate(override(1))
        llm.wait(lambda: llm.requested == 1)

        crd = api.get(kind, "llmdeployments.readyby.dev")
        metadata = {key: crd["metadata"][key] for key in ("name", "labels", "annotations")}
        api.delete(kind, metadata["name"])
        try:
            sandbox.wait_for(lambda: "the CRD is not installed" in rig.operator.log)
        finally:
            sandbox.wait_for(lambda: not api.exists(kind, metadata["name"]))
            crd = {"apiVersion": crd["apiVersion"], "kind": kind, "metadata": metadata, "spec": crd["spec"]}
            api.apply(crd, manager="helm")
            sandbox.wait_for(lambda: api.list("llm") == [])
            sandbox.components["controller-manager"].kill()  # so that its garbage collector finds the kind at once
            sandbox.components["controller-manager"].start()
        Llm(sandbox, namespace, "second").apply().wait_ready(timeout=120)
        assert rig.operator.stop() == 0  # kopf, started anew, has not kept SIGTERM for itself
