"""Steps in programs that real torch runs on the null device, with nothing to mark them."""

import pytest

import graphlabel
from tests import null_device
from tests.support import warning_counts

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
