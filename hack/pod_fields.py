"""The fields of a pod template and their types, from the official client, so that a typo is found with no cluster."""

import json
import re

from kubernetes.client import models

_SCALARS = {"str": "text", "datetime": "text", "int": "integer", "bool": "boolean", "object": "any"}
# The client types quantities as text, and YAML often gives them as numbers.
_QUANTITIES = ("limits", "requests", "overhead", "sizeLimit", "divisor")


def pod_fields() -> str:
    """Each type's fields. `[]T` is a list and `{}T` a map."""
    types: dict[str, dict[str, str]] = {}

    def describe(kind: str) -> str:
        if found := re.fullmatch(r"(List\[|Dict\[str, )(.*)\]", kind):
            return ("[]" if found[1] == "List[" else "{}") + describe(found[2])
        if kind not in _SCALARS and kind not in types:
            model, fields = getattr(models, kind), types.setdefault(kind, {})
            for attribute, name in model.attribute_map.items():
                described = describe(model.openapi_types[attribute])
                fields[name] = described.replace("text", "quantity") if name in _QUANTITIES else described
        return _SCALARS.get(kind, kind)

    describe("V1PodTemplateSpec")
    return "{\n" + ",\n".join(f' "{name}": {json.dumps(types[name])}' for name in sorted(types)) + "\n}\n"
