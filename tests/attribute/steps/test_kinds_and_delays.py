"""Kinds of step, their cycle, the warm-up and slow steps."""

import pytest

import graphlabel
from tests.attribute.steps.made_up import ADAM, GEMM, LAYER, Program, model, text_of
from tests.support import ROOT, warning_counts, write_trace

MARKED = pytest.mark.parametrize("marked", [True, False], ids=["marked", "unmarked"])


def steps_of(count, marked=True, before=None, inside=None, after=None):
    """Steps of 190 µs. Each of the last three maps a step's number to what else the program does at that place."""
    program = Program()
    for number in range(count):
        with program.step(marked):
            for more, kernels in ((before, model(2)[:9]), (inside, model(2)[9:]), (after, [])):
                (more or {}).get(number, lambda program: None)(program)
                program.run(*kernels)
    return program


def kinds(summary):
    return {kind.kind: (kind.count, kind.elapsed.mean_ns // 1000) for kind in summary.steps.kinds}


def test_micro_batches_form_a_cycle(tmp_path):
    summary = steps_of(13, after=dict.fromkeys([3, 7, 11], lambda p: p.run(ADAM))).summary(tmp_path)
    assert kinds(summary) == {"micro-batch": (10, 190), "micro-batch+optimizer": (3, 200)}
    cycle = summary.steps.cycle
    assert (cycle.steps, cycle.count, cycle.elapsed.mean_ns) == (
        {"micro-batch": 3, "micro-batch+optimizer": 1},
        3,
        770_000,
    )
    assert "A cycle of 4 steps takes 770 µs" in text_of(summary)


@MARKED
def test_a_periodic_evaluation_is_named_for_its_range(tmp_path, marked):
    program = Program()
    for number in range(16):
        with program.step(marked), program.range(number % 5 == 4 and "evaluate"):
            program.run(*model(2), *[GEMM] * 20 * (number % 5 != 4), *[ADAM] * (number % 5 != 4))
    summary = program.summary(tmp_path)
    assert kinds(summary) == {"training": (13, 400), "evaluate": (3, 190)}
    assert summary.steps.cycle.elapsed.mean_ns == 1_790_000


def test_kinds_in_no_fixed_order_have_no_cycle(tmp_path):
    summary = steps_of(14, after=dict.fromkeys([2, 7, 10], lambda p: p.run(*LAYER * 4))).summary(tmp_path)
    assert kinds(summary) == {"decode": (11, 190), "other": (3, 510)} and summary.steps.cycle is None


def test_a_kernel_more_or_slower_kernels_make_no_other_kind(tmp_path):
    program = Program()
    for number in range(9):
        with program.step():
            program.run(*model(2), *["sum_kernel"] * (number == 2), time=38 if number == 5 else 8)
    steps = program.summary(tmp_path).steps
    assert steps.kinds == () and [(slow.step, slow.cause) for slow in steps.slow] == [(5, "longer kernels")]


ONE_OFF_WORK = {
    "module loading": lambda p: p.load_module(5000),
    "compilation": lambda p: p.spend(5000, "_compile.compile_inner (dynamo_timed)"),
    "autotuning": lambda p: p.spend(5000, "CachingAutotuner.benchmark_all_configs"),
    "the allocator growing": lambda p: p.call("cudaMalloc", 5000),
    "a graph's capture": lambda p: p.call("cudaGraphInstantiate", 5000),
}


@MARKED
@pytest.mark.parametrize("cause", ONE_OFF_WORK)
def test_warm_up_is_set_aside(tmp_path, cause, marked):
    summary = steps_of(8, marked, inside=dict.fromkeys([0, 1], ONE_OFF_WORK[cause])).summary(tmp_path, per_step=True)
    steps = summary.to_dict()["steps"]
    assert steps["warm_up"] == {"count": 2, "elapsed_ns": 10_380_000, "causes": [cause]}
    assert (steps["count"], steps["elapsed"]["max_ns"]) == (6, 190_000)
    assert summary.labels[0].events == 8 * 19 and summary.labels[0].per_step.count == 6
    assert warning_counts(summary) == {}
    assert f"2 steps of warm-up are set aside: 10.4 ms, with {cause}." in text_of(summary)


@pytest.mark.parametrize(("slow", "warm_up"), [([0], 1), ([3], 0), (range(8), 0)])
def test_only_a_graphs_first_launch_is_warm_up(tmp_path, slow, warm_up):
    program = Program()
    for number in range(8):
        with program.step():
            program.run("copy_kernel")
            program.replay(model(2), graph_id=2, launch_time=3000 if number in slow else 1)
    steps = program.summary(tmp_path).steps
    assert (steps.warm_up.count, steps.warm_up.causes) == (warm_up, ("a graph's first launch",) * warm_up)


def test_warm_up_before_the_first_kernel(tmp_path):
    program = steps_of(8, before=dict.fromkeys([0, 1], ONE_OFF_WORK["compilation"]))
    steps = program.summary(tmp_path).steps
    assert (steps.warm_up.count, steps.warm_up.elapsed_ns // 10_000, steps.elapsed.max_ns) == (2, 1038, 190_000)
    assert program.summary(tmp_path, steps="0-3").steps.count == 4


def test_autotuning_that_launches_kernels_makes_no_kind(tmp_path):
    def autotune(program):
        with program.range("benchmark_all_configs"):
            program.run(*["candidate", "memset"] * 30)

    steps = steps_of(6, inside={0: autotune}).summary(tmp_path).steps
    assert (steps.kinds, steps.warm_up.count, steps.warm_up.elapsed_ns) == ((), 1, 790_000)


@MARKED
def test_the_runs_before_a_capture_are_its_warm_up(tmp_path, marked):
    program = Program()
    for number in range(12):
        with program.step(marked):
            program.run("copy_kernel")
            if number == 3:
                program.call("cudaStreamBeginCapture")
                program.run(*model(2), lost=True)
                program.call("cudaStreamEndCapture")
            program.replay(model(2), graph_id=2) if number >= 3 else program.run(*model(2))
    summary = program.summary(tmp_path)
    assert (summary.steps.warm_up.count, summary.steps.count, summary.steps.elapsed.max_ns) == (4, 8, 200_000)
    assert "lost_events" not in warning_counts(summary)


@pytest.mark.parametrize(
    "inside",
    [
        {0: lambda p: p.spend(5000)},
        {0: lambda p: (p.spend(5000), p.call("cudaMalloc", 20))},
        {4: ONE_OFF_WORK["compilation"]},
        {n: lambda p, n=n: p.call("cudaMalloc", 500 if n else 800) for n in range(8)},
    ],
    ids=["slowness alone", "a trifle beside it", "in the middle", "in every step"],
)
def test_what_is_no_warm_up(tmp_path, inside):
    steps = steps_of(8, inside=inside).summary(tmp_path).steps
    assert (steps.warm_up.count, steps.count) == (0, 8)


def test_the_only_step_of_a_kind_is_shown_with_its_one_off_work(tmp_path):
    program = Program()
    for number in range(6):
        with program.range("execute_new_0_cached_2" if number else "execute_new_2_cached_0"):
            program.run(*model(2))
            with program.range("aten::sort", "cpu_op"):
                program.spend(10) if number else (program.load_module(1000), program.spend(4000))
                program.run("sort_kernel")
    summary = program.summary(tmp_path)
    assert summary.steps.warm_up.count == 0 and kinds(summary) == {"decode": (5, 210), "prefill": (1, 5200)}
    assert "5.01 ms of it in a first call of aten::sort (with module loading)" in text_of(summary)


@pytest.mark.parametrize("place", ["before", "inside", "after"])
def test_a_slow_step_is_named_with_what_the_cpu_did(tmp_path, place):
    summary = steps_of(9, **{place: {5: lambda p: p.spend(3000, "save_checkpoint")}}).summary(tmp_path, per_step=True)
    ((slow,),) = [summary.steps.slow]
    assert (slow.step, slow.elapsed_ns, slow.usual_ns, slow.cause) == (5, 3_190_000, 190_000, "save_checkpoint")
    assert "Step 5 is slow: 3.19 ms where 190 µs is usual, with 3.00 ms in save_checkpoint." in text_of(summary)


def test_per_step_names_the_step_that_took_longest_and_not_that_with_most_kernel_time(tmp_path):
    program = steps_of(7, inside={2: lambda p: p.run(GEMM), 4: lambda p: p.spend(40)})
    assert "The slowest is step 4" in text_of(program.summary(tmp_path, per_step=True))


def test_an_engine_s_time_per_batch_size_and_its_tokens(tmp_path):
    program = Program()
    for prompt, requests, time in [(900, 0, 98)] + [(0, 8, 8)] * 3 + [(0, 32, 18)] * 3:
        with program.range(f"execute_context_{int(prompt > 0)}({prompt})_generation_{requests}({requests})"):
            program.run(*[GEMM] * 10, time=time)
    summary = program.summary(tmp_path)
    prefill, decode = sorted(summary.steps.kinds, key=lambda kind: kind.count)
    assert (prefill.tokens, prefill.tokens_per_second, decode.tokens) == (900, 900_000, 20)
    assert [(b.batch, b.elapsed.mean_ns, b.tokens_per_second) for b in decode.batches] == [
        (8, 100_000, 80_000),
        (32, 200_000, 160_000),
    ]
    assert "By batch size: 100 µs at 8, 200 µs at 32." in text_of(summary)
    assert program.summary(tmp_path, engine_steps=False).steps.kinds != summary.steps.kinds


def test_a_pass_in_no_range_is_a_dummy_step(tmp_path):
    program = Program()
    for number in range(9):
        with program.range(number % 4 == 0 and "execute_context_0(0)_generation_4(4)"):
            program.replay(LAYER, graph_id=2)
    assert kinds(program.summary(tmp_path)) == {"decode": (3, 80), "dummy": (6, 80)}


def test_the_sample_has_one_kind_and_no_warm_up():
    steps = graphlabel.summarize(ROOT / "samples/decode_step.json.gz").steps
    assert (steps.count, steps.kinds, steps.cycle, steps.warm_up.count) == (10, (), None, 0)


def test_batches_of_any_length_are_of_one_kind(tmp_path):
    program = Program()
    for length in (10, 11, 9, 30, 12, 8, 13, 7):
        with program.step():
            program.run(*model(2), time=length, grid=length)
    assert program.summary(tmp_path).steps.kinds == ()


def test_a_lone_step_s_long_wait_for_the_cpu_is_not_played_down(tmp_path):
    summary = steps_of(1, before={0: lambda p: p.spend(5000, "preprocess")}).summary(tmp_path)
    assert "The one step takes 5.19 ms: compute 152 µs (3%), idle 5.04 ms (97%)." in text_of(summary)


def test_a_rank_whose_steps_are_all_alike_counts_with_the_usual_kind(tmp_path):
    for rank, after in enumerate(({}, {2: lambda p: p.run(*LAYER * 4)})):
        write_trace(tmp_path / f"rank{rank}.json", steps_of(6, after=after).events)
    assert kinds(graphlabel.summarize(tmp_path, jobs=1)) == {"decode": (11, 190), "other": (1, 510)}
