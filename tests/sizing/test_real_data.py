"""Against what vLLM's own planner answered, real configs, and real start-ups."""

import json

import pytest

from benchmarks.sizing import records, scores
from readyby.sizing.overhead import FIT
from readyby.sizing.releases import release_of
from readyby.sizing.startup import predict_startup
from readyby.sizing.units import GIB
from readyby.sources.models_built_in import built_in_config
from tests.sizing.models import figures, sized


def ours(folder, row):
    config = json.loads((folder / "kv-oracle-configs" / f"{row['model']}.json").read_text())
    flags = f"-tp {row['tp']} -pp {row['pp']} --kv-cache-dtype {row['kv_dtype']} {row['extra_args']}".split()
    given = ["--kv-cache-memory-bytes", str(max(1, row["available_bytes"]))]
    return predict_startup(config, row["gpu"], release_of(None, row["vllm"]), [*flags, *given])


def test_tokens_blocks_and_refusals_equal_those_of_vllms_planner(shared_data):
    folder = shared_data / "vllm"
    rows = [json.loads(line) for line in (folder / "kv-oracle.jsonl").read_text().splitlines()]
    # Left out: a layout wider than a node with no --nnodes, which Readyby never renders.
    rows = [row for row in rows if "World size" not in row.get("error", "")]
    assert len(rows) > 90
    for row in rows:
        startup = ours(folder, row)
        engine, memory = startup.engine, startup.memory
        # The oracle was handed its free bytes, so only the planner's own check applies, not whether weights fit.
        is_refused = memory is None or memory.pool.blocks_in(memory.stage_kv_cache_bytes) < memory.pool.blocks_for(
            1, engine.max_model_len
        )
        assert is_refused == ("error" in row), row
        if is_refused:
            continue
        assert (memory.tokens, memory.blocks) == (row["tokens"], row["num_blocks"]), row
        settings = engine.max_model_len, engine.batched_tokens, engine.sequences, engine.tokens_in_flight
        assert settings == tuple(
            row[key] for key in ("max_model_len", "max_num_batched_tokens", "max_num_seqs", "in_flight_tokens")
        ), row
        rope_table = engine.shape.context.rope_table_elements * engine.element_bytes
        weights = [stage - rope_table for stage in memory.stage_weights_bytes]
        assert weights == pytest.approx(row["param_bytes_per_stage"], rel=0.015), row


def test_every_real_config_gets_a_plan_that_holds(shared_data):
    paths = sorted((shared_data / "models").glob("*/*/config.json"))
    assert len(paths) > 80
    for path in paths:
        sizing = sized(config=json.loads(path.read_text()))
        assert sizing.working.trial.holds, path
        assert not any("unknown" in warning for warning in sizing.warnings), path


def test_the_built_in_table_plans_as_the_real_configs_do(shared_data):
    compared = 0
    for path in (shared_data / "models").glob("*/*/config.json"):
        name = "/".join(path.parts[-3:-1])
        if built_in_config(name):
            real = figures(sized(name, config=json.loads(path.read_text())).plan)
            assert figures(sized(name).plan) == pytest.approx(real, rel=0.01), name
            compared += 1
    assert compared > 20


def test_the_shipped_constants_are_the_fitted_ones_and_meet_the_targets(shared_data):
    startups = records.startups(shared_data)
    found, refitted = scores.cases(startups)
    assert vars(FIT) == pytest.approx(vars(refitted), abs=0.03)
    cache = scores.cache_errors(found, lambda case: case.shipped.kv_cache_bytes / GIB)
    assert cache.median <= 2
    assert cache.p90 <= 7
    assert scores.weight_errors(startups, lambda memory: memory.weights_bytes / GIB).p90 <= 2
    assert scores.weight_errors(records.quantized_weights(shared_data), lambda x: x.weights_bytes / GIB).p90 <= 5
    assert not any(record.sized().fits for record in startups if not record.started)
    started = scores.with_cache(found)
    assert sum(scores.keeps_promise(case, case.shipped) for case in started) >= 0.97 * len(started)
