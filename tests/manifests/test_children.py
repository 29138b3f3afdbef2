import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from readyby.api.errors import SpecError
from readyby.api.record import PlanRecord, PodDefaults
from readyby.manifests.children import render
from tests.builders import record_of, resource_of
from tests.live.llm import SMALL


def rendered(record=None, **spec):
    resource = resource_of(**spec)
    return {child["kind"]: child for child in render(resource, record or record_of(resource))}


def template(**options):
    return rendered(**options)["Deployment"]["spec"]["template"]


def arguments(**options):
    return template(**options)["spec"]["containers"][0]["args"]


def test_the_count_is_never_part_of_the_applied_object():
    assert "replicas" not in rendered(scaling={"minReplicas": 3, "maxReplicas": 5})["Deployment"]["spec"]


def test_the_selectors_are_the_ones_fixed_for_good():
    children = rendered()
    fixed = {"readyby.dev/llmdeployment": "assistant", "readyby.dev/role": "server"}
    assert children["Deployment"]["spec"]["selector"] == {"matchLabels": fixed}
    assert children["Service"]["spec"]["selector"] == fixed


def test_children_are_owned_and_carry_nothing_of_the_parents_metadata():
    children = rendered(annotations={"argocd.argoproj.io/tracking-id": "models"})
    assert "argocd" not in json.dumps(children)
    assert {child["metadata"]["ownerReferences"][0]["uid"] for child in children.values()} == {"uid-1"}


def test_the_plan_is_stored_whole_on_the_workload():
    record = record_of(resource_of(), commit="abc")
    stored = rendered(record)["Deployment"]["metadata"]["annotations"]["readyby.dev/plan"]
    assert PlanRecord.from_annotation(stored) == record
    assert PlanRecord.from_annotation(json.dumps(json.loads(stored) | {"fromALaterRelease": 1})) == record
    assert PlanRecord.from_annotation("{junk") is None


def test_a_resolved_commit_pins_the_weights_and_a_path_has_no_revision():
    pinned = arguments(record=record_of(resource_of(), commit="abc"))
    assert pinned[pinned.index("--revision") + 1] == "abc"
    assert "--revision" not in arguments(model={"name": "/models/mine", "sizeAs": SMALL["model"]["name"]})


def test_a_slow_load_gets_the_whole_planned_time():
    record = record_of(resource_of())
    probe = template(record=record)["spec"]["containers"][0]["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= record.placement.startup_seconds >= 1200


def test_the_administrators_defaults_reach_the_pod():
    spot = {"key": "spot", "operator": "Exists"}
    record = record_of(resource_of(), defaults=PodDefaults(image_pull_secrets=("registry",), tolerations=(spot,)))
    pod = template(record=record)["spec"]
    assert pod["imagePullSecrets"] == [{"name": "registry"}] and spot in pod["tolerations"]


@given(goodput=st.floats(1, 100), rate=st.floats(0.1, 100), spares=st.integers(0, 5), suspend=st.booleans())
def test_what_is_only_about_scaling_never_changes_a_pod(goodput, rate, spares, suspend):
    record = record_of(resource_of())
    edited = {
        "slo": {"goodputPercent": goodput},
        "capacity": {"requestsPerSecond": rate},
        "scaling": {"maxReplicas": 9, "spareReplicas": spares},
        "suspend": suspend,
    }
    assert template(record=record, **edited) == template(record=record)


def test_the_engine_may_listen_on_ipv6_and_on_no_other_host():
    resource = resource_of(engine={"extraArgs": ["--host=::"]})
    assert "--host=::" in render(resource, record_of(resource))[0]["spec"]["template"]["spec"]["containers"][0]["args"]
    with pytest.raises(SpecError, match="--host is fixed"):
        record_of(resource_of(engine={"extraArgs": ["--host", "::1"]}))


def test_a_stated_rollout_is_rendered():
    resource = resource_of(rollout={"maxUnavailable": 2})
    strategy = render(resource, record_of(resource))[0]["spec"]["strategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 2}


def test_a_typo_in_a_variables_source_is_refused_as_the_cluster_would():
    env = [{"name": "A", "value": "b"}, {"name": "KEY", "valueFrom": {"secretKeyref": {"name": "a", "key": "b"}}}]
    with pytest.raises(SpecError, match=r"env\[1\].valueFrom.secretKeyref: is not a field; did you mean secretKeyRef"):
        rendered(engine={"env": env})
