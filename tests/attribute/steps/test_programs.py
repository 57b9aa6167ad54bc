"""Steps in programs that real torch runs on the null device, with nothing to mark them."""

import os

import pytest

import graphlabel
from tests import null_device
from tests.run.support import run_in, script
from tests.support import ROOT, warning_counts

pytestmark = null_device.required()

#: Each program, with the number of steps of each kind that it runs. None for a single pass.
EXPECTED = {
    "training": {"": 6},
    "two_training_steps": {"": 2},
    "accumulation": {"": 4},
    "evaluation": {"training": 12, "forward-only": 3},
    "generation": {"prefill": 1, "decode": 11},
    "three_generations": {"prefill": 3, "decode": 15},
    "benchmark_with_synchronisation": {"": 8},
    "benchmark_of_a_small_model": {"": 20},
    "benchmark_of_a_product": {"": 30},
    "benchmark_that_logs": {"": 20},
    "one_training_step": None,
    "one_pass_through_blocks": None,
    "one_pass_through_an_mlp": None,
    "one_pass_through_an_encoder": None,
    "one_pass_through_a_language_model": None,
}


def summary_of(name, folder, **how):
    from tests.attribute.steps import programs

    return graphlabel.summarize(programs.record(getattr(programs, name), folder / "t.json", **how))


@pytest.mark.parametrize("name", EXPECTED)
def test_the_loop_of_each_program(tmp_path, name):
    summary = summary_of(name, tmp_path)
    steps = summary.steps
    # The allocator may grow in the first step, and the machine may be slow just then.
    counts = {kind.kind: kind.count for kind in steps.kinds} or {"": steps.count}
    counts[max(counts, key=counts.get)] += steps.warm_up.count
    assert (counts if steps.unit == "inferred" else None) == EXPECTED[name]
    assert "lost_events" not in warning_counts(summary)


def test_marked_micro_batches_form_a_cycle(tmp_path):
    cycle = summary_of("accumulation", tmp_path, marked=True).steps.cycle
    assert cycle.steps == {"micro-batch": 3, "micro-batch+optimizer": 1}


def test_the_eager_runs_and_the_capture_are_the_warm_up(tmp_path):
    summary = summary_of("capture_then_replays", tmp_path, marked=True)
    assert (summary.steps.warm_up.count, summary.steps.count) == (4, 8)
    assert "a graph's capture" in summary.steps.warm_up.causes and "lost_events" not in warning_counts(summary)


def test_a_pause_in_the_middle_is_named(tmp_path):
    slowest = summary_of("pause_in_step_4", tmp_path, stack=True).steps.slow[0]
    assert (slowest.step, slowest.cause) == (4, "<built-in function sleep>")


STATIC_CACHE = """
import torch, transformers
from tests.attribute.steps.programs import generates, language_model

model = language_model(num_hidden_layers=2)
generates(model, 10)
model.forward = torch.compile(model.forward, backend="cudagraphs")  # Inductor would take a minute.
prompt = torch.ones(1, 1, dtype=torch.long).cuda()
with torch.no_grad():
    model.generate(prompt, max_new_tokens=10, pad_token_id=0, cache_implementation="static", disable_compile=True)
"""


def test_run_gives_the_time_per_token_of_generate_with_a_static_cache(tmp_path):
    pytest.importorskip("transformers", "5", reason="with transformers 4 and torch 2.5, this program replays no graph")
    env = null_device.environment()
    env["PYTHONPATH"] = os.pathsep.join([env["PYTHONPATH"], str(ROOT)])
    done = run_in(tmp_path, "-o", "t.json", "--replays", 6, script(tmp_path, STATIC_CACHE), env=env)
    assert done.returncode == 0 and "A step takes" in done.stdout, done.stderr
    summary = graphlabel.summarize(tmp_path / "t.json")
    assert (summary.steps.unit, summary.steps.elapsed.count, summary.graphs[0].replays) == ("inferred", 5, 6)
