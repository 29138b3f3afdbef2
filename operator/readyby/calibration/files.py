"""Finds the runs in the result files and folders that the user has, and names the formats that are not read."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from readyby.api.errors import InputError
from readyby.api.scaling import Slo
from readyby.calibration import formats
from readyby.calibration.run import Run
from readyby.traffic.lines import holds_more_than, open_file, read_text

_READ = "calibrate reads the JSON of vllm bench serve (--save-result), vllm bench sweep and GuideLLM"
_SUFFIXES = (".json", ".jsonl", ".json.gz")
_NOT_RUNS = ("warmup.json", "failure.json", ".pytorch.json")  # that vLLM leaves beside its results
_OTHER_FORMATS = {
    "Serving Benchmark Result": "the console output of vllm bench serve: run it with --save-result --save-detailed",
    "Run Info,": "GuideLLM's CSV, whose rows do not line up with its header: use its benchmarks.json",
    "Successful Requests per second mean": "GuideLLM's CSV, or JSON made from it: use its benchmarks.json",
    "run_number,": "the summary.csv of vllm bench sweep: give the sweep's folder",
    "elapsed_time": "a result of vllm bench throughput, which measures no latency",
    "avg_latency": "a result of vllm bench latency, which offers no rate",
    "results_ttft_s": "a summary of LLMPerf",
    "time_to_first_token": "an export of GenAI-Perf, AIPerf or a similar tool",
    "<html": "an HTML page",
}
# A result is decoded whole. GuideLLM's, with every prompt and answer, reach a few hundred MiB.
_LARGEST_FILE_BYTES = 512 * 2**20
# Far beyond any replica, and low enough for their product to be a valid spec.capacity.
_MOST_RATE, _MOST_MEAN_TOKENS = 1e5, 1e7


class _NotAResultError(InputError):
    pass


def read_runs(paths: Sequence[Path], slo: Slo) -> tuple[list[Run], list[str]]:
    """The runs, and warnings. A run that is found twice, as in a sweep's summary, counts once."""
    runs: list[Run] = []
    warnings: list[str] = []
    seen: set[bytes] = set()
    for path, named in _files(paths):
        try:
            runs += list(_runs_in(path, slo, seen))
        except InputError as error:
            if named or not isinstance(error, _NotAResultError):
                raise InputError(f"{path}: {error}") from None
            warnings.append(f"left out {path}: {error}")
    if not runs:
        where = ", ".join(map(str, paths))
        raise InputError(warnings[0].removeprefix("left out ") if warnings else f"found no run in {where}; {_READ}")
    return runs, warnings


def _files(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether the user named it."""
    for path in paths:
        found = [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]
        results = [file for file in found if file == path or file.name.endswith(_SUFFIXES)]
        # With no JSON in a folder, its other files at least get their format named.
        yield from ((file, file == path) for file in results or found[:1] if not file.name.endswith(_NOT_RUNS))


def _runs_in(path: Path, slo: Slo, seen: set[bytes]) -> Iterator[Run]:
    text = _text(path)
    for record in _records(text):
        if not (isinstance(record, dict) and (formats.is_vllm(record) or formats.is_guidellm(record))):
            raise _not_a_result(text)
        digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).digest()
        if digest in seen:
            continue
        seen.add(digest)
        try:
            if formats.is_vllm(record):
                yield _plausible(formats.vllm_run(record, slo, str(path)))
            else:
                yield from map(_plausible, formats.guidellm_runs(record, slo, str(path)))
        except KeyError as error:
            raise InputError(f"has no {error.args[0]}; it may be from a release that is not known") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"holds a value of the wrong kind ({error})") from None


def _plausible(run: Run) -> Run:
    if run.offered_rate is not None and not 1 / _MOST_RATE <= run.offered_rate <= _MOST_RATE:
        raise InputError(f"offers {run.offered_rate:g} requests a second, which is no load test: leave it out")
    if run.achieved_rate > _MOST_RATE or max(run.input_tokens, run.output_tokens) > _MOST_MEAN_TOKENS:
        raise InputError("its requests, tokens and duration cannot all be true: was it edited?")
    return run


def _text(path: Path) -> str:
    with open_file(path) as file:
        if holds_more_than(file, _LARGEST_FILE_BYTES):
            raise InputError(f"is over {_LARGEST_FILE_BYTES // 2**20} MiB, which is too large for a result")
        return read_text(file).strip("\ufeff\x1a \t\n")


def _records(text: str) -> Iterator[Any]:
    """One object, a list of them, or several in a row as --append-result writes them."""
    if not text.startswith(("{", "[")):
        raise _not_a_result(text)
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not valid JSON: {error}") from None
        yield from value if isinstance(value, list) else [value]
        while text[position : position + 1].isspace():
            position += 1


def _not_a_result(text: str) -> InputError:
    unknown = "in no known format" if text else "empty"
    what = next((name for mark, name in _OTHER_FORMATS.items() if mark in text[: 2**18]), unknown)
    return _NotAResultError(f"is {what}; {_READ}")
