"""The annotation with which a person sets the count until a given time."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from readyby.api.base import MAX_REPLICAS
from readyby.api.errors import SpecError
from readyby.api.names import OVERRIDE_ANNOTATION
from readyby.api.reasons import Reason

_LONGEST_QUOTE = 80


class Override(NamedTuple):
    replicas: int
    until: datetime


def parse_override(text: str) -> Override:
    """Raises SpecError."""
    pairs = [part.partition("=") for part in text.split(",")]
    values = {key.strip(): value.strip() for key, _, value in pairs}
    if len(pairs) != 2 or set(values) != {"replicas", "until"}:
        raise _mistake(text, "needs replicas and until, once each")
    if not re.fullmatch(r"[0-9]{1,4}", values["replicas"]) or int(values["replicas"]) > MAX_REPLICAS:
        raise _mistake(text, f"needs a whole number of replicas from 0 to {MAX_REPLICAS}")
    try:
        until = datetime.fromisoformat(values["until"])
        if until.tzinfo is not None:
            return Override(int(values["replicas"]), until.astimezone(UTC))
    except (ValueError, OverflowError):
        pass
    raise _mistake(text, "needs an until with date, time and Z or an offset")


def _mistake(text: str, problem: str) -> SpecError:
    return SpecError(
        Reason.INVALID_OVERRIDE,
        f"metadata.annotations[{OVERRIDE_ANNOTATION}]",
        f'{text[:_LONGEST_QUOTE]!r} {problem}: write it like "replicas=10,until=2027-01-04T06:00:00Z"',
    )
