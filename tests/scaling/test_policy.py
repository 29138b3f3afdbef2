import pytest

from readyby.api.parsing import parse_resource
from readyby.api.plan import Plan
from readyby.scaling.policy import Policy
from tests.scaling.timeline import OFFICE, policy_of, timetable, without_metrics

PLAN = Plan(
    gpu_type="H100-80GB",
    tensor_parallel_size=1,
    pipeline_parallel_size=1,
    gpus_per_replica=1,
    nodes_per_replica=1,
    active_weights_gib=14,
    memory_bandwidth_gigabytes_per_second=3350,
    kv_cache_tokens=450_000,
)
ONE_OFF = {"name": "w", "from": "2027-03-01T06:00", "until": "2027-03-02T06:00", "replicas": 2}


@pytest.mark.parametrize(
    ("broken", "field", "says"),
    [
        (timetable(OFFICE, zone="Europe/Londn"), "timeZone", "did you mean Europe/London?"),
        (timetable(OFFICE, zone="../../etc/passwd"), "timeZone", "not an IANA time zone"),
        (timetable(OFFICE, zone="localtime"), "timeZone", "not an IANA time zone"),
        (timetable(OFFICE, exceptDates=["2027-02-30"]), "exceptDates[0]", "not a date"),
        *(
            (timetable(OFFICE | {"start": line}), "windows[0].start", "0 8 * * mon-fri")
            for line in ("0 0 8 * * *", "@daily", "0 25 * * *", "R 8 * * *", "0 8 * * R", "*/0 8 * * *", "0 8 * * fry")
        ),
        (timetable(OFFICE | {"end": "0 8 31 2 *"}), "windows[0].end", "matches no date"),
        (timetable(ONE_OFF | {"until": "2027-03-01T06:00"}), "windows[0].until", "is not after from"),
        (timetable(ONE_OFF | {"from": "0001-01-01T00:00"}), "windows[0].from", "not a usable time"),
    ],
)
def test_a_mistake_names_its_field_and_cure(broken, field, says):
    (problem,) = policy_of(broken).problems
    assert (problem.reason, problem.field) == ("InvalidTimetable", f"spec.scaling.timetables[0].{field}")
    assert says in problem.problem


def test_a_broken_window_keeps_what_it_might_ask_for_and_the_others_still_count():
    lunch = {"name": "lunch", "start": "0 12 * * *", "end": "0 13 * * *", "replicas": 6}
    policy = policy_of(timetable(OFFICE | {"start": "at eight"}, lunch))
    assert [without_metrics(policy, "Mon 09:00", requested).replicas for requested in (1, 4, 9)] == [1, 4, 4]
    assert without_metrics(policy, "Mon 12:30").replicas == 6


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        (policy_of(timetable(OFFICE | {"start": "0 20 * * mon-fri", "end": "0 8 * * mon-fri"})), "60 h from Friday"),
        (policy_of(timetable(OFFICE | {"start": "* * * * *"})), "never closes"),
        (policy_of(timetable(OFFICE | {"end": "0 20 29 2 *"})), "days at a time"),
        (policy_of(timetable(OFFICE), maxReplicas=3), "needs 4 replicas, but maxReplicas is 3"),
        (policy_of(timetable(OFFICE), capacity=None), "sized on a guess"),
        (policy_of(timetable(OFFICE), minReplicas=0), "requests fail unseen"),
    ],
)
def test_what_is_valid_but_unlikely_to_be_meant_gets_a_warning(policy, says):
    assert says in policy.warnings[0]
    assert not policy.problems
    assert not policy_of(timetable(OFFICE)).warnings


def test_a_capacity_measured_on_another_layout_is_not_used():
    capacity = {"requestsPerSecond": 100, "measuredOn": {"gpuType": "H100-80GB", "tensorParallelSize": 4}}
    policy = policy_of(capacity=capacity, plan=PLAN)
    assert "tensorParallelSize is 4, but the plan has 1" in policy.warnings[0]
    assert policy.sizer() == policy_of(capacity=None, plan=PLAN).sizer()


@pytest.mark.parametrize(("name", "is_used"), [("H100", True), ("NVIDIA-H100-80GB-HBM3", True), ("H200", False)])
def test_a_capacity_may_name_the_plans_gpu_as_the_spec_does(name, is_used):
    policy = policy_of(capacity={"requestsPerSecond": 100, "measuredOn": {"gpuType": name}}, gpu=name, plan=PLAN)
    assert (policy.sizer().throughput.requests_per_second == 100) == is_used


def test_the_first_guess_is_below_a_measured_8b_model_and_falls_with_size_and_cache():
    def guess(**changes):
        return policy_of(capacity=None, plan=PLAN.model_copy(update=changes)).sizer().throughput.requests_per_second

    assert 19.2 / 3 < guess() < 19.2
    assert guess(active_weights_gib=66) < guess() / 3
    assert guess(kv_cache_tokens=8000) < guess() / 2


def test_the_override_beats_limits_and_timetable_until_it_expires():
    for replicas in (0, 30):
        policy = policy_of(timetable(OFFICE), override=f"replicas={replicas}, until=2027-01-04T10:00:00+01:00")
        decision = without_metrics(policy, "Mon 08:59:59")
        assert (decision.replicas, decision.reason, decision.limited) == (replicas, "Override", None)
        assert without_metrics(policy, "Mon 09:00").replicas == 4


@pytest.mark.parametrize(
    "text",
    [
        "10",
        "replicas=10",
        "replicas=-1,until=2027-02-01T00:00Z",
        "replicas=1001,until=2027-02-01T00:00Z",
        "replicas=3,until=2027-02-01T00:00",
        "replicas=3,until=0001-01-01T00:00+05:00",
        "replicas=3,replicas=4,until=2027-02-01T00:00Z",
    ],
)
def test_a_broken_override_is_reported_and_ignored(text):
    policy = policy_of(override=text)
    assert [problem.reason for problem in policy.problems] == ["InvalidOverride"]
    assert without_metrics(policy, "Mon 00:00").replicas == 1


def test_with_no_scaling_block_the_count_is_one():
    resource = parse_resource({"metadata": {"name": "a"}, "spec": {"model": {"name": "m"}, "gpu": {"type": "L40S"}}})
    assert without_metrics(Policy.build(resource, PLAN), "Mon 00:00", requested=4).replicas == 1
