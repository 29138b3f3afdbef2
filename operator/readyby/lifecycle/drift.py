"""Whether a live object still says what was applied, so that only differences are written."""

from typing import Any

from readyby.api.quantities import amount

_HOLD_QUANTITIES = ("requests", "limits", "overhead", "sizeLimit", "divisor")
# The server drops most false and zero values. Of those that we render, it keeps these, and their absence differs.
_KEPT_WHEN_ZERO = ("automountServiceAccountToken", "allowPrivilegeEscalation", "runAsGroup")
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
        return bool(live == wanted or (amount(live) == amount(wanted) is not None))
    return bool(live == wanted or (live is None and not wanted and field not in _KEPT_WHEN_ZERO))


def _holds_list(live: list[Any], wanted: list[Any]) -> bool:
    if all(isinstance(item, dict) and "name" in item for item in wanted):
        return all(any(holds(candidate, item) for candidate in live) for item in wanted)
    return len(live) == len(wanted) and all(holds(*pair) for pair in zip(live, wanted, strict=True))
