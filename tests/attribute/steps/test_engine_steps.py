"""The ranges that vLLM and SGLang put around their steps."""

import pytest

from tests.support import cpu, gpu, launch, rows_by_path, write_trace
from trace_tools.api import summarize
from trace_tools.attribute.steps.engines import is_engine_range, parse_batch


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("execute_new_2_cached_0", "prefill bs=2"),
        ("execute_new_0_cached_4", "decode bs=4"),
        ("execute_new_2_cached_2", "mixed bs=4"),
        ("execute_new_0_cached_0", "idle"),
        ("execute_context_1(512)_generation_7(7)", "mixed bs=8"),
        ("execute_context_0(0)_generation_3(12)", "decode bs=3"),
        ("execute_900_context_2(sq900sk900sqsq5sqsk5)_generation_0(sq0sk0sqsq0sqsk0)", "prefill bs=2"),
        ("step[DECODE bs=32]", "decode bs=32"),
        ("step[EXTEND bs=2 toks=900 c_sq=900 forward_id=7]", "prefill bs=2"),
        ("step[MIXED bs=9]", "mixed bs=9"),
        ("step[TARGET_VERIFY bs=4]", "decode bs=4"),
        ("step[VERIFY bs=4]", "decode bs=4"),
        ("step[IDLE bs=0]", "idle"),
        ("step[decode bs=5]", "decode bs=5"),
        ("step[prefill bs=1 toks=64]", "prefill bs=1"),
        ("step[mixed bs=3 ext=64 dec=2]", "mixed bs=3"),
        ("step[idle]", "idle"),
        ("step[DRAFT_LOOP raw_bs=3 bs=4 topk=1]", "draft bs=3"),
    ],
)
def test_each_spelling(name, title):
    assert is_engine_range(name)
    assert parse_batch(name).title == title


@pytest.mark.parametrize(
    "name", ["execute_model", "execute_new_plan", "step[3]", "step[warmup]", "my step[DECODE bs=1]"]
)
def test_other_ranges_stay_labels(name):
    assert not is_engine_range(name)


def times_by_step(tmp_path, ranges, kernels):
    """`kernels` are `(launched at, duration)`."""
    events = [cpu(*each) for each in ranges]
    for number, (at, duration) in enumerate(kernels, 1):
        events += [launch(number, at), gpu("k", number, at + 5, duration)]
    rows = rows_by_path(summarize(write_trace(tmp_path / "t.json", events), engine_steps=True, by="step"))
    return {"/".join(path): row["time_ns"] // 1000 for path, row in rows.items() if path}


def test_a_step_includes_the_sampling_after_its_range(tmp_path):
    ranges = [("execute_new_1_cached_0", 1000, 50), ("execute_new_0_cached_1", 1200, 50), ("sample", 1260, 20)]
    found = times_by_step(tmp_path, ranges, [(1010, 1), (1100, 2), (1210, 4), (1270, 8)])
    assert found == {"prefill bs=1": 3, "decode bs=1": 12, "decode bs=1/sample": 8}


def test_two_ranges_around_one_step_are_one_step(tmp_path):
    detailed = "execute_2_context_0(sq0)_generation_2(sq2)"
    ranges = [(detailed, 1000, 90), ("step[DECODE bs=2]", 1005, 80), ("step[EXTEND bs=1 toks=9]", 1200, 50)]
    assert times_by_step(tmp_path, ranges, [(1002, 1), (1020, 2), (1210, 4)]) == {"decode bs=2": 3, "prefill bs=1": 4}
    assert summarize(tmp_path / "t.json", engine_steps=True).to_dict()["steps"]["count"] == 2


def test_a_draft_model_runs_within_the_step(tmp_path):
    ranges = [("step[VERIFY bs=2]", 1000, 50), ("step[DRAFT_EXTEND_V2 bs=2]", 1100, 50), ("step[DRAFT bs=2]", 1200, 50)]
    ranges.append(("step[DRAFT_LOOP raw_bs=2 bs=2 topk=1]", 1300, 50))
    assert times_by_step(tmp_path, ranges, [(1010, 1), (1110, 2), (1210, 4), (1310, 8)]) == {"decode bs=2": 15}
