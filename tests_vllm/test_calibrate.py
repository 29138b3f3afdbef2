"""`readyby calibrate` beside the real `vllm bench serve` and the real GuideLLM, all on the sandbox's engine."""

import asyncio
import json
import math
import multiprocessing
import socket
import subprocess

import pytest

from sandbox.container import Launch
from sandbox.engine.container import Engine
from sandbox.network import accepts
from sandbox.settings import Settings
from sandbox.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

# The default engine and slo, three times as fast, so that a run of 40 s holds some 600 requests.
SPEED, RUN_SECONDS = 3, 40
TTFT_MILLISECONDS, TPOT_MILLISECONDS = 833, 33
INPUT_TOKENS, OUTPUT_TOKENS = 1150, 240


def serve(port):
    async def run():
        command, settings = ["vllm", "serve", "tiny", f"--port={port}"], Settings(warm_up_seconds=0, speed=SPEED)
        await Engine(Launch("vllm/vllm-openai:v0.33.0", command, {}, "127.0.0.1", 1, {}, settings)).run()

    asyncio.run(run())


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    engine = multiprocessing.get_context("fork").Process(target=serve, args=(port,), daemon=True)
    engine.start()
    wait_for(lambda: accepts("127.0.0.1", port))
    yield f"http://127.0.0.1:{port}"
    engine.kill()


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """One token a word, as the engine counts them."""
    folder = tmp_path_factory.mktemp("tokenizer")
    vocabulary = {word: index for index, word in enumerate(["word", *(f"w{n}" for n in range(5000))])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "word"}
    files = {
        "tokenizer.json": {"added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture
def ttft_milliseconds():
    return TTFT_MILLISECONDS


@pytest.fixture
def calibrate(readyby, tmp_path, ttft_milliseconds):
    slo = {"timeToFirstTokenMilliseconds": ttft_milliseconds, "timePerOutputTokenMilliseconds": TPOT_MILLISECONDS}
    spec = {"model": {"name": "tiny"}, "gpu": {"type": "H100-80GB"}, "sizing": {"tensorParallelSize": 1}, "slo": slo}
    manifest = {"apiVersion": "readyby.dev/v1alpha1", "kind": "LLMDeployment", "metadata": {"name": "a"}, "spec": spec}
    (tmp_path / "llm.yaml").write_text(json.dumps(manifest))

    def run(*arguments):
        ran = readyby("calibrate", tmp_path / "llm.yaml", *arguments, "-o", "json")
        assert ran.status == 0, ran.stderr
        return json.loads(ran.stdout)

    return run


@pytest.fixture
def run_vllm(vllm_bin, vllm_env, tmp_path):
    """Runs the `vllm` command again and again in one process, since importing it takes longer than a run."""
    driver = """
import json, os, sys
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
from vllm.entrypoints.cli.main import main
for line in sys.stdin:
    sys.argv = ["vllm", *json.loads(line)]
    main()
    print("done", file=answers, flush=True)
"""
    command, env = [vllm_bin / "python", "-c", driver], vllm_env | {"VLLM_TARGET_DEVICE": "cpu"}
    with (
        (tmp_path / "vllm.log").open("w") as log,
        subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as vllm,
    ):

        def run(*arguments):
            vllm.stdin.write(json.dumps(arguments).encode() + b"\n")
            vllm.stdin.flush()
            assert vllm.stdout.readline(), (tmp_path / "vllm.log").read_text()[-3000:]

        yield run
        vllm.kill()


def test_the_sweep_agrees_with_vllm_bench_serve(calibrate, url, tokenizer, run_vllm, tmp_path, capsys):
    def bench(rate):
        path = tmp_path / "results" / f"{rate}.json"
        path.parent.mkdir(exist_ok=True)
        run_vllm(
            *("bench", "serve", f"--base-url={url}", "--model=tiny", f"--tokenizer={tokenizer}"),
            *("--dataset-name=random", f"--random-input-len={INPUT_TOKENS}", f"--random-output-len={OUTPUT_TOKENS}"),
            *(f"--request-rate={rate}", f"--num-prompts={round(rate * RUN_SECONDS)}", "--ignore-eos", "--disable-tqdm"),
            *("--goodput", f"ttft:{TTFT_MILLISECONDS}", f"tpot:{TPOT_MILLISECONDS}"),
            *("--save-result", "--save-detailed", f"--result-filename={path}"),
        )
        return json.loads(path.read_text())

    # vLLM's own goodput decides, in a bisection that knows nothing of our answer.
    low, high, passed = 10.0, 22.0, []
    for _ in range(4):
        result = bench(rate := round(math.sqrt(low * high), 1))
        if round(result["request_goodput"] * result["duration"]) >= 0.99 * result["num_prompts"]:
            passed.append(low := rate)
        else:
            high = rate
    assert passed and high < 22

    lengths = (f"--input-tokens={INPUT_TOKENS}", f"--output-tokens={OUTPUT_TOKENS}")
    ours = calibrate(f"--url={url}", *lengths, f"--step-seconds={RUN_SECONDS}")["capacity"]["requestsPerSecond"]
    with capsys.disabled():
        print(f"\nvllm bench serve: {low} req/s (missed at {high}); readyby calibrate: {ours} ({ours / low - 1:+.1%})")
    assert ours == pytest.approx(low, rel=0.1)
    read = calibrate(tmp_path / "results")
    assert [run["offeredRequestsPerSecond"] for run in read["runs"] if run["keptSlo"]] == passed


# On a busy machine GuideLLM stalls for over a second at a time, and counts that as waiting for the first token.
@pytest.mark.parametrize("ttft_milliseconds", [3000])
def test_a_report_of_guidellm_is_read(calibrate, url, tokenizer, vllm_bin, vllm_env, tmp_path):
    report = tmp_path / "benchmarks.json"
    command = (
        *(vllm_bin / "guidellm", "run", "--disable-console", "--backend", f"kind=openai_http,target={url}"),
        *("--profile", "kind=poisson", "--override", "profile.rate", "6,24"),
        *("--constraint", "kind=max_duration,seconds=30", "--tokenizer", f"kind=huggingface_auto,model={tokenizer}"),
        *("--data", f"kind=synthetic_text,prompt_tokens={INPUT_TOKENS},output_tokens={OUTPUT_TOKENS}"),
        *("--output", f"kind=json,path={report}"),
    )
    env = vllm_env | {"GUIDELLM__MAX_WORKER_PROCESSES": "1"}
    ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
    theirs, ours = json.loads(report.read_text())["benchmarks"], calibrate(report)
    assert [run["keptSlo"] for run in ours["runs"]] == [True, False]
    # On a busy machine GuideLLM falls behind the rate that it was asked for, and only what it sent was shown to hold.
    sent = theirs[0]["metrics"]["request_totals"]["total"] / theirs[0]["duration"]
    assert ours["capacity"]["requestsPerSecond"] == pytest.approx(min(6, sent), rel=0.02)
    assert ours["capacity"]["outputTokens"] == OUTPUT_TOKENS
    for benchmark, run in zip(theirs, ours["runs"], strict=True):
        between_tokens = benchmark["metrics"]["inter_token_latency_ms"]["successful"]["percentiles"]["p99"]
        assert run["p99Milliseconds"]["timePerOutputToken"] == pytest.approx(between_tokens, rel=0.02)
        assert run["goodputPercent"] is not None
