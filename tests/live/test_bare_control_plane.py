"""An API server alone, as in envtest: no controller writes a status, and pods say only that they are Ready."""

from tests.live.llm import override


def test_pods_with_only_labels_and_a_ready_condition_are_served_and_scaled(sandbox, namespace, llm, start_operator):
    for name in ("controller-manager", "scheduler"):
        sandbox.components[name].kill()
    start_operator(prometheus=False)
    llm.apply(scaling={"minReplicas": 2, "maxReplicas": 4})
    llm.wait(lambda: llm.requested == 2)
    labels = llm.get("Deployment")["spec"]["selector"]["matchLabels"]
    for name in ("first", "second"):
        pod = {"metadata": {"name": name, "labels": labels}, "spec": {"containers": [{"name": "vllm", "image": "x"}]}}
        sandbox.api.apply({"apiVersion": "v1", "kind": "Pod", **pod}, namespace)
        ready = '{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}'
        sandbox.kubectl("patch", "pod", name, "--namespace", namespace, "--subresource=status", "--patch", ready)
    llm.wait_ready(2)
    for count in (4, 1):
        llm.annotate(override(count))
        llm.wait(lambda: llm.requested, until=count.__eq__)
