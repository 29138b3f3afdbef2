"""Resources, records and pods for the tests that need no cluster."""

from datetime import UTC, datetime, timedelta

from readyby.api.model import ModelSpec
from readyby.api.parsing import parse_resource
from readyby.api.record import PodDefaults
from readyby.lifecycle.plans import new_record
from readyby.lifecycle.pods import Pod
from readyby.sizing.planner import size
from readyby.sources.models import ModelSource
from tests.live.llm import manifest

NOW = datetime(2027, 1, 4, 8, tzinfo=UTC)


def resource_of(annotations=None, **spec):
    document = manifest(annotations=annotations, **spec)
    document["metadata"] |= {"namespace": "team", "uid": "uid-1", "generation": 1}
    return parse_resource(document)


def record_of(resource, commit=None, image=None, defaults=None):
    facts = ModelSource(offline=True).fetch(ModelSpec(name=resource.spec.model.size_as or resource.spec.model.name))
    sizing = size(resource.spec, facts, default_images={"nvidia": image} if image else {})
    record = new_record(resource, sizing, facts, defaults or PodDefaults())
    return record.model_copy(update={"model_commit": commit})


def stamp(seconds):
    return f"{NOW + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def pod_of(
    name="pod", *, ready_at=None, revision="new", node="gpu-1", container=None, conditions=(), ended=None, **spec
):
    """Created at NOW; `ready_at` is in seconds after it. `ended` holds a failed pod's reason and message."""
    is_ready = ready_at is not None
    ready = [{"type": "Ready", "status": "True", "lastTransitionTime": stamp(ready_at)}] if is_ready else []
    status = {"name": "vllm", "image": "vllm:1", "started": is_ready, "ready": is_ready, "restartCount": 0}
    metadata = {
        "name": name,
        "uid": name,
        "creationTimestamp": stamp(0),
        "labels": {"readyby.dev/role": "server"},
        "annotations": {"readyby.dev/revision": revision},
    }
    containers = [{"name": "vllm", "resources": {"limits": {"nvidia.com/gpu": "2", "memory": "4"}}}]
    return Pod.from_object(
        {
            "metadata": metadata,
            "spec": {"nodeName": node, "containers": containers, **spec},
            "status": {
                "conditions": [*ready, *conditions],
                "containerStatuses": [status | (container or {})] if node else [],
                **({"phase": "Failed"} | ended if ended else {}),
            },
        }
    )


def died(message, reason="Error", **status):
    """The status of a container that waits to be restarted."""
    death = {"exitCode": 1, "reason": reason, "message": message}
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    return {"restartCount": 1, "state": waiting, "lastState": {"terminated": death}} | status
