"""Merges a user's podTemplate into ours, as a strategic merge patch, and refuses what would break the replica."""

import copy
from typing import Any

from readyby.api import names
from readyby.api.quantities import amount
from readyby.manifests.template_check import DIRECTIVE, check_fields, refusal

_Object = dict[str, Any]

# Kubernetes' merge keys, for the lists in which our template has items or a patch must name them.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "topologySpreadConstraints": "topologyKey",
}
# An item of these has one source, so naming another replaces ours.
_ONE_SOURCE = ("env", "volumes")
_HAS_A_FIELD = {"image": "spec.engine.image", "args": "spec.engine.extraArgs"}


def merged(ours: _Object, patch: _Object | None, gpu_resource: str) -> _Object:
    """Raises SpecError."""
    if not patch:
        return ours
    check_fields(patch)
    template: _Object = _merge(copy.deepcopy(ours), patch, "")
    _keep_labels(ours, template)
    _keep_engine(ours, template, gpu_resource)
    _fit_requests_under_limits(template, patch)
    return template


def engine_container(template: _Object) -> _Object:
    containers = (template.get("spec") or {}).get("containers") or ()
    return next((each for each in containers if each.get("name") == names.CONTAINER_NAME), {})


def _merge(ours: Any, patch: Any, path: str) -> Any:
    if isinstance(patch, list):
        return _merge_list(ours or [], patch, path)
    if not isinstance(patch, dict):
        return patch
    result = dict(ours) if isinstance(ours, dict) and patch.get(DIRECTIVE) != "replace" else {}
    for key, value in patch.items():
        if value is None or (isinstance(value, dict) and value.get(DIRECTIVE) == "delete"):
            result.pop(key, None)
        elif key != DIRECTIVE:
            result[key] = _merge(result.get(key), value, f"{path}.{key}")
    return result


def _merge_list(ours: list[Any], patch: list[Any], path: str) -> list[Any]:
    field, replace = path.rpartition(".")[2], {DIRECTIVE: "replace"}
    if replace in patch:
        ours, patch = [], [item for item in patch if item != replace]
    if field in _MERGE_KEYS:
        return _merge_by_key(ours, patch, path, field)
    theirs = [_merge(None, item, f"{path}[{index}]") for index, item in enumerate(patch)]
    if field == "tolerations":
        return ours + [item for item in theirs if item not in ours]
    if field == "nodeSelectorTerms" and ours:
        # Terms are alternatives, so both bindings hold where one of ours and one of theirs do.
        return [_both(our, their) for our in ours for their in theirs] or ours
    return theirs


def _merge_by_key(ours: list[_Object], patch: list[_Object], path: str, field: str) -> list[_Object]:
    key = _MERGE_KEYS[field]
    items = {item[key]: item for item in ours}
    for index, item in enumerate(patch):
        if item.get(key) is None:
            raise refusal(f"{path}[{index}].{key}", "is required: items are merged by it")
        if item.get(DIRECTIVE) == "delete":
            items.pop(item[key], None)
            continue
        base = items.get(item[key], {})
        if field in _ONE_SOURCE and item.keys() - base.keys():
            base = {}
        items[item[key]] = _merge(base, item, f"{path}[{index}]")
    return list(items.values())


def _both(our: _Object, their: _Object) -> _Object:
    return {key: [*our.get(key, ()), *their.get(key, ())] for key in our | their}


def _keep_labels(ours: _Object, template: _Object) -> None:
    for part in ("labels", "annotations"):
        before, after = ours["metadata"].get(part, {}), template.get("metadata", {}).get(part, {})
        for key in before | after:
            if key.startswith(f"{names.GROUP}/") and before.get(key) != after.get(key):
                raise refusal(f".metadata.{part}", f"{key} is Readyby's, and finds the pods: leave it out")


def _keep_engine(ours: _Object, template: _Object, gpu_resource: str) -> None:
    before, after = engine_container(ours), engine_container(template)
    path = f".spec.containers[{names.CONTAINER_NAME}]"
    if not after:
        raise refusal(path, "cannot be removed")
    for container in (*template["spec"]["containers"], *template["spec"].get("initContainers", ())):
        if not container.get("image"):
            problem = f"{container['name'][:63]} has no image: give one, or to change vLLM's container, name it vllm"
            raise refusal(".spec.containers", problem)
    for key, field in _HAS_A_FIELD.items():
        if after.get(key) != before[key]:
            raise refusal(f"{path}.{key}", f"has a field: use {field}")
    if not any(before["ports"][0].items() <= port.items() for port in after.get("ports", ())):
        raise refusal(f"{path}.ports", f"must keep port {names.PORT}, named {names.PORT_NAME}: the Service uses it")
    planned = before["resources"]["limits"][gpu_resource]
    for part in ("requests", "limits"):
        # Removing it is allowed, for GPUs that come through a resource claim.
        if amount(after.get("resources", {}).get(part, {}).get(gpu_resource, planned)) != amount(planned):
            problem = f"the plan has {planned} of {gpu_resource}: to change that, pin spec.sizing.tensorParallelSize"
            raise refusal(f"{path}.resources.{part}", problem)


def _fit_requests_under_limits(template: _Object, patch: _Object) -> None:
    """A limit below a request of ours would be refused, for a figure that the user never wrote."""
    resources = engine_container(template).get("resources", {})
    stated = (engine_container(patch).get("resources") or {}).get("requests") or {}
    requests = resources.get("requests", {})
    for name, limit in resources.get("limits", {}).items():
        if name not in stated and (amount(requests.get(name)) or 0) > (amount(limit) or 0):
            requests[name] = limit
