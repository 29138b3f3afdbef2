"""Counts how many requests had each length."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

from readyby.traffic.recording import Lengths

# A list with a place for each length is far quicker than a Counter. Four lists of this size take 17 MB.
_LONGEST_LISTED_TOKENS = 2**19


class LengthCounts:
    def __init__(self) -> None:
        self._lengths = Lengths()
        self._listed: tuple[list[int], ...] = ([], [], [], [])  # inputs, outputs, totals and steps, by length

    def add(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Each holds whole numbers from zero up and None for an unknown one, or is empty if the log lacks it."""
        try:
            longest = max(inputs) + max(outputs)
        except (TypeError, ValueError):
            inputs, outputs = self._take_incomplete(inputs, outputs)
            longest = max(inputs, default=0) + max(outputs, default=0)
        lengths = self._lengths
        tables: Sequence[Any] = (lengths.inputs, lengths.outputs, lengths.totals, lengths.steps)
        if longest < _LONGEST_LISTED_TOKENS:
            tables = self._listed
            for table in tables:
                table.extend([0] * (longest + 1 - len(table)))
        by_input, by_output, by_total, steps = tables
        for prompt, answer in zip(inputs, outputs, strict=True):
            total = prompt + answer
            by_input[prompt] += 1
            by_output[answer] += 1
            by_total[total] += 1
            steps[total] += answer

    def _take_incomplete(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[int], list[int]]:
        """Counts the requests of which one length is known, and returns those of which both are."""
        both = [None not in pair for pair in zip(inputs, outputs, strict=False)]
        lone = [not known for known in both] or [True] * (len(inputs) + len(outputs))
        for counter, values in ((self._lengths.inputs, inputs), (self._lengths.outputs, outputs)):
            counter.update([value for value in compress(values, lone) if value is not None])
        return list(compress(inputs, both)), list(compress(outputs, both))

    def finish(self) -> Lengths:
        inputs, outputs, totals, steps = self._listed
        return Lengths(
            _merged(self._lengths.inputs, inputs, inputs),
            _merged(self._lengths.outputs, outputs, outputs),
            _merged(self._lengths.totals, totals, totals),
            _merged(self._lengths.steps, steps, totals),
        )


def _merged(counted: Counter[int], listed: list[int], seen: list[int]) -> Counter[int]:
    merged = Counter(dict(compress(enumerate(listed), seen)))
    merged.update(counted)
    return merged
