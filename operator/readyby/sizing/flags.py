"""Reads arguments of `vllm serve` as its parser does, and refuses those that Readyby sets itself."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from readyby.api.errors import SpecError
from readyby.api.reasons import Reason

FIELD = "spec.engine.extraArgs"

_MULTI_NODE = "is set by Readyby when a replica spans nodes: see spec.gpu.perNode"
_REPLICAS = "would need GPUs that the plan does not count: add replicas with spec.scaling"
MANAGED: Mapping[str, str] = {
    **{
        flag: f"has a field: use spec.{field}"
        for flag, field in {
            "--model": "model.name",
            "--revision": "model.revision",
            "--served-model-name": "model.servedNames",
            "--dtype": "model.dtype",
            "--quantization": "model.quantization",
            "--kv-cache-dtype": "model.kvCacheDtype",
            "--max-model-len": "model.maxModelLen",
            "--tensor-parallel-size": "sizing.tensorParallelSize",
            "--pipeline-parallel-size": "sizing.pipelineParallelSize",
            "--gpu-memory-utilization": "sizing.gpuMemoryUtilization",
            "--device-memory-utilization": "sizing.gpuMemoryUtilization",
            "--max-num-seqs": "sizing.maxNumSeqs",
            "--max-num-batched-tokens": "sizing.maxNumBatchedTokens",
            "--max-num-queued-reqs": "overload.maxQueuedRequests",
            "--shutdown-timeout": "engine.drainSeconds",
        }.items()
    },
    **dict.fromkeys(("--host", "--port", "--uds"), "is fixed: the Service and the probes use port 8000; remove it"),
    **dict.fromkeys(("--nnodes", "--node-rank", "--master-addr", "--master-port", "--headless"), _MULTI_NODE),
    **dict.fromkeys(("--data-parallel-size", "--prefill-context-parallel-size"), _REPLICAS),
    "--disable-log-stats": "turns off the metrics that scaling reads: remove it",
}
_ALSO_ON_IPV6 = ("--host", ("::",))  # by itself vLLM listens on IPv4 alone

_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dcp": "--decode-context-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-cc": "--compilation-config",
    "-sc": "--speculative-config",
    "-ac": "--attention-config",
    "-q": "--quantization",
    "-n": "--nnodes",
    "-r": "--node-rank",
}
# Real flags that are also the beginning of a longer one.
_COMPLETE = ("--tokenizer", "--config", "--seed", "--runner", "--convert")


@dataclass(frozen=True)
class Flag:
    name: str  # in full, where it is one of those asked for
    written: str
    values: tuple[str, ...]
    key: str = ""  # the a.b of --json-flag.a.b


def read_flags(arguments: Sequence[str], known: Collection[str]) -> Iterator[Flag]:
    """vLLM takes `=`, underscores for dashes, short forms and any unambiguous beginning of a flag."""
    starts = [index for index, argument in enumerate(arguments) if re.match(r"--?[A-Za-z]", argument)]
    for start, end in zip(starts, [*starts[1:], len(arguments)], strict=False):
        written, has_value, value = arguments[start].partition("=")
        written = written.split()[0]
        name, _, key = written.partition(".")
        values = (*([value] if has_value else []), *arguments[start + 1 : end])
        yield Flag(_in_full(name.replace("_", "-"), known), written, values, key)


def _in_full(name: str, known: Collection[str]) -> str:
    if not name.startswith("--"):
        # A value may follow a short flag at once, as in -qfp8.
        return _SHORT.get(name) or _SHORT.get(name.rstrip("0123456789")) or _SHORT.get(name[:2], name)
    if name in known or name in _COMPLETE:
        return name
    return next((flag for flag in known if flag.startswith(name)), name)


def refuse_managed(arguments: Sequence[str]) -> None:
    if arguments and not arguments[0].startswith("-"):
        raise SpecError(Reason.INVALID_SPEC, FIELD, f"must begin with a flag, not {arguments[0][:40]!r}")
    for flag in read_flags(arguments, MANAGED):
        if flag.name in MANAGED and (flag.name, flag.values) != _ALSO_ON_IPV6:
            spelled = flag.written if flag.written == flag.name else f"{flag.written} ({flag.name})"
            raise SpecError(Reason.INVALID_SPEC, FIELD, f"{spelled} {MANAGED[flag.name]}")
    for argument in arguments:
        if re.match(r"--[-\w.]+\s", argument):
            problem = f"{argument[:60]!r} is one argument: give the flag and its value apart, or join them with ="
            raise SpecError(Reason.INVALID_SPEC, FIELD, problem)
