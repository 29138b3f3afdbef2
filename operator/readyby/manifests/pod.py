"""The template of a vLLM pod."""

import math
from typing import Any

from readyby.api import names
from readyby.api.model import ModelSpec
from readyby.api.plan import Placement
from readyby.api.record import PlanRecord, digest
from readyby.api.resource import LLMDeployment, Spec
from readyby.manifests.arguments import drains_itself, serve_arguments
from readyby.manifests.labels import labels

# Time for kube-proxy to stop sending connections. A draining vLLM keeps its port open and aborts new requests.
_WITHDRAW_SECONDS = 5
_EXIT_SECONDS = 15
_STARTUP_PROBE_SECONDS = 2  # every second between warm and Ready is a second of warm-up


def pod_template(resource: LLMDeployment, model: ModelSpec, record: PlanRecord) -> dict[str, Any]:
    annotations = {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(names.PORT),
        "prometheus.io/path": "/metrics",
    }
    template = {
        "metadata": {"labels": labels(resource), "annotations": annotations},
        "spec": _pod_spec(resource.spec, model, record),
    }
    annotations[names.REVISION_ANNOTATION] = digest(template)
    return template


def _pod_spec(spec: Spec, model: ModelSpec, record: PlanRecord) -> dict[str, Any]:
    placement, defaults = record.placement, record.pod_defaults
    pod = {
        "containers": [_container(spec, model, record)],
        "volumes": [volume for volume, _ in _volumes(model, placement)],
        **_node_binding(placement),
        "tolerations": [
            {"key": placement.resource_name, "operator": "Exists", "effect": "NoSchedule"},
            *defaults.tolerations,
        ],
        "terminationGracePeriodSeconds": _WITHDRAW_SECONDS + spec.engine.drain_seconds + _EXIT_SECONDS,
        "enableServiceLinks": False,  # a Service named vllm would set VLLM_PORT, which vLLM refuses
        "automountServiceAccountToken": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    }
    if defaults.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in defaults.image_pull_secrets]
    return pod


def _node_binding(placement: Placement) -> dict[str, Any]:
    binding: dict[str, Any] = {}
    if placement.node_selector:
        binding["nodeSelector"] = placement.node_selector
    if placement.node_selector_terms:
        required = {"nodeSelectorTerms": list(placement.node_selector_terms)}
        binding["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return binding


def _container(spec: Spec, model: ModelSpec, record: PlanRecord) -> dict[str, Any]:
    placement = record.placement
    gpus = {placement.resource_name: str(record.plan.gpus_per_replica // record.plan.nodes_per_replica)}
    wait_seconds = _WITHDRAW_SECONDS + (0 if drains_itself(record) else spec.engine.drain_seconds)
    return {
        "name": names.CONTAINER_NAME,
        "image": record.image,
        "command": ["vllm", "serve"],  # the image's entrypoint differs between releases
        "args": serve_arguments(spec, model, record),
        "env": _environment(spec, model),
        "ports": [{"name": names.PORT_NAME, "containerPort": names.PORT, "protocol": "TCP"}],
        "resources": {
            "requests": {"cpu": f"{placement.cpu_millicores}m", "memory": f"{placement.memory_mib}Mi", **gpus},
            "limits": gpus,
        },
        "volumeMounts": [mount for _, mount in _volumes(model, placement)],
        # vLLM refuses connections while it downloads, loads and compiles.
        "startupProbe": _probe(_STARTUP_PROBE_SECONDS, math.ceil(placement.startup_seconds / _STARTUP_PROBE_SECONDS)),
        "readinessProbe": _probe(5, 3),
        "livenessProbe": _probe(10, 6),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(wait_seconds)]}}},
        "terminationMessagePolicy": "FallbackToLogsOnError",  # so that status can quote vLLM
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _probe(period_seconds: int, failures: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": "/health", "port": names.PORT_NAME},
        "periodSeconds": period_seconds,
        "timeoutSeconds": period_seconds,
        "failureThreshold": failures,
    }


def _environment(spec: Spec, model: ModelSpec) -> list[dict[str, Any]]:
    ours: list[dict[str, Any]] = []
    if model.token_secret_ref:
        ours.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": model.token_secret_ref.to_wire()}})
    theirs = [variable.to_wire() for variable in spec.engine.env or ()]
    return list({variable["name"]: variable for variable in ours + theirs}.values())


def _volumes(model: ModelSpec, placement: Placement) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each volume with its mount."""
    volumes: list[tuple[dict[str, Any], dict[str, Any]]] = [
        (
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{placement.shared_memory_mib}Mi"}},
            {"name": "shm", "mountPath": "/dev/shm"},
        )
    ]
    if model.claim_name:
        volumes.append(
            (
                {"name": "models", "persistentVolumeClaim": {"claimName": model.claim_name, "readOnly": True}},
                {"name": "models", "mountPath": "/models", "readOnly": True},
            )
        )
    return volumes
