"""What matters about one pod, read from its object."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from readyby.api import names
from readyby.api.finding import Finding
from readyby.api.reasons import Reason
from readyby.sizing.failures import MemoryFailure, diagnose

_ROUTINE_WAITS = (None, "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
_LONGEST_QUOTE = 400


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    role: str | None
    revision: str | None
    created_at: datetime
    gpus: int
    leaving: bool  # being deleted, or ended
    gated: bool  # held back from the scheduler, as by Kueue
    scheduled: bool
    ready_at: datetime | None  # None while it is not Ready
    has_started: bool  # its engine is past the startup probe, or has been restarted
    trouble: Finding | None
    memory_failure: MemoryFailure | None  # of its last run, also when it has recovered since

    @property
    def serving(self) -> bool:
        return self.ready_at is not None and not self.leaving

    @classmethod
    def from_object(cls, body: dict[str, Any]) -> "Pod":
        metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        containers = [*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ())]
        ready = conditions.get("Ready", {})
        is_ready = ready.get("status") == "True"
        ended = status.get("phase") in ("Succeeded", "Failed")
        deaths = [death for container in containers if (death := _death(container))]
        failures = (diagnose(death.get("message", ""), death.get("reason", "")) for death in deaths)
        memory_failure = next(filter(None, failures), None)
        created_at = metadata["creationTimestamp"]
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            role=metadata.get("labels", {}).get(names.ROLE_LABEL),
            revision=metadata.get("annotations", {}).get(names.REVISION_ANNOTATION),
            created_at=datetime.fromisoformat(created_at),
            gpus=0 if ended else sum(_gpus(container) for container in spec["containers"]),
            leaving=ended or "deletionTimestamp" in metadata,
            gated=bool(spec.get("schedulingGates")),
            scheduled=bool(spec.get("nodeName")),
            ready_at=datetime.fromisoformat(ready.get("lastTransitionTime") or created_at) if is_ready else None,
            has_started=any(container.get("restartCount") for container in containers) or _all_started(status),
            trouble=None if is_ready else _trouble(spec, conditions, containers, memory_failure),
            memory_failure=memory_failure,
        )


def _all_started(status: dict[str, Any]) -> bool:
    containers = status.get("containerStatuses") or ()
    return bool(containers) and all(container.get("started") for container in containers)


def _gpus(container: dict[str, Any]) -> int:
    limits = container.get("resources", {}).get("limits", {})
    return sum(int(count) for name, count in limits.items() if re.search("/(gpu|mig-)", name) and count.isdecimal())


def _death(container: dict[str, Any]) -> dict[str, Any] | None:
    death: dict[str, Any] | None = container.get("state", {}).get("terminated")
    death = death or container.get("lastState", {}).get("terminated")
    return death if death and (death.get("exitCode") or container.get("restartCount")) else None


def _trouble(
    spec: dict[str, Any],
    conditions: dict[str, Any],
    containers: list[dict[str, Any]],
    memory_failure: MemoryFailure | None,
) -> Finding | None:
    if spec.get("schedulingGates"):
        gates = ", ".join(gate["name"] for gate in spec["schedulingGates"])
        return Finding(Reason.WAITING_FOR_QUOTA, f"waiting for quota (scheduling gate {gates})", passing=True)
    scheduling = conditions.get("PodScheduled", {})
    if scheduling.get("status") == "False":
        words = scheduling.get("message", "").split(" preemption:")[0].split(" no new claims to deallocate")[0]
        return Finding(Reason.UNSCHEDULABLE, f"no node has room: {_shortened(words)}", passing=True)
    for container in containers:
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in _ROUTINE_WAITS:
            return Finding(Reason.CANNOT_START, _cannot_start(container, waiting))
        # It counts as crashing through each new try, until one gets past the startup probe.
        if (death := _death(container)) and not container.get("started") and not container.get("ready"):
            if memory_failure:
                return Finding(Reason.OUT_OF_MEMORY, memory_failure.message)
            return Finding(Reason.CRASHING, _crashed(container, death))
    return None


def _cannot_start(container: dict[str, Any], waiting: dict[str, Any]) -> str:
    if "Image" in waiting["reason"]:  # the kubelet alternates between two wordings of this
        return f"the image {container.get('image')} cannot be pulled; check spec.engine.image and the pull secrets"
    return f"container {container['name']} cannot start: {_shortened(waiting.get('message') or waiting['reason'])}"


def _crashed(container: dict[str, Any], death: dict[str, Any]) -> str:
    lines = [line.strip() for line in death.get("message", "").splitlines() if line.strip()]
    # vLLM's last line is often a wrapper that only points to "the root cause above".
    errors = [line for line in lines if re.search(r"(Error|Exception|error): ", line) and "root cause" not in line]
    last_words = f": {_shortened((errors or lines)[-1])}" if lines else "; see its log"
    return f"container {container['name']} exited with status {death.get('exitCode')}{last_words}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
