"""Mistakes that the schema cannot refuse: each is explained, and harms nothing."""

import pytest

from tests.live.llm import Llm, override, simulated, wait_ticks

pytestmark = pytest.mark.usefixtures("operator")

BIG = {"name": "meta-llama/Llama-3.1-70B-Instruct"}


def timetable(zone="UTC", start="0 8 * * *"):
    window = {"name": "office", "start": start, "end": "0 20 * * *", "replicas": 1}
    return {"maxReplicas": 4, "timetables": [{"name": "users", "timeZone": zone, "windows": [window]}]}


MISTAKES = {
    "gpu": ({"gpu": {"type": "H1000"}}, "UnknownGpu", ["spec.gpu.type", "H100-80GB", "memoryGiB"]),
    "model": ({"model": {"name": "nobody/nothing"}}, "UnknownModel", ["spec.model.name", "configMapRef"]),
    "zone": ({"scaling": timetable(zone="Europe/Lundon")}, "InvalidTimetable", ["timeZone", "Europe/London"]),
    "cron": ({"scaling": timetable(start="0 25 * * *")}, "InvalidTimetable", ["windows[0].start", "0 25 * * *"]),
    "heads": ({"model": BIG, "sizing": {"tensorParallelSize": 3}}, "InvalidLayout", ["tensorParallelSize", "64"]),
    "room": ({"model": BIG, "workload": {"concurrentRequests": 100_000}}, "DoesNotFit", ["does not fit", "GiB"]),
    "flag": ({"engine": {"extraArgs": ["--max-model-len=9"]}}, "InvalidSpec", ["spec.model.maxModelLen"]),
    "env": ({"engine": {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {}}}]}}, "ApplyRejected", ["secretKeyRef"]),
}


def test_each_mistake_is_named_once_and_delays_no_other_deployment(sandbox, namespace, llm, operator):
    broken = {name: Llm(sandbox, namespace, name).apply(**spec) for name, (spec, _, _) in MISTAKES.items()}
    llm.apply().wait_ready()

    for name, (_, reason, words) in MISTAKES.items():
        stalled = broken[name].wait_condition("Stalled", reason=reason)
        broken[name].wait_condition("Ready", "False", reason)
        assert all(word in stalled["message"] for word in words), stalled
    assert [deployment["metadata"]["name"] for deployment in sandbox.api.list("Deployment", namespace)] == ["assistant"]

    versions = [each.get()["metadata"]["resourceVersion"] for each in broken.values()]
    wait_ticks(operator, 6)
    assert [each.get()["metadata"]["resourceVersion"] for each in broken.values()] == versions
    for name, (_, reason, words) in MISTAKES.items():
        (event,) = broken[name].events()
        assert (event["type"], event["reason"]) == ("Warning", reason) and words[0] in event["message"]
    retries = [e for e in sandbox.audit(namespace=namespace, writes=True) if e["objectRef"].get("name") == "env"]
    assert len(retries) < 10


def test_a_bad_edit_leaves_the_pods_and_the_last_good_plan_keeps_scaling(llm, operator):
    pods, plan = llm.apply().wait_ready().serving(), llm.status["plan"]
    for spec, reason, _ in MISTAKES.values():
        stalled = llm.apply(**spec).wait_condition("Stalled", reason=reason)
        assert "1 replica ready" in stalled["message"]
        assert (llm.serving(), llm.status["plan"]) == (pods, plan)

    llm.apply(gpu={"type": "H1000"}).wait_condition("Sized", "False", "UnknownGpu")
    operator.stop()
    llm.annotate(override(2))
    operator.start()
    llm.wait(lambda: len(llm.serving()) == 2)

    llm.apply().wait_ready(2)
    assert pods < llm.serving()


def test_a_bad_override_is_ignored_and_reported(llm):
    llm.apply({"readyby.dev/override": "replicas=ten"}).wait_ready(1)
    assert "replicas=10,until=" in llm.wait_condition("ScalingLimited", reason="InvalidOverride")["message"]
    llm.wait_event("InvalidOverride")


def test_pods_that_cannot_run_say_why(sandbox, namespace):
    crashing = Llm(sandbox, namespace, "crashing").apply(engine=simulated(fail="OSError: no such tokenizer"))
    unpullable = Llm(sandbox, namespace, "unpullable").apply(engine={"image": "vllm/vllm-openai:missing"})
    homeless = Llm(sandbox, namespace, "homeless").apply(gpu={"type": "B200"})

    assert "no such tokenizer" in crashing.wait_condition("Stalled", reason="Crashing")["message"]
    assert "spec.engine.image" in unpullable.wait_condition("Stalled", reason="CannotStart")["message"]
    assert "didn't match" in homeless.wait_condition("Reconciling", reason="Unschedulable")["message"]
