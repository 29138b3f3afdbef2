"""Reads an option that gives a time."""

from datetime import UTC, datetime, tzinfo

from readyby.api.errors import InputError

_FIRST_YEAR, _LAST_YEAR = 1971, 2999


def moment_of(option: str, text: str, zone: tzinfo = UTC) -> datetime:
    """In UTC. `zone` is that of a time with no offset."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{option}: {text!r} is not a time such as 2027-01-04T08:00:00Z") from None
    if not _FIRST_YEAR <= moment.year <= _LAST_YEAR:
        raise InputError(f"{option}: {text!r} is not between {_FIRST_YEAR} and {_LAST_YEAR}")
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
