"""Something to tell the user, in a condition or an event."""

from dataclasses import dataclass

from readyby.api.errors import SpecError, UnavailableError
from readyby.api.reasons import Reason


@dataclass(frozen=True, slots=True)
class Finding:
    reason: Reason
    message: str
    passing: bool = False  # it may well clear with nobody's help

    @classmethod
    def of(cls, error: SpecError | UnavailableError) -> "Finding":
        return cls(error.reason, str(error), passing=isinstance(error, UnavailableError))
