"""Today's operator takes over what each earlier release left in a cluster."""

import copy

from tests.compatibility.releases import CASES
from tests.live.llm import Llm


def restorable(stored):
    kept = copy.deepcopy({key: value for key, value in stored.items() if key != "status"})
    kept["metadata"] = {
        key: value for key, value in kept["metadata"].items() if key in ("name", "labels", "annotations")
    }
    if kept["kind"] == "Service" and kept["spec"]["clusterIP"] != "None":
        del kept["spec"]["clusterIP"], kept["spec"]["clusterIPs"]
    return kept


def test_stored_objects_are_accepted_whole_and_no_pod_template_changes(sandbox, namespace, start_operator):
    # A gateway's template names its namespace, and LeaderWorkerSet is not installed; tests/compatibility has those.
    cases = [objects for objects in CASES.values() if len(objects) == 4 and objects[1]["kind"] == "Deployment"]
    assert cases
    for llm, *children in cases:
        for child in children:
            sandbox.api.create(restorable(child), namespace)
        sandbox.api.create(restorable(llm), namespace)
        status = {"status": llm["status"] | {"observedGeneration": -1}}
        written = sandbox.api.patch("llm", llm["metadata"]["name"], namespace, status, subresource="status")
        assert (written["spec"], written["status"]) == (llm["spec"], status["status"])

    start_operator("--default-image=vllm/vllm-openai:v9.0.0")
    for llm, deployment, *_ in cases:
        restored = Llm(sandbox, namespace, llm["metadata"]["name"])
        assert restored.wait(lambda restored=restored: restored.status["plan"]) == llm["status"]["plan"]
        assert restored.get("Deployment")["metadata"]["ownerReferences"]
        assert restored.get("Deployment")["spec"]["template"] == deployment["spec"]["template"]
