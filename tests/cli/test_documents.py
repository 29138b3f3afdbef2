import io
import json
import sys
from pathlib import Path

import pytest
import yaml

from readyby.api.errors import InputError
from readyby.cli.documents import read_manifests, read_one
from tests.live.llm import manifest

YAML = """\
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: assistant}
spec:
  model: {name: a/b}
  gpu: {type: L40S}
  capacity: {outputTokensPerSecond: 1e3}
  scaling:
    maxReplicas: 2
    timetables:
      - name: a
        timeZone: UTC
        exceptDates: [2026-12-25, 2026-12-26T00:00:00Z]
        windows: [{name: b, from: 2027-03-01T06:00:00, until: 2027-03-01 08:00, replicas: 2}]
"""


def names(*paths):
    return [resource.metadata.name for resource in read_manifests(paths).resources]


@pytest.mark.parametrize(
    "content",
    [YAML.encode(), YAML.encode("utf-8-sig"), YAML.encode("utf-16"), YAML.replace("\n", "\r\n").encode()],
    ids=["plain", "bom", "utf-16", "crlf"],
)
def test_dates_and_numbers_are_read_as_kubectl_reads_them(tmp_path, content):
    (tmp_path / "a.yaml").write_bytes(content)
    spec = read_one(tmp_path / "a.yaml")[0].spec
    timetable = spec.scaling.timetables[0]
    assert spec.capacity.output_tokens_per_second == 1000
    assert timetable.except_dates == ("2026-12-25", "2026-12-26T00:00:00Z")
    assert timetable.windows[0].from_ == "2027-03-01T06:00:00"


def test_folders_lists_several_documents_and_other_kinds(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / ".git").mkdir()
    (tmp_path / "a.yaml").write_text(yaml.dump_all([{"kind": "Secret"}, None, manifest("one"), "text"]))
    (tmp_path / "deep" / "b.json").write_text(json.dumps({"kind": "List", "items": [manifest("two")]}, indent="\t"))
    (tmp_path / ".git" / "c.yaml").write_text("{")
    (tmp_path / "README.md").write_text("{")
    assert names(tmp_path) == ["one", "two"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(YAML.encode())))
    assert names(Path("-")) == ["assistant"]


EXPLODING = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: [\n", "line 2: not valid YAML"),
        (b"kind: Service", "found no object of kind LLMDeployment"),
        (b"name: \xe9", "is not UTF-8 text"),
        (
            YAML.replace("maxReplicas", "maxReplica").encode(),
            "a.yaml: assistant: spec.scaling.maxReplicas: is required",
        ),
        ((YAML + EXPLODING).encode(), "check its YAML aliases"),
        (b"kind: LLMDeployment\nspec: &a {model: *a}", "check its YAML aliases"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_sentence(tmp_path, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        names(tmp_path / "a.yaml")
