"""Turns the pods' cumulative counters into the fleet's rates, and says how far they can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from readyby.api.reasons import Reason
from readyby.api.scaling import Slo
from readyby.scaling.observation import EngineSample, Histogram, Observation

_ASSUMED_SCRAPE_SECONDS = 60.0  # Prometheus's own default, until two scrapes have been seen
# A scrape is stale after two missed ones, and the time that a query takes to reach us.
_STALE_SCRAPES = 3
_STALE_GRACE_SECONDS = 10.0
# A pod is idle beside a queueing one if it runs less than this share of that one's requests.
_IDLE_SHARE = 0.25
_ALARMING_QUEUE = 10  # a queue that has grown by this many is read at once
_OPTIONAL_METRICS = {
    "prompt_tokens_total": "vllm:prompt_tokens_total",
    "output_tokens_total": "vllm:generation_tokens_total",
    "preemptions_total": "vllm:num_preemptions_total",
    "kv_cache_fraction": "vllm:kv_cache_usage_perc",
    "queue_waits_total": "vllm:request_queue_time_seconds",
    "time_to_first_token": "vllm:time_to_first_token_seconds",
    "time_per_output_token": "vllm:request_time_per_output_token_seconds",
}


@dataclass(frozen=True, slots=True)
class MetricsHealth:
    state: Literal["fresh", "partial", "missing"]
    reason: Reason  # for the MetricsAvailable condition
    message: str
    unheard_replicas: int = 0  # Ready, with no fresh scrape
    stale_pods: tuple[str, ...] = ()  # those of them that have an old one
    absent_metrics: tuple[str, ...] = ()


class Reading(NamedTuple):
    """The pods that were heard from, summed, over the time between two of their scrapes. Rates are per second."""

    seconds: float
    pods: int
    complete: bool  # False: some traffic may have gone to pods that are not in it
    arrivals: float
    started: float
    finished: float
    prompt_tokens: float
    output_tokens: float
    judged: float  # requests whose latency or rejection was seen
    late: float
    running: float
    waiting: float
    queue_growth: float
    queueing_pods: int  # with a queue at both scrapes
    queue_wait_seconds: float
    kv_cache_fraction: float  # the mean
    preemptions: float
    lopsided: bool  # some pods are idle beside much busier ones


class Meter(NamedTuple):
    """The scrapes that the next reading starts from. It is not stored: a restart costs one reading."""

    read_at: float = 0.0
    baselines: Mapping[str, EngineSample] = {}
    ready_replicas: int = 0
    scrape_seconds: float | None = None
    watched: tuple[str, float] = ("", 0.0)  # a pod and its latest scrape, to time the scrapes between readings
    peaks: Mapping[str, float] = {}  # by pod: the most finished requests that it has shown


def read(
    meter: Meter, seen: Observation, slo: Slo, shortest_seconds: float, now: float
) -> tuple[Meter, Reading | None, MetricsHealth]:
    """There is a reading once every fresh pod was scraped again, so how often this is called does not matter."""
    meter = _time_scrapes(meter, seen.samples)
    interval = meter.scrape_seconds or _ASSUMED_SCRAPE_SECONDS
    oldest = now - _STALE_SCRAPES * interval - _STALE_GRACE_SECONDS
    fresh = {sample.pod: sample for sample in seen.samples or () if sample.scraped_at.timestamp() >= oldest}
    health = _health(seen, fresh)
    if not fresh:
        return meter._replace(baselines={}), None, health
    pairs = [(before, sample) for pod, sample in fresh.items() if (before := meter.baselines.get(pod))]
    went_back = any((a.scraped_at - b.scraped_at).total_seconds() > _STALE_GRACE_SECONDS for a, b in pairs)
    if not pairs or now < meter.read_at or went_back:
        return meter._replace(read_at=now, baselines=fresh, ready_replicas=seen.ready_replicas), None, health
    soon = now - meter.read_at < shortest_seconds
    if (soon and all(after.waiting < before.waiting + _ALARMING_QUEUE for before, after in pairs)) or any(
        after.scraped_at <= before.scraped_at for before, after in pairs
    ):
        return meter, None, health
    peaks = {pod: max(sample.finished_total, meter.peaks.get(pod, 0.0)) for pod, sample in fresh.items()}
    peaks |= {before.pod: max(before.finished_total, peaks[before.pod]) for before, _ in pairs}
    pairs = [(a, b) for a, b in pairs if not _restarted(a, b) and not _came_back(a, b, meter.peaks.get(a.pod, 0.0))]
    complete = seen.pods_known and len(pairs) == len(meter.baselines) == len(fresh) >= seen.ready_replicas
    serving = min(meter.ready_replicas, seen.ready_replicas)
    reading = _difference(pairs, slo, now - meter.read_at, complete, serving) if pairs else None
    return Meter(now, fresh, seen.ready_replicas, meter.scrape_seconds, meter.watched, peaks), reading, health


def _time_scrapes(meter: Meter, samples: tuple[EngineSample, ...] | None) -> Meter:
    if not samples:
        return meter._replace(watched=("", 0.0))
    pod, last = meter.watched
    sample = next((sample for sample in samples if sample.pod == pod), samples[0])
    at, known = sample.scraped_at.timestamp(), meter.scrape_seconds
    if sample.pod == pod and at > last:
        # Failed scrapes make gaps, so a longer interval is believed only by and by.
        known = min(at - last, 1.5 * (known or _ASSUMED_SCRAPE_SECONDS))
    return Meter(meter.read_at, meter.baselines, meter.ready_replicas, known, (sample.pod, at), meter.peaks)


def _restarted(before: EngineSample, after: EngineSample) -> bool:
    return (
        after.finished_total < before.finished_total
        or _rise(before.output_tokens_total, after.output_tokens_total) < 0
        or _rise(before.ended_total, after.ended_total) < 0
    )


def _came_back(before: EngineSample, after: EngineSample, peak: float) -> bool:
    """A counter that dipped, as when an answer lacked one engine's series, returns in a leap that is not traffic.

    It would be learned as capacity, and the count would fall. After a real restart this costs one reading.
    """
    return before.finished_total < peak <= after.finished_total


def _rise(before: float | None, after: float | None) -> float:
    return 0.0 if before is None or after is None else after - before


def _difference(
    pairs: list[tuple[EngineSample, EngineSample]], slo: Slo, seconds: float, complete: bool, serving: int
) -> Reading:
    first_token, per_token = slo.time_to_first_token_milliseconds, slo.time_per_output_token_milliseconds
    arrivals = started = finished = prompts = outputs = judged = late = growth = waited = waits = preemptions = 0.0
    for before, after in pairs:
        elapsed = (after.scraped_at - before.scraped_at).total_seconds()
        done = after.finished_total - before.finished_total
        rejected = max(0.0, _rise(before.rejected_total, after.rejected_total))
        # vLLM counts no arrivals. Requests whose client left are only among the ended HTTP requests.
        ended = max(_rise(before.ended_total, after.ended_total), done + rejected)
        admitted, queued = after.running - before.running, after.waiting - before.waiting
        arrivals += (ended + admitted + queued) / elapsed
        started += (done + admitted) / elapsed
        finished += done / elapsed
        growth += queued / elapsed
        prompts += _rise(before.prompt_tokens_total, after.prompt_tokens_total) / elapsed
        outputs += _rise(before.output_tokens_total, after.output_tokens_total) / elapsed
        preemptions += _rise(before.preemptions_total, after.preemptions_total) / elapsed
        waited += _rise(before.queue_wait_seconds_total, after.queue_wait_seconds_total)
        waits += _rise(before.queue_waits_total, after.queue_waits_total)
        missed, timed = _missed(before.time_to_first_token, after.time_to_first_token, first_token)
        missed += _missed(before.time_per_output_token, after.time_per_output_token, per_token)[0]
        if slo.end_to_end_milliseconds:
            missed += _missed(before.end_to_end, after.end_to_end, slo.end_to_end_milliseconds)[0]
        judged += (timed + rejected) / elapsed
        late += (missed + rejected) / elapsed
    latest = [after for _, after in pairs]
    busiest = max(sample.running + sample.waiting for sample in latest)
    most_running = max(sample.running for sample in latest)
    return Reading(
        seconds=seconds,
        pods=len(pairs),
        complete=complete,
        # Pods that served throughout but were not heard are taken to be like the others.
        arrivals=max(0.0, arrivals) * max(1.0, serving / len(pairs)),
        started=max(0.0, started),
        finished=finished,
        prompt_tokens=max(0.0, prompts),
        output_tokens=outputs,
        judged=judged,
        late=late,
        running=sum(sample.running for sample in latest),
        waiting=sum(sample.waiting for sample in latest),
        queue_growth=growth,
        queueing_pods=sum(before.waiting >= 1 and after.waiting >= 1 for before, after in pairs),
        queue_wait_seconds=max(0.0, waited / waits) if waits > 0 else 0.0,
        kv_cache_fraction=sum(sample.kv_cache_fraction or 0.0 for sample in latest) / len(latest),
        preemptions=max(0.0, preemptions),
        lopsided=busiest > 1 and any(not s.waiting and s.running < _IDLE_SHARE * most_running for s in latest),
    )


def _missed(before: Histogram | None, after: Histogram | None, target_milliseconds: int) -> tuple[float, float]:
    """How many were above the target, interpolated within its bucket, and of how many."""
    if before is None or after is None or before.bounds_seconds != after.bounds_seconds or after.total <= before.total:
        return 0.0, 0.0
    target, total = target_milliseconds / 1000, after.total - before.total
    lower, met = 0.0, 0.0
    for bound, earlier, later in zip(after.bounds_seconds, before.counts, after.counts, strict=False):
        if bound >= target:
            met += (later - earlier - met) * (target - lower) / (bound - lower)
            break
        lower, met = bound, later - earlier
    return min(total, max(0.0, total - met)), total


def _health(seen: Observation, fresh: Mapping[str, EngineSample]) -> MetricsHealth:
    if not seen.metrics_configured:
        return MetricsHealth("missing", Reason.NOT_CONFIGURED, "no Prometheus is configured: the timetable alone rules")
    if seen.samples is None:
        return MetricsHealth(
            "missing", Reason.PROMETHEUS_UNAVAILABLE, "Prometheus does not answer", seen.ready_replicas
        )
    if not seen.pods_known:
        return MetricsHealth("partial", Reason.API_UNAVAILABLE, "the API server does not say which pods serve")
    sample = next(iter(fresh.values()), None)
    absent = tuple(name for field, name in _OPTIONAL_METRICS.items() if sample and getattr(sample, field) is None)
    without = f"; {', '.join(absent)} {'is' if len(absent) == 1 else 'are'} absent" if absent else ""
    unheard = seen.ready_replicas - len(fresh)
    if unheard <= 0:
        heard = "every Ready pod is scraped" if fresh else "no pod is Ready to be scraped"
        return MetricsHealth("fresh", Reason.SCRAPED, heard + without, absent_metrics=absent)
    stale = tuple(sorted(sample.pod for sample in seen.samples if sample.pod not in fresh))
    message = f"Prometheus has no fresh scrape of {unheard} of {seen.ready_replicas} Ready pods"
    if stale:
        message += f" (stale: {', '.join(stale[:3])}{', ...' * (len(stale) > 3)})"
    return MetricsHealth(
        "partial" if fresh else "missing", Reason.NOT_SCRAPED, message + without, unheard, stale, absent
    )
