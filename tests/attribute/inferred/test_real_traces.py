"""The layers of real models, whose number their papers and their captures give."""

import pytest

from tests.attribute.inferred.models import blocks
from tests.support import rows_by_path, shared
from trace_tools.api import summarize


@pytest.mark.parametrize(
    ("name", "layers", "kernels", "first"),
    [
        ("traces/vllm_nv_a.json.gz", 24, 17, "rsqrt"),
        ("traces/tl_sglang_decode_replay.json.gz", 36, 15, "rmsnorm"),
        ("traces/tl_vllm_piecewise_replay.json.gz", 24, 17, "Rmsnorm"),
        ("traces/tl_h100_qwen.json.gz", 24, 49, "copy"),
        ("cases/flops/tl_h100_vit.json.gz", 12, 12, "layer_norm"),
    ],
)
def test_the_blocks_are_the_layers(name, layers, kernels, first):
    found = next(rows for path, rows in blocks(shared(name), engine_steps=True).items() if path == "A")
    assert (len(found), len(found[1]["positions"])) == (layers, kernels)
    assert first in found[1]["positions"][0]


def test_a_decode_layer_of_gpt_oss_is_mostly_its_two_marlin_calls():
    found = blocks(trace := shared("traces/vllm_nv_a.json.gz"), engine_steps=True, steps="2-15")["A"]
    assert sum(row["time_ns"] for row in found) / (24 * 14) == pytest.approx(369_000, rel=0.005)
    rows = rows_by_path(summarize(trace, engine_steps=True, repeats=True, steps="2-15"))
    marlin = [row["time_ns"] for path, row in rows.items() if path[:1] == ("(block A.5)",) and "Marlin" in path[-1]]
    assert len(marlin) == 2
    assert 0.55 < sum(marlin) / found[5]["time_ns"] < 0.7


def test_blocks_agree_with_the_layers_that_a_capture_proves():
    replay, capture = (shared(f"traces/tl_sglang_decode_{which}.json.gz") for which in ("replay", "capture"))
    proven = {path[-1]: row for path, row in rows_by_path(summarize(replay, labels=capture)).items() if path}
    layers = [proven[f"Qwen3DecoderLayer_{number}"] for number in range(36)]
    inferred = blocks(replay, engine_steps=True)["A"]
    assert [(row["events"], row["time_ns"]) for row in inferred] == [(row["events"], row["time_ns"]) for row in layers]
