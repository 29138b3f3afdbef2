"""Given the same free bytes, Readyby counts the tokens that vLLM's planner counts, and refuses what vLLM refuses."""

import json

import pytest

from readyby.sizing.releases import release_of
from readyby.sizing.startup import predict_startup
from tests.conftest import ROOT

FREE_BYTES = 60 * 2**30
MODELS = ROOT.parent / "shared" / "data" / "models"
NAMES = sorted("/".join(path.parts[-3:-1]) for path in MODELS.glob("*/*/config.json"))
# vLLM cannot read this config without code from the model's repository.
NEEDS_REMOTE_CODE = "nvidia/Llama-3_3-Nemotron-Super-49B-v1"


@pytest.fixture
def disagreement(ask_vllm, monkeypatch):
    def compare(name, flags):
        config, release = json.loads((MODELS / name / "config.json").read_text()), release_of(None, None)
        length = min(predict_startup(config, "H100", release, []).engine.max_model_len, 131072)
        arguments = ["--max-model-len", str(length), "--allow-deprecated-quantization", *flags.split()]
        real = ask_vllm([MODELS / name, "--skip-tokenizer-init", *arguments], "planned", free_bytes=FREE_BYTES)
        with_cache = [*arguments, f"--kv-cache-memory-bytes={FREE_BYTES}"]
        memory = predict_startup(config, "H100", release, with_cache).memory
        tokens = memory.tokens if memory and memory.blocks >= memory.pool.blocks_for(1, length) else None
        if tokens != real.get("tokens"):
            return f"{flags}: Readyby counts {tokens}, and vLLM answers {real}"
        if tokens:
            # vLLM's figure has no rope table, no rounding by the allocator, and not all of MXFP4's padding.
            rope_table = memory.engine.shape.context.rope_table_elements * memory.engine.element_bytes
            weights = [stage - rope_table for stage in memory.stage_weights_bytes]
            with monkeypatch.context() as unpadded:
                unpadded.setattr("readyby.sizing.weights._MXFP4_WIDTH_MULTIPLE", {})
                unpadded.setattr("readyby.sizing.weights._MXFP4_HIDDEN_MULTIPLE", 1)
                least = predict_startup(config, "H100", release, with_cache).memory.stage_weights_bytes
            rounding = 4 * 2**20 * len(memory.engine.shape.layers)
            spans = zip(least, weights, real["parameter_bytes"], strict=True)
            nearest = [min(max(theirs, low - rope_table), high) for low, high, theirs in spans]
            if nearest != pytest.approx(real["parameter_bytes"], rel=0.02, abs=rounding):
                return f"{flags}: Readyby has weights of {weights}, and vLLM {real['parameter_bytes']}"
        return None

    return compare


@pytest.mark.parametrize("name", [name for name in NAMES if name != NEEDS_REMOTE_CODE])
def test_a_real_config_at_tp_1_to_8(disagreement, name):
    assert not list(filter(None, (disagreement(name, f"-tp {ways}") for ways in range(1, 9))))


@pytest.mark.parametrize("flags", ["-tp 2 -pp 3", "-tp 2 --kv-cache-dtype fp8", "-tp 4 -ep --no-enable-prefix-caching"])
@pytest.mark.parametrize(
    "name",
    [
        "Qwen/Qwen3-30B-A3B-FP8",
        "Qwen/Qwen3.5-35B-A3B",
        "deepseek-ai/DeepSeek-V3.2",
        "google/gemma-4-26B-A4B",
        "meta-llama/Llama-4-Scout-17B-16E-Instruct",
        "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
        "openai/gpt-oss-20b",
    ],
)
@pytest.mark.usefixtures("shared_data")
def test_pipelines_fp8_caches_and_whole_experts(disagreement, name, flags):
    assert disagreement(name, flags) is None
