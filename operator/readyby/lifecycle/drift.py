"""Whether a live object still says what was applied, so that only differences are written."""

import re
from decimal import Decimal
from typing import Any

_QUANTITY = re.compile(r"([0-9]+(?:\.[0-9]+)?)(m|k|[MGTP]|[KMGTP]i)?")
_MULTIPLIERS = {None: Decimal(1), "m": Decimal("0.001"), "k": Decimal(1000)}
_MULTIPLIERS |= {prefix: Decimal(1000) ** power for power, prefix in enumerate("MGTP", 2)}
_MULTIPLIERS |= {f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTP", 1)}
_HOLD_QUANTITIES = ("requests", "limits", "sizeLimit")
# Applied whole, so that an added key is a change to our field.
_ATOMIC_MAPS = ("selector", "nodeSelector")


def holds(live: Any, wanted: Any, field: str = "") -> bool:
    """Defaults, and additions by others that server-side apply would keep, are no drift."""
    if isinstance(wanted, dict):
        live = live or {}
        if not isinstance(live, dict) or (field in _ATOMIC_MAPS and live.keys() != wanted.keys()):
            return False
        inner = field if field in _HOLD_QUANTITIES else None
        return all(holds(live.get(key), value, inner or key) for key, value in wanted.items())
    if isinstance(wanted, list):
        return _holds_list(live or [], wanted)
    if field in _HOLD_QUANTITIES:  # the server rewrites 4000m as 4
        return bool(_quantity(live) == _quantity(wanted))
    return bool(live == wanted or (live is None and wanted == ""))


def _holds_list(live: list[Any], wanted: list[Any]) -> bool:
    if all(isinstance(item, dict) and "name" in item for item in wanted):
        return all(any(holds(candidate, item) for candidate in live) for item in wanted)
    return len(live) == len(wanted) and all(holds(*pair) for pair in zip(live, wanted, strict=True))


def _quantity(value: Any) -> Any:
    parsed = _QUANTITY.fullmatch(str(value))
    return Decimal(parsed[1]) * _MULTIPLIERS[parsed[2]] if parsed else value
