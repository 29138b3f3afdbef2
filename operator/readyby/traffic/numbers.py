"""Reads numbers as spreadsheets of any country write them, and refuses those that could be read two ways."""

import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from readyby.traffic.table import BadValueError

_EMPTY = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"))
_SPACES = str.maketrans("", "", " \t\u00a0\u202f\u2009'\u2019")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")


def looks_like_number(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(str(value).translate(_SPACES)))


def is_empty(value: Any) -> bool:
    return value is None or str(value).strip().lower() in _EMPTY


def decimal_mark(*columns: Sequence[Any]) -> str | None:
    """The mark that a file's first numbers prove; `1,234` proves nothing, and `1,5` or `1.234.567` does."""
    proven = {"." for column in columns if len(column) > 2 and all(str(value).endswith(".000") for value in column)}
    for value in chain(*columns):
        text = value.translate(_SPACES) if isinstance(value, str) and looks_like_number(value) else ""
        if marks := [character for character in text if character in ".,"]:
            if len(set(marks)) == 2 or not _GROUPED[marks[-1]].fullmatch(text):
                proven.add(marks[-1])
            elif len(marks) > 1:
                proven.add("," if marks[0] == "." else ".")
    return "." if "." in proven else "," if proven else None


class Numbers:
    def __init__(self, mark: str | None) -> None:
        self._mark = mark

    def read(self, values: Sequence[Any], *, whole: bool = False) -> list[Any]:
        """Floats, or ints if `whole`, with None for an empty cell."""
        try:
            if whole and isinstance(values[0], str):
                return list(map(int, values))
            if whole and set(map(type, values)) == {int}:
                return list(values)
            if not whole and self._mark != "," and math.isfinite(sum(numbers := list(map(float, values)))):
                return numbers
        except (ValueError, TypeError, OverflowError):
            pass
        return [self._one(value, whole) for value in values]

    def _one(self, value: Any, whole: bool) -> float | None:
        if isinstance(value, str) and value.isdecimal() and len(value) < 20:
            return int(value)
        if is_empty(value):
            return None
        try:
            number = float(self._with_point(value, whole) if isinstance(value, str) else str(value))
        except BadValueError:
            raise
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise BadValueError(f"{str(value)[:40]!r} is not a number")
        if whole and not number.is_integer():
            raise BadValueError(f"{value!r} is not a whole number; if the rows are not single requests, name the rate")
        return int(number) if whole else number

    def _with_point(self, value: str, whole: bool) -> str:
        text, mark = value.translate(_SPACES), self._mark
        if mark is None:
            if whole and _GROUPED["."].fullmatch(text):
                mark = ","
            elif not whole and _GROUPED[","].fullmatch(text):
                raise BadValueError(f"the comma in {value!r} may mark decimals or thousands: save it with no comma")
            else:
                mark = decimal_mark([text]) or "."
        group = "," if mark == "." else "."
        before, found, after = text.partition(mark)
        if group in before and not _GROUPED[group].fullmatch(before):
            raise BadValueError(f"{value!r} does not use {mark!r} for decimals, as the numbers before it do")
        return before.replace(group, "") + ("." if found else "") + after
