"""How many requests one replica takes in: those that it can run within the slo, and those that may wait."""

import math
from typing import NamedTuple

from readyby.api.plan import Plan
from readyby.api.resource import Spec
from readyby.scaling.policy import measured_elsewhere
from readyby.sizing.engine import default_batch
from readyby.sizing.gpus import known_gpu
from readyby.sizing.releases import release_of

_FIRST_RELEASE_WITH_A_LIMIT = (0, 29)
# The means of Microsoft's 2023 Azure trace of conversations. They shape pods, so they must not follow the scaler's.
_USUAL_INPUT_TOKENS, _USUAL_OUTPUT_TOKENS = 1150, 240
_QUEUE_SHARE_OF_FIRST_TOKEN = 0.5  # the rest is left for reading the prompt
_SHORTEST_QUEUE = 2


class Admission(NamedTuple):
    """Per replica."""

    running: int
    queued: int

    @classmethod
    def of(cls, spec: Spec, plan: Plan) -> "Admission":
        running = _running(spec, plan)
        if spec.overload and spec.overload.max_queued_requests is not None:
            return cls(running, spec.overload.max_queued_requests)
        starts_per_second = running / _longest_request_seconds(spec)
        wait_seconds = _QUEUE_SHARE_OF_FIRST_TOKEN * spec.slo.time_to_first_token_milliseconds / 1000
        return cls(running, max(_SHORTEST_QUEUE, math.floor(starts_per_second * wait_seconds)))


def engine_limit(spec: Spec, plan: Plan, engine_version: str) -> int | None:
    """vLLM's limit counts the running requests too. It stays behind a gateway, so that adding one restarts nothing.

    With an overflow it goes: HAProxy briefly exceeds its limits for a new replica and during its own update, and what
    an engine refuses can no longer be sent elsewhere.
    """
    if spec.overload and spec.overload.overflow:
        return None
    if not _is_bounded(spec) or release_of(None, engine_version) < _FIRST_RELEASE_WITH_A_LIMIT:
        return None
    return sum(Admission.of(spec, plan))


def admission_warnings(spec: Spec, plan: Plan, engine_version: str) -> tuple[str, ...]:
    if not spec.has_gateway and not _is_bounded(spec):
        return ()
    if not spec.has_gateway and engine_limit(spec, plan, engine_version) is None:
        return (
            f"spec.overload.maxQueuedRequests: vLLM {engine_version} cannot bound its queue, so this does nothing;"
            " set spec.overload.gateway.enabled: true, or run vLLM 0.29 or later",
        )
    if (spec.sizing and spec.sizing.max_num_seqs) or _within_slo(spec, plan):
        return ()
    return (
        f"spec.overload: a replica takes {_running(spec, plan):,} requests before any waits, which fit its memory but"
        " may miss the slo; state spec.capacity with outputTokens (`readyby calibrate` measures it), or pin"
        " spec.sizing.maxNumSeqs",
    )


def _is_bounded(spec: Spec) -> bool:
    return spec.overload is not None and spec.overload.max_queued_requests is not None


def _running(spec: Spec, plan: Plan) -> int:
    """vLLM's default batch is far more than most replicas can hold or serve in time, so alone it bounds nothing."""
    if spec.sizing and spec.sizing.max_num_seqs:
        return spec.sizing.max_num_seqs
    gpu = known_gpu(plan.gpu_type)
    memory_gib = (spec.gpu and spec.gpu.memory_gib) or (gpu.memory_gib if gpu else 0)
    batch = plan.max_num_seqs or default_batch(plan.gpu_type, memory_gib)[1]
    held = plan.kv_cache_tokens and max(1, math.floor(plan.kv_cache_tokens / _request_tokens(spec, plan)))
    promised = (spec.workload and spec.workload.concurrent_requests) or 1
    return min(batch, max(promised, min(held or batch, _within_slo(spec, plan) or batch)))


def _within_slo(spec: Spec, plan: Plan) -> int | None:
    """Little's law: at its capacity, a replica with more in flight than this takes too long over each."""
    capacity, output_tokens = spec.capacity, _stated_output_tokens(spec)
    if capacity is None or output_tokens is None or measured_elsewhere(capacity, plan):
        return None
    per_second = capacity.requests_per_second or (capacity.output_tokens_per_second or 0) / output_tokens
    return math.ceil(round(per_second * _longest_request_seconds(spec), 6)) or 1


def _stated_output_tokens(spec: Spec) -> float | None:
    capacity = spec.capacity
    if capacity and not capacity.output_tokens and capacity.requests_per_second and capacity.output_tokens_per_second:
        return capacity.output_tokens_per_second / capacity.requests_per_second
    return capacity.output_tokens if capacity else None


def _longest_request_seconds(spec: Spec) -> float:
    tokens = max(1.0, _stated_output_tokens(spec) or _USUAL_OUTPUT_TOKENS)
    milliseconds = tokens * spec.slo.time_per_output_token_milliseconds
    return min(milliseconds, spec.slo.end_to_end_milliseconds or math.inf) / 1000


def _request_tokens(spec: Spec, plan: Plan) -> float:
    output_tokens = _stated_output_tokens(spec) or _USUAL_OUTPUT_TOKENS
    if spec.capacity and spec.capacity.input_tokens:
        return max(1.0, spec.capacity.input_tokens + output_tokens)
    usual = min(_USUAL_INPUT_TOKENS + output_tokens, plan.max_model_len or math.inf)
    return (spec.workload and spec.workload.tokens_per_request) or usual
