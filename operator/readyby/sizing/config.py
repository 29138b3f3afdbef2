"""Typed access to a config.json, which is a user's file: a missing or absurd value becomes a sentence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_LARGEST_COUNT = 2**31
_LONGEST_QUOTE = 40


class NotUnderstoodError(Exception):
    """The model cannot be sized. The message completes "the config ..."."""


def quote(value: object) -> str:
    text = ascii(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


@dataclass(frozen=True)
class Config:
    """Where several keys are given, they are spellings of one thing, and the first that is set counts."""

    values: Mapping[str, Any]

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(self, *keys: str, default: int | None = None) -> int:
        """A positive whole number, which must be there unless it has a default."""
        if value := self.optional_count(*keys) or default:
            return value
        if self.has(keys[0]):
            raise self._wrong(keys[0], "a positive whole number")
        raise NotUnderstoodError(f"lacks {keys[0]}")

    def optional_count(self, *keys: str) -> int:
        """0 when absent."""
        for key in filter(self.has, keys):
            value = self.values[key]
            if type(value) not in (int, float) or not 0 <= value <= _LARGEST_COUNT or value != int(value):
                raise self._wrong(key, "a positive whole number")
            return int(value)
        return 0

    def number(self, key: str, default: float) -> float:
        value = self.values[key] if self.has(key) else default
        if type(value) not in (int, float) or not 0 < value <= _LARGEST_COUNT or math.isnan(value):
            raise self._wrong(key, "a positive number")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.values[key] if self.has(key) else default
        if value not in (True, False):
            raise self._wrong(key, "true or false")
        return bool(value)

    def text(self, *keys: str) -> str:
        """Empty when absent."""
        for key in filter(self.has, keys):
            if not isinstance(self.values[key], str):
                raise self._wrong(key, "text")
            return str(self.values[key])
        return ""

    def items(self, *keys: str, of: type = str) -> list[Any]:
        """Empty when absent."""
        for key in filter(self.has, keys):
            value = self.values[key]
            if not isinstance(value, list) or not all(isinstance(item, of) for item in value):
                kinds = {int: "whole numbers", dict: "objects"}.get(of, "names")
                raise NotUnderstoodError(f"gives {key} as something other than a list of {kinds}")
            return value
        return []

    def section(self, *keys: str) -> "Config":
        """Empty when absent."""
        for key in filter(self.has, keys):
            if not isinstance(self.values[key], Mapping):
                raise self._wrong(key, "an object")
            return Config(self.values[key])
        return Config({})

    def over(self, defaults: Mapping[str, Any]) -> "Config":
        return Config({**defaults, **self.values})

    def _wrong(self, key: str, expected: str) -> NotUnderstoodError:
        return NotUnderstoodError(f"gives {quote(key)[1:-1]} as {quote(self.values[key])}, where {expected} belongs")
