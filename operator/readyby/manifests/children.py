"""The objects that serve one LLMDeployment."""

from typing import Any

from readyby.api import names
from readyby.api.errors import SpecError
from readyby.api.model import ModelSpec
from readyby.api.reasons import Reason
from readyby.api.record import PlanRecord, digest
from readyby.api.resource import LLMDeployment
from readyby.manifests.gateway import engine_keys
from readyby.manifests.labels import child_metadata, selector
from readyby.manifests.pod import pod_template

_NODE_AND_IMAGE_SECONDS = 900  # for a new node and the image pull, which come before the startup probe


def render(resource: LLMDeployment, record: PlanRecord) -> list[dict[str, Any]]:
    """The workload comes first. It has no replica count: that is written through /scale."""
    model = resource.spec.model
    assert model is not None, "a targetRef renders nothing"
    if record.plan.nodes_per_replica > 1:
        raise SpecError(
            Reason.INVALID_LAYOUT,
            "spec.gpu",
            f"one replica needs {record.plan.nodes_per_replica} nodes, and Readyby runs a replica on one node;"
            " choose a larger GPU or quantized weights",
        )
    workload = _deployment(resource, model, record)
    workload["metadata"]["annotations"][names.PLAN_ANNOTATION] = record.to_annotation()
    engine_keys(resource, workload)  # an overflow that cannot be guarded is refused before anything changes
    children = [workload, _service(resource)]
    for child in children:
        child["metadata"]["annotations"][names.APPLIED_ANNOTATION] = digest(child)
    return children


def revision_of(workload: dict[str, Any]) -> str | None:
    revision: str | None = (
        workload["spec"]["template"]["metadata"].get("annotations", {}).get(names.REVISION_ANNOTATION)
    )
    return revision


def endpoint(resource: LLMDeployment) -> str:
    return f"http://{resource.metadata.name}.{resource.metadata.namespace}.svc:{names.PORT}/v1"


def _deployment(resource: LLMDeployment, model: ModelSpec, record: PlanRecord) -> dict[str, Any]:
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": child_metadata(resource, resource.metadata.name),
        "spec": {
            "selector": {"matchLabels": selector(resource)},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "progressDeadlineSeconds": _NODE_AND_IMAGE_SECONDS + record.placement.startup_seconds,
            "revisionHistoryLimit": 2,
            "template": pod_template(resource, model, record),
        },
    }


def _service(resource: LLMDeployment) -> dict[str, Any]:
    port = {"name": names.PORT_NAME, "port": names.PORT, "targetPort": names.PORT_NAME, "protocol": "TCP"}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": child_metadata(resource, resource.metadata.name),
        "spec": {"selector": selector(resource), "ports": [port]},
    }
