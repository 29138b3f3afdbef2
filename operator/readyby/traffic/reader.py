"""Reads a request log or a rate trace into a Recording, in one pass and in little memory.

Whatever could be read two ways is refused with its line and the option that settles it, or is named in a warning.
"""

import contextlib
import dataclasses
import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain, compress, pairwise
from pathlib import Path
from typing import IO, Any

from readyby.api.errors import InputError
from readyby.traffic import columns
from readyby.traffic.binning import RateBins, RequestBins, Rows
from readyby.traffic.lines import open_file
from readyby.traffic.numbers import Numbers, decimal_mark, looks_like_number
from readyby.traffic.recording import Recording
from readyby.traffic.table import BadValueError, Chunk, Table, read_table
from readyby.traffic.times import NumericTimes, WrittenTimes, day_comes_first, has_day_and_month

_DEFERRABLE_WORDS = ("deferrable", "deferred", "batch", "offline", "background", "async", "bulk", "flex")
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")
# These published traces count from zero in a column called timestamp, and are told apart by their input column.
_USUAL_TIME_UNIT = {"request_tokens": "s", "input_length": "ms"}  # BurstGPT, Mooncake
_RATE_LIKE = re.compile(r"(^|_)(rate|rpm|value|per_(s|sec|second|min|minute|hour))(_|$)")
_LARGEST_VALUE = 10**9
_MOST_LABELS = 20
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # from a role in columns.ROLES to a column's name
    where: Mapping[str, str] = field(default_factory=dict)  # keeps the rows whose column has this value
    deferrable: tuple[str, ...] = ()  # values of the class column; empty: the usual words
    time_zone: tzinfo | None = None  # of times that name none
    time_unit: str | None = None  # of numeric times: a key of columns.SECONDS_IN
    day_first: bool | None = None
    skip_bad_rows: bool = False


def read_traffic(
    path: Path, options: ReadOptions | None = None, progress: Callable[[int, int], None] | None = None
) -> Recording:
    """Raises InputError. `path` may be `-`. `progress` is told the bytes read and the bytes in all."""
    try:
        with open_file(path) as file, _without_cycle_collection():
            return _read(file, options or ReadOptions(), progress)
    except InputError as error:
        raise InputError(f"{'standard input' if str(path) == '-' else path}: {error}") from None


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Rows make no cycles, but so many short-lived lists would start the collector over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(file: IO[bytes], options: ReadOptions, progress: Callable[[int, int], None] | None) -> Recording:
    size = file.seek(0, os.SEEK_END)
    parser = _Parser(file, options)
    bins = RateBins(parser.absolute, counts=parser.is_counts) if parser.is_trace else RequestBins(parser.absolute)
    found = False
    for rows in parser.rows(read_table(file, parser.is_header)):
        bins.add(rows)
        found = True
        if progress:
            progress(file.tell(), size)
    if not found:
        raise InputError("no row matches --where" if options.where else "has no row that can be read")
    recording = bins.finish()
    return dataclasses.replace(recording, warnings=(*parser.warnings(), *recording.warnings))


