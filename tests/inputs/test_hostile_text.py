"""One manifest with hostile text in every field that takes text, through every command that shows it."""

import json
import re

import pytest
import yaml

from readyby.sources.models_built_in import built_in_config
from tests.cli.test_calibrate import bench
from tests.live.llm import manifest
from tests.sizing.models import LLAMA_8B

NAME = "x'\"; $(id) `id` <script> [red] | \x9b2J \u202e"  # all that a model's name may hold
TEXT = "\x1b[2J\n" + NAME


@pytest.fixture
def files(tmp_path, monkeypatch):
    window = {"name": TEXT, "start": "0 1 * * *", "end": "0 2 * * *", "replicas": 9}
    resource = manifest(
        model={"name": NAME, "servedNames": [NAME], "configMapRef": {"name": "m"}},
        capacity={"requestsPerSecond": 5, "measuredOn": {"gpuType": TEXT}},
        scaling={"maxReplicas": 4, "timetables": [{"name": TEXT, "timeZone": "UTC", "windows": [window]}]},
        overload={"overflow": {"url": "https://hosted.example.com"}},
        engine={"extraArgs": ["--chat-template", TEXT]},
    )
    config = json.dumps(built_in_config(LLAMA_8B) | {"model_type": TEXT})
    config_map = {"kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"config.json": config}}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "llm.json").write_text(json.dumps([resource, config_map]))
    (tmp_path / "result.json").write_text(json.dumps(bench(2, model_id=TEXT)))
    rows = [
        {"t_s": 600 * n, "input_tokens": 99, "output_tokens": 9, "class": TEXT, "model": NAME[n % 2 :]}
        for n in range(18)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "plan llm.json",
        "plan llm.json -o markdown",
        "render llm.json",
        "calibrate llm.json result.json",
        "profile log.jsonl -f llm.json --report page.html",
        "simulate llm.json --trace log.jsonl --policy readyby --report page.html",
    ],
)
def test_no_control_code_reaches_the_terminal_and_no_markup_a_page(readyby, files, command):
    ran = readyby(*command.split())
    assert ran.status == 0, ran.stderr
    # Rendered YAML is data: its writer escapes control codes, and keeps marks of direction.
    assert (ran.stdout.replace("\u202e", "") if "render" in command else ran.stdout).replace("\n", "").isprintable()
    assert ran.stderr.replace("\n", "").isprintable()
    if "markdown" in command:
        assert r"\<script\> \[red\] \|" in ran.stdout and not re.search(r"(?<!\\)<script", ran.stdout)
    if "--report" in command:
        assert "<script> [red]" not in (files / "page.html").read_text()


def test_an_error_shows_hostile_text_without_its_control_codes(readyby, tmp_path):
    (tmp_path / "llm.json").write_text(json.dumps(manifest(model={"name": NAME})))
    ran = readyby("plan", tmp_path / "llm.json")
    assert ran.status == 2 and "<script>" in ran.stderr and ran.stderr.strip().isprintable()


def test_names_and_arguments_are_whole_words_of_the_engine_and_reach_no_shell_or_proxy(readyby, files):
    objects = list(yaml.safe_load_all(readyby("render", "llm.json").stdout))
    engine, gateway = (
        next(x for x in objects if (x["kind"], x["metadata"]["name"]) == ("Deployment", name))
        for name in ("assistant", "assistant-gateway")
    )
    (container,) = engine["spec"]["template"]["spec"]["containers"]
    unexpanded = NAME.replace("$", "$$")  # or the kubelet would fill in $(VAR)
    assert container["command"] == ["vllm", "serve"]
    assert container["args"][:3] + container["args"][-1:] == [unexpanded, "--served-model-name", unexpanded, TEXT]
    assert "`id`" not in json.dumps([container | {"args": []}, gateway, *(x.get("data") for x in objects)])
