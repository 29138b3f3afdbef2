"""The time and memory that `readyby profile` needs for a large log: `python -m benchmarks.profile [MILLIONS]`."""

import gzip
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

_MOST_SECONDS, _MOST_MEGABYTES = 60, 500  # for ten million rows
_START, _SPAN_SECONDS = 1_772_409_600, 28 * 86_400
_BLOCK_ROWS = 250_000


@cache
def _day(days: int) -> str:
    return f"{datetime.fromtimestamp(86_400 * days, UTC):%Y-%m-%d}"


def _clock(at: float) -> str:
    return (
        f"{_day(int(at // 86_400))} {int(at // 3600 % 24):02}:{int(at // 60 % 60):02}:{at % 60 // 0.001 / 1000:06.3f}"
    )


# Each form's header, row, and options. Those with a class column are the slowest to count.
_FORMS: dict[str, tuple[str, Callable[[float, int, int], str], list[str]]] = {
    "seconds.csv": ("arrival_s,input_tokens,output_tokens\n", lambda at, i, o: f"{at - _START:.3f},{i},{o}\n", []),
    "local-times.csv.gz": (
        "TIMESTAMP,ContextTokens,GeneratedTokens,class\n",
        lambda at, i, o: f"{_clock(at)},{i},{o},{'chat' if i % 4 else 'batch'}\n",
        ["--time-zone=Europe/London"],
    ),
    "epoch-ms.jsonl": ("", lambda at, i, o: f'{{"ts":{at * 1000:.0f},"input_tokens":{i},"output_tokens":{o}}}\n', []),
}


def _write(path: Path, rows: int) -> None:
    """A block of rows in no order at all, which is the hardest case for a reader that streams, again and again."""
    header, row, _ = _FORMS[path.name]
    draw, pack = random.Random(0), partial(gzip.compress, compresslevel=1) if path.suffix == ".gz" else bytes
    with path.open("wb") as file, io.BytesIO() as block:
        for _ in range(_BLOCK_ROWS):
            lengths = int(draw.lognormvariate(7, 1)), int(draw.lognormvariate(5, 1))
            block.write(row(_START + _SPAN_SECONDS * draw.random(), *lengths).encode())
        file.writelines([pack(header.encode()), *[pack(block.getvalue())] * (rows // _BLOCK_ROWS)])


def main() -> None:
    rows, missed = 1_000_000 * int(sys.argv[1] if sys.argv[1:] else 10), False
    print(f"{rows:,} unsorted rows over four weeks\n{'form':20} {'CPU s':>6} {'wall s':>7} {'peak MB':>8}")
    for name, (_, _, options) in _FORMS.items():
        with tempfile.TemporaryDirectory() as folder, Path(folder, "found.json").open("w+") as output:
            _write(path := Path(folder, name), rows)
            command, began = (
                [sys.executable, "-m", "readyby", "profile", str(path), "-ojson", *options],
                time.monotonic(),
            )
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            wall_seconds = time.monotonic() - began
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            found = json.load(output)
        assert sum(work["requests"] for work in (found["interactive"], found["deferrable"]) if work) == rows
        cpu_seconds = usage.ru_utime + usage.ru_stime
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        print(f"{name:20} {cpu_seconds:6.1f} {wall_seconds:7.1f} {megabytes:8.0f}", flush=True)
        missed |= cpu_seconds > _MOST_SECONDS * max(rows / 1e7, 1) or megabytes > _MOST_MEGABYTES
    sys.exit(f"over {_MOST_SECONDS} s or {_MOST_MEGABYTES} MB" if missed else 0)


if __name__ == "__main__":
    main()
