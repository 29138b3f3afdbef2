"""Whose object is this?"""

from enum import Enum, auto
from typing import Any

from readyby.api import names
from readyby.api.resource import Metadata

_WORKLOAD_KINDS = ("Deployment", "LeaderWorkerSet")


class Ownership(Enum):
    OURS = auto()
    ORPHAN = auto()  # made for an LLMDeployment of this name that is gone, as after a restore
    FOREIGN = auto()


def runs_engines(child: dict[str, Any]) -> bool:
    role = child["metadata"].get("labels", {}).get(names.ROLE_LABEL)
    return child["kind"] in _WORKLOAD_KINDS and role == names.SERVER_ROLE


def ownership(child: dict[str, Any], parent: Metadata) -> Ownership:
    metadata = child["metadata"]
    owners = metadata.get("ownerReferences") or ()
    if any(owner["uid"] == parent.uid for owner in owners):
        return Ownership.OURS
    # Only one LLMDeployment can have this name, so a namesake with another UID is gone.
    has_live_owner = any((owner["kind"], owner["name"]) != (names.KIND, parent.name) for owner in owners)
    labels = metadata.get("labels", {})
    mark = names.PLAN_ANNOTATION if runs_engines(child) else names.APPLIED_ANNOTATION
    is_marked = labels.get(names.OWNER_LABEL) == parent.name and mark in metadata.get("annotations", {})
    return Ownership.ORPHAN if is_marked and not has_live_owner else Ownership.FOREIGN
