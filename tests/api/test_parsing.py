import pytest
from hypothesis import given
from hypothesis import strategies as st

from readyby.api.crd import resource_schema
from readyby.api.errors import SpecError
from readyby.api.parsing import parse_resource
from tests.live.llm import SMALL, manifest


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"scalling": {}}, "spec.scalling: is not a field; did you mean scaling?"),
        ({"scaling": {"maxReplicas": 2, "min_replicas": 1}}, "did you mean minReplicas?"),
        ({"maxModelLen": 8192}, "spec.maxModelLen: is not a field here; did you mean spec.model.maxModelLen?"),
        (
            {"overload": {"overflow": {"url": "http://a.b"}}},
            'url: "http://a.b" is not of the right form (An OpenAI-compatible server, as https://host',
        ),
        ({"model": {"name": "a", "servedNames": ["-b"]}}, "is not of the right form (The names that clients ask for"),
        ({"gpu": {"type": "T4", "colour": "red"}}, "the fields here are type, perNode,"),
        (
            {"scaling": {"maxReplicas": "8"}},
            "spec.scaling.maxReplicas: should be a plain number, with no quotes or suffix",
        ),
        (
            {"engine": {"version": 0.3}},
            "spec.engine.version: should be text, but YAML read it as 0.3: put it in quotes",
        ),
        ({"scaling": {"maxReplicas": True}}, "spec.scaling.maxReplicas: should be a valid integer, not true"),
    ],
)
def test_a_mistake_names_its_field_and_cure(spec, message):
    with pytest.raises(SpecError) as refused:
        parse_resource(manifest(**spec))
    assert message in str(refused.value)


def test_null_means_unset_as_in_the_cluster():
    document = manifest(model=SMALL["model"] | {"revision": None})
    document["spec"] |= {"slo": None, "scaling": None}
    assert parse_resource(document) == parse_resource(manifest())


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "type", "maxReplicas"]), inner)
    ),
    max_leaves=6,
)


@given(field=st.sampled_from(sorted(resource_schema()["properties"]["spec"]["properties"])), value=JSON)
def test_any_value_gives_a_resource_or_an_error_that_names_a_field(field, value):
    try:
        resource = parse_resource(manifest(**{field: value}))
    except SpecError as error:
        assert error.field.startswith("spec")
    else:
        assert parse_resource(resource.to_wire()) == resource


def test_every_field_explains_itself_and_every_list_in_the_spec_is_bounded():
    def walk(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield f"{path}.{name}", field
            yield from walk(field, f"{path}.{name}")

    properties = resource_schema()["properties"]
    fields = dict([*walk(properties["spec"], "spec"), *walk(properties["status"], "status")])
    assert [path for path, field in fields.items() if not field.get("description")] == []
    lists = [path for path, field in fields.items() if path.startswith("spec") and field.get("type") == "array"]
    assert lists and all("maxItems" in fields[path] for path in lists)
