"""Waits for a condition, and says what was seen when it does not come."""

import time
from collections.abc import Callable
from pprint import pformat
from typing import Any, TypeVar

T = TypeVar("T")


class WaitTimeout(TimeoutError):
    """The condition did not hold in time."""


def wait_for(
    read: Callable[[], T],
    timeout: float = 60,
    *,
    until: Callable[[T], Any] = bool,
    what: str | None = None,
    interval: float = 0.1,
) -> T:
    """Call `read` until its value satisfies `until` (by default, until it is true), and return that value.

    A failed assertion, a missing key or object and a refused connection all mean "not yet", so that
    `lambda: api.get(...)["status"]["readyReplicas"]` needs no guards.
    """
    deadline = time.monotonic() + timeout
    while True:
        seen: object
        try:
            seen = value = read()
            if until(value):
                return value
        except (AssertionError, LookupError, OSError) as error:
            seen = error
        if time.monotonic() >= deadline:
            subject = what or getattr(read, "__qualname__", "a condition")
            raise WaitTimeout(f"waited {timeout:g} s for {subject}; last saw {pformat(seen, width=120)}")
        time.sleep(interval)
