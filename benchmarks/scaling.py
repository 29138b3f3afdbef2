"""`make bench-scaling`: the scaler against its rivals and its targets. docs/replay.md has the method."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.scaling_cases import CASES
from benchmarks.scaling_variations import variations

_TRACES = Path(__file__).resolve().parents[2] / "shared" / "data" / "traces"
_ALL = CASES | {"variations": variations}
_NEED_NO_TRACES = {"office", "shocks", "long_contexts"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=_ALL, help="unset: all but the variations")
    parser.add_argument("--warm-up", action="append", type=int, metavar="SECONDS", help="unset: 300 and 600")
    parser.add_argument("--traces", type=Path, default=_TRACES, help="the folder of recorded traces")
    arguments = parser.parse_args()
    names = [name for name in _ALL if name in (arguments.case or CASES)]
    if not arguments.traces.is_dir() and set(names) - _NEED_NO_TRACES:
        parser.error(f"{arguments.traces} is no folder: pass --traces, or only {', '.join(sorted(_NEED_NO_TRACES))}")
    missed = 0
    for name in names:
        for warm_up in arguments.warm_up or (300, 600):
            print(f"\n{name}, warm-up {warm_up} s", flush=True)
            for figure in _ALL[name](arguments.traces, warm_up):
                verdict = f"  [{'met' if figure.met else 'MISSED'}: {figure.target}]" if figure.target else ""
                print(f"  {figure.name:40}{figure.value}{verdict}", flush=True)
                missed += not figure.met
    print(f"\n{missed} targets missed, in {time.process_time():.0f} CPU seconds")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
