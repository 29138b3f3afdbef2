import pytest
from hypothesis import given
from hypothesis import strategies as st

from readyby.lifecycle.drift import holds


@pytest.mark.parametrize(
    ("live", "wanted", "same"),
    [
        ({"a": 1, "defaulted": 2}, {"a": 1}, True),
        ({}, {"env": [], "value": ""}, True),
        ({"requests": {"cpu": "6", "memory": "42Gi"}}, {"requests": {"cpu": "6000m", "memory": "43008Mi"}}, True),
        ({"requests": {"cpu": "5"}}, {"requests": {"cpu": "6000m"}}, False),
        ({"value": "1000"}, {"value": "1k"}, False),
        ({"args": ["a", "b", "c"]}, {"args": ["a", "b"]}, False),
        ({"args": ["b", "a"]}, {"args": ["a", "b"]}, False),
        ({"containers": [{"name": "sidecar"}, {"name": "vllm"}]}, {"containers": [{"name": "vllm"}]}, True),
        ({"selector": {"a": "1", "b": "2"}}, {"selector": {"a": "1"}}, False),
        ({"enableServiceLinks": True}, {"enableServiceLinks": False}, False),
    ],
)
def test_what_counts_as_drift(live, wanted, same):
    assert holds(live, wanted) is same


@given(
    st.recursive(
        st.integers() | st.booleans() | st.text(max_size=4),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "limits", "a"]), inner),
        max_leaves=8,
    )
)
def test_an_object_always_holds_itself(value):
    assert holds(value, value)
