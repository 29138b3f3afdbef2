import csv
import json
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "llmdeployment.yaml"


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("t_s,requests_per_s\n" + "".join(f"{second},2\n" for second in range(0, 3600, 10)))
    return path


def test_the_timetable_is_replayed_from_the_given_start_and_billed_in_gpus(readyby, trace, tmp_path):
    timeline = tmp_path / "timeline.csv"
    ran = readyby(
        "simulate", EXAMPLE, "--trace", trace, "--start", "2027-01-04T07:30Z", "--timeline", timeline, "-o", "json"
    )
    ours, *rivals = json.loads(ran.stdout)["policies"]
    assert (ours["name"], ours["goodputPercent"], ours["replicaStarts"], len(rivals)) == ("readyby", 100, 3, 4)
    assert ours["gpuHours"] == pytest.approx(4 * (2 + 3 * 35 / 60), abs=0.01)
    rows = {row.pop("t_s"): row for row in csv.DictReader(timeline.read_text().splitlines())}
    assert rows["1500"] == {"requests_per_s": "2", "desired": "5", "ready": "2"}
    assert (rows["1485"]["desired"], rows["1800"]["ready"], len(rows)) == ("2", "5", 240)


def test_single_requests_are_replayed_and_the_table_names_only_the_policies_asked_for(readyby, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("arrival_s,input_tokens,output_tokens\n" + "".join(f"{n / 2},900,150\n" for n in range(1200)))
    ran = readyby("simulate", EXAMPLE, "--trace", log, "--policy", "static")
    assert "1,200 requests" in ran.stdout
    assert "always 2" in ran.stdout
    assert "readyby" not in ran.stdout


@pytest.mark.parametrize(
    ("option", "value"),
    [("--policy", "hpa"), ("--start", "Monday"), ("--true-capacity", "nan"), ("--timeline", "no/such/folder.csv")],
)
def test_a_bad_option_is_named(readyby, trace, option, value):
    ran = readyby("simulate", EXAMPLE, "--trace", trace, option, value)
    assert (ran.status, ran.stdout) == (2, "")
    assert option in ran.stderr


def test_the_trace_is_never_overwritten(readyby, trace):
    before = trace.read_text()
    assert readyby("simulate", EXAMPLE, "--trace", trace, "--timeline", trace).status == 2
    assert trace.read_text() == before


def test_a_broken_timetable_is_bad_input(readyby, trace, tmp_path):
    manifest = tmp_path / "broken.yaml"
    manifest.write_text(EXAMPLE.read_text().replace("Europe/London", "London"))
    ran = readyby("simulate", manifest, "--trace", trace)
    assert ran.status == 2
    assert "did you mean Europe/London?" in ran.stderr
