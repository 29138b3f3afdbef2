"""The engine's timeline and metrics, with no clock."""

import math
import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sandbox.engine.arguments import DEFAULT_RELEASE
from sandbox.engine.core import Core, Request
from sandbox.engine.metrics import Metrics
from sandbox.engine.scheduler import Scheduler
from sandbox.settings import Settings


def engine(blocks=30_000, **settings):
    metrics = Metrics("m", 32_768, {}, DEFAULT_RELEASE)
    return Core(Scheduler(blocks, 16, 1024, 8192), metrics, Settings(**settings)), metrics


def value(metrics, name):
    samples = (sample for family in text_string_to_metric_families(metrics.text()) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == f"vllm:{name}")


def test_each_metric_moves_when_vllm_moves_it():
    core, metrics = engine(step_milliseconds=1000, prefill_milliseconds_per_token=0, decode_milliseconds_per_request=0)
    names = (
        "num_requests_running prompt_tokens_total time_to_first_token_seconds_count inter_token_latency_seconds_count "
        "generation_tokens_total request_queue_time_seconds_count request_success_total"
    )

    def at(now):
        core.advance(now)
        return [value(metrics, name) for name in names.split()]

    core.submit(Request(100, 3), 0)
    assert at(0.5) == [0, 0, 0, 0, 0, 0, 0]
    assert at(1) == [1, 100, 1, 0, 1, 0, 0]
    assert at(2) == [1, 100, 1, 1, 2, 0, 0]
    assert at(3) == [0, 100, 1, 2, 3, 1, 1]
    assert value(metrics, "e2e_request_latency_seconds_sum") == 3


def test_a_preemption_is_counted_only_when_its_victim_resumes():
    core, metrics = engine(blocks=5)
    first, second = Request(30, 30), Request(30, 30)
    core.submit(first, 0), core.submit(second, 0)
    while not first.finished:
        core.advance(core.step_ends_at)
    assert (second.preemptions, value(metrics, "num_preemptions_total")) == (1, 0)
    core.advance(math.inf)
    assert value(metrics, "num_preemptions_total") == 1


def test_a_request_whose_client_left_is_never_counted_and_frees_its_cache():
    core, metrics = engine()
    core.submit(request := Request(100, 1000), 0)
    core.advance(1)
    assert value(metrics, "kv_cache_usage_perc") > 0
    core.drop(request)
    core.advance(2)
    for name in ("request_success_total", "num_requests_running", "kv_cache_usage_perc"):
        assert value(metrics, name) == 0


def test_waking_only_when_asked_is_never_late_for_a_first_or_last_token():
    core, _ = engine()
    requests, heard = [Request(9000, 100), Request(10, 237)], set()
    for request in requests:
        request.notify = lambda: heard.add(now)
        core.submit(request, 0)
    wakes = 0
    while (now := core.wake_at) is not None:
        core.advance(now)
        wakes += 1
    assert heard >= {moment for each in requests for moment in (each.first_token_at, each.last_token_at)}
    assert wakes < 40


def goodput(requests_per_second, seconds=600):
    core, _ = engine()
    chance, now, requests = random.Random(1), 0, []
    while (now := now + chance.expovariate(requests_per_second)) < seconds:
        requests.append(Request(1150, 240))
        core.submit(requests[-1], now)
    core.advance(math.inf)
    on_time = [
        each.first_token_at - each.arrived_at <= 2.5 and (each.last_token_at - each.first_token_at) / 239 <= 0.1
        for each in requests
    ]
    return sum(on_time) / len(on_time)


def test_a_default_replica_carries_about_five_requests_a_second():
    assert goodput(5) >= 0.99
    assert goodput(6.5, seconds=120) < 0.5


@pytest.mark.parametrize(
    ("recording", "max_model_len"), [("metrics-0.33.txt", 8192), ("live/metrics-overload.txt", 512)]
)
def test_names_types_labels_and_buckets_are_those_of_real_scrapes(shared_data, recording, max_model_len):
    def shapes(text):
        return {
            family.name: (
                family.type,
                [(each.name, sorted((each.labels | {"model_name": ""}).items()), "model_name" in each.labels)
                 for each in family.samples if not each.name.endswith("_created")],
            )
            for family in text_string_to_metric_families(text)
            if family.samples and family.name != "vllm:cache_config_info"
        }  # fmt: skip

    real = shapes((shared_data / "vllm" / recording).read_text())
    metrics = Metrics("m", max_model_len, {}, DEFAULT_RELEASE)
    if "http_requests" in real:
        metrics.http_requests.add(1, "/v1/completions", "POST", "2xx")
    ours = shapes(metrics.text())
    assert len(ours) >= 25
    assert ours == {name: real[name] for name in ours}


def test_an_old_release_lacks_the_later_metrics():
    assert "admission_rejections" in Metrics("m", 512, {}, (0, 32, 0)).text()
    assert "admission_rejections" not in Metrics("m", 512, {}, (0, 31, 0)).text()


def test_a_model_name_stays_one_label_value():
    name = 'a"b\\c\nd{é}'
    family = next(iter(text_string_to_metric_families(Metrics(name, 512, {}, DEFAULT_RELEASE).text())))
    assert family.samples[0].labels["model_name"] == name