class _Parser:
    """Learns a file's layout from its first rows, then turns its chunks into Rows."""

    def __init__(self, file: IO[bytes], options: ReadOptions) -> None:
        self._options = options
        table = read_table(file, self.is_header)
        self._header = table.header
        self._roles = columns.find_roles(table.header, options.columns)
        self._filters = {columns.position(table.header, name, "--where"): v for name, v in options.where.items()}
        self.is_counts = "count" in self._roles
        self.is_trace = self.is_counts or "rate" in self._roles
        self._labels: dict[str, set[str]] = {"class": set(), "model": set()}
        self._skipped, self._first_skipped = 0, ""
        self._deferrable = self._deferrable_values()

        sample = self._sample(table)
        self._numbers = Numbers(decimal_mark(*(sample.get(role, ()) for role in columns.ROLES[:-1])))
        self._times = self._time_reader(file, sample["time"])
        self.absolute = self._times.absolute

    def is_header(self, cells: list[str]) -> bool:
        return columns.is_header(cells, self._options.columns)

    def _name(self, role: str) -> str:
        return self._header[self._roles[role]]

    def _sample(self, table: Table) -> dict[str, list[Any]]:
        sample: dict[str, list[Any]] = {role: [] for role in self._roles}
        problem = "has no rows below its header"
        for line, row in chain.from_iterable(map(table.numbered, table.chunks())):
            try:
                if not table.is_filler(row):
                    for role, values in self._cells(table, [row], filtered=False).items():
                        sample[role] += values
            except BadValueError as error:
                problem = f"line {line:,}: {error}"
            if len(sample["time"]) >= _SAMPLE_ROWS:
                break
        if not sample["time"]:
            raise InputError(problem)
        return sample

    def _time_reader(self, file: IO[bytes], sample: list[Any]) -> NumericTimes | WrittenTimes:
        options, numeric = self._options, [value for value in sample if looks_like_number(value)]
        if len(numeric) * 2 <= len(sample):
            day_first = options.day_first
            if day_first is None and has_day_and_month(sample):
                day_first = day_comes_first(self._all_times(read_table(file, self.is_header)))
            return WrittenTimes(options.time_zone, day_first, each_time_once=self.is_trace)
        try:
            values = self._numbers.read(numeric)
        except BadValueError as error:
            raise InputError(f"{self._name('time')}: {error}") from None
        usual = _USUAL_TIME_UNIT.get(columns.plain(self._name("input"))) if "input" in self._roles else None
        usual = usual if columns.plain(self._name("time")) == "timestamp" else None
        return NumericTimes(self._name("time"), values, self._numbers, options.time_unit, usual)

    def _all_times(self, table: Table) -> Iterator[Any]:
        for chunk in table.chunks():
            with contextlib.suppress(BadValueError):
                rows = [row for row in chunk.rows if row]
                yield from self._cells(table, rows, filtered=False)["time"] if rows else ()

    def _deferrable_values(self) -> frozenset[str]:
        if self._options.deferrable and "class" not in self._roles:
            raise InputError("--deferrable needs a column that says which work is which: give --column class=NAME")
        name = columns.plain(self._name("class")).removeprefix("is_") if "class" in self._roles else ""
        usual = (*_DEFERRABLE_WORDS, *(_NO if name == "interactive" else _YES if name in _DEFERRABLE_WORDS else ()))
        return frozenset(value.strip().lower() for value in self._options.deferrable or usual)

    def rows(self, table: Table) -> Iterator[Rows]:
        held: str | None = None  # a bad row is forgiven if it proves to be the last: the log was still being written
        checked = False
        for chunk in table.chunks():
            for rows in self._parse_chunk(table, chunk):
                if held and not self._options.skip_bad_rows:
                    raise InputError(f"{held}; mend the row, or pass --skip-bad-rows")
                if isinstance(rows, str):
                    held, self._skipped, self._first_skipped = rows, self._skipped + 1, self._first_skipped or rows
                elif rows.times:
                    checked = checked or self._check_kind(rows)
                    yield rows
        if held and not checked:
            raise InputError(self._first_skipped)

    def _parse_chunk(self, table: Table, chunk: Chunk) -> Iterator[Rows | str]:
        """Halves a chunk that fails until the rows at fault are alone, and yields what is wrong with those."""
        parts = [chunk.rows]
        position, lines = 0, None
        while parts:
            part = parts.pop()
            try:
                yield self._parse(self._cells(table, part))
            except BadValueError as error:
                if len(part) > 1:
                    parts += [part[len(part) // 2 :], part[: len(part) // 2]]
                    continue
                if not table.is_filler(part[0]):
                    lines = lines or [line for line, _ in table.numbered(chunk)]
                    yield f"line {lines[position]:,}: {error}"
            position += len(part)

    def _cells(self, table: Table, rows: Sequence[Any], *, filtered: bool = True) -> dict[str, Sequence[Any]]:
        found = table.columns(rows, [*self._roles.values(), *self._filters])
        cells = dict(zip(self._roles, found, strict=False))
        if filtered and self._filters:
            tests = zip(found[len(self._roles) :], self._filters.values(), strict=True)
            masks = [[str(value).strip().lower() == wanted.lower() for value in values] for values, wanted in tests]
            keep = list(map(all, zip(*masks, strict=True)))
            cells = {role: list(compress(values, keep)) for role, values in cells.items()}
        if "date" in cells:
            pairs = zip(cells["date"], cells["time"], strict=True)
            cells["time"] = [f"{day} {time}" if ":" in str(time)[:3] else time for day, time in pairs]
        return cells

    def _parse(self, cells: Mapping[str, Sequence[Any]]) -> Rows:
        if not cells["time"]:
            return Rows(())
        values: dict[str, Any] = {}
        # The time comes last, since reading it follows the order of the rows.
        for role in [role for role in ("rate", "count", "input", "output", "time") if role in cells]:
            try:
                values[role] = self._times.read(cells[role]) if role == "time" else self._amounts(cells[role])
            except BadValueError as error:
                raise BadValueError(f"{self._name(role)}: {error}") from None
        labels = {role: list(map(str, cells[role])) for role in self._labels if role in cells}
        distinct = {role: set(found) for role, found in labels.items()}
        for role, found in distinct.items():
            if len(self._labels[role]) <= _MOST_LABELS:
                self._labels[role].update(found)
        can_wait = {label: label.strip().lower() in self._deferrable for label in distinct.get("class", ())}
        return Rows(
            values["time"],
            values.get("rate") or values.get("count"),
            values.get("input"),
            values.get("output"),
            list(map(can_wait.__getitem__, labels["class"])) if can_wait else None,
        )

    def _amounts(self, cells: Sequence[Any]) -> list[Any]:
        numbers = self._numbers.read(cells, whole=not self.is_trace)
        try:
            least, total = min(numbers), sum(numbers)
        except TypeError:  # some are unknown
            least, total = min(filter(None, numbers), default=0), sum(filter(None, numbers))
        # A sum is quicker to take than a maximum, and nearly always settles it.
        if least < 0 or (total > _LARGEST_VALUE and max(filter(None, numbers)) > _LARGEST_VALUE):
            raise BadValueError(f"{cells[0]!r} is {'negative' if least < 0 else 'too large'}")
        return numbers

    def _check_kind(self, rows: Rows) -> bool:
        """A rate trace whose rate column has an unknown name would pass for a log with one request a bin."""
        if self.is_trace or "rate" in self._options.columns:
            return True
        steps = {round(abs(later - earlier), 3) for earlier, later in pairwise(rows.times)}
        named = [columns.plain(self._name(role)) for role in ("input", "output") if role in self._roles]
        unused = [name for index, name in enumerate(self._header) if name and index not in self._roles.values()]
        even = len(rows.times) > 2 and len(steps) == 1 and min(steps) >= 1
        rate_like = any(_RATE_LIKE.search(columns.plain(name)) for name in unused)
        if any(name.startswith(("mean", "avg")) for name in named) or (not named and unused and (even or rate_like)):
            raise InputError(
                "looks like a rate trace, but no column is known to hold the rate: give --column rate=NAME"
                " (requests a second) or --column count=NAME (requests a row), or --column rate= if each row is one"
                f" request; the columns are {columns.listed(self._header)}"
            )
        return True

    def warnings(self) -> Iterator[str]:
        yield from self._times.warnings
        if self._skipped:
            what = f"{self._skipped:,} bad rows were" if self._skipped > 1 else "one bad row was"
            yield f"{what} left out: {self._first_skipped}"
        lacking = [role for role in ("input", "output") if role not in {*self._roles, *self._options.columns}]
        unused = [name for index, name in enumerate(self._header) if name and index not in self._roles.values()]
        if lacking and unused and not self.is_trace:
            yield (
                f"no column is known to hold the {' or '.join(lacking)} tokens; if one of {columns.listed(unused)}"
                f" does, give --column {lacking[0]}=NAME"
            )
        models, classes = (sorted(self._labels[role]) for role in ("model", "class"))
        if len(models) > 1:
            yield f"the models {columns.listed(models)} were added up; --where '{self._name('model')}=NAME' keeps one"
        if (len(classes) > 1 or self._options.deferrable) and not any(
            label.strip().lower() in self._deferrable for label in classes
        ):
            yield (
                f"all work was taken as interactive; {self._name('class')} holds {columns.listed(classes)},"
                " and --deferrable VALUE marks what can wait"
            )
