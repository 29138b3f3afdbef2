"""Reads and rewrites metadata.managedFields: who wrote which field of a child."""

import copy
from typing import Any

from readyby.api.names import FIELD_MANAGER

_Entry = dict[str, Any]

# `kubectl rollout`, `label` and `annotate` are missing on purpose: what they add is left alone.
_HAND_EDITORS = ("kubectl", "kubectl-edit", "kubectl-patch", "kubectl-set", "kubectl-replace")
_RESTARTED_AT = "f:kubectl.kubernetes.io/restartedAt"


def count_writers(entries: list[_Entry]) -> tuple[str, ...]:
    """Those besides us who own the replica count."""
    owners = {entry["manager"] for entry in entries if "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})}
    return tuple(sorted(owners - {FIELD_MANAGER}))


def is_hand_edited(entries: list[_Entry]) -> bool:
    return any(entry["manager"] in _HAND_EDITORS and _spec_fields(entry) for entry in entries)


def taken_over(entries: list[_Entry], api_version: str, *, from_everyone: bool) -> list[_Entry]:
    """Makes the spec fields that others wrote ours, so that our next apply removes those that it does not name."""
    ours, others = _ours(entries, api_version), []
    for entry in (entry for entry in entries if not _is_our_apply(entry)):
        fields = _spec_fields(entry)
        if fields and (from_everyone or entry["manager"] in _HAND_EDITORS):
            _merge(ours["fieldsV1"].setdefault("f:spec", {}), fields)
            kept = {name: value for name, value in entry["fieldsV1"].items() if name != "f:spec"}
            entry = entry | {"fieldsV1": kept}
        if entry.get("fieldsV1"):
            others.append(entry)
    return [ours, *others]


def ours_alone(entries: list[_Entry], api_version: str) -> list[_Entry]:
    """A restore tool owns every field of what it restored, and a shared field could never be removed again."""
    return [_ours(entries, api_version)]


def _is_our_apply(entry: _Entry) -> bool:
    return (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply")


def _ours(entries: list[_Entry], api_version: str) -> _Entry:
    blank = {
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:labels": {"f:app.kubernetes.io/managed-by": {}}}},
    }
    return copy.deepcopy(next(filter(_is_our_apply, entries), blank))


def _spec_fields(entry: _Entry) -> dict[str, Any]:
    """Without the count, whose removal would reset it to one, and the mark of a restart, whose removal is another."""
    fields: dict[str, Any] = copy.deepcopy(entry.get("fieldsV1", {}).get("f:spec", {}))
    fields.pop("f:replicas", None)
    fields.get("f:template", {}).get("f:metadata", {}).get("f:annotations", {}).pop(_RESTARTED_AT, None)
    return fields


def _merge(into: dict[str, Any], fields: dict[str, Any]) -> None:
    for name, inner in fields.items():
        _merge(into.setdefault(name, {}), inner)
