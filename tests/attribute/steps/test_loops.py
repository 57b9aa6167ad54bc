"""The loop of a trace that marks no steps."""

import random

import pytest

from tests.attribute.seeds import seeds
from tests.attribute.steps.made_up import (
    ADAM,
    ARGMAX,
    ATTENTION,
    EMBEDDING,
    GELU,
    GEMM,
    LAYER,
    NORM,
    Program,
    model,
    text_of,
)


def found(program, folder, **options):
    steps = program.summary(folder, **options).steps
    return (steps.count, steps.main.elapsed.median_ns // 1000) if steps.unit == "inferred" else steps.unit


def repeated(turn, turns, before=(), after=(), then=lambda program: None):
    program = Program()
    program.run(*before)
    for _ in range(turns):
        program.run(*turn)
        then(program)
    program.run(*after)
    return program


def synchronise(program):
    program.call("cudaDeviceSynchronize")


def test_a_step_is_a_token_and_not_a_layer(tmp_path):
    program = repeated(model(4), 12, before=["fill_kernel"] * 3)
    assert found(program, tmp_path) == (12, 350)
    assert "inferred" in text_of(program.summary(tmp_path))


def test_a_prefill_is_the_first_step_and_of_its_own_kind(tmp_path):
    program = Program()
    program.run(*model(4), time=98, grid=64)
    for _ in range(11):
        program.run(*model(4))
    steps = program.summary(tmp_path).steps
    assert [(kind.kind, kind.count, kind.elapsed.mean_ns) for kind in steps.kinds] == [
        ("decode", 11, 350_000),
        ("prefill", 1, 3_500_000),
    ]


@pytest.mark.parametrize("variant", [lambda token: token // 6, lambda token: token % 2], ids=["later", "in turns"])
def test_a_library_may_pick_other_kernels_as_the_sequence_grows(tmp_path, variant):
    program = Program()
    for token in range(12):
        program.run(*(name + "_split" * variant(token) if name in (ATTENTION, GEMM) else name for name in model(4)))
    assert found(program, tmp_path) == (12, 350)
    assert program.summary(tmp_path).steps.kinds == ()


@pytest.mark.parametrize(
    "program",
    [
        repeated(model(32), 1),
        repeated(LAYER, 24),
        repeated(LAYER, 24, [EMBEDDING], [GEMM], then=synchronise),
        repeated([GEMM, GELU], 24, ["patchify"], ["head"]),
        repeated(["multiply", "add", "root"], 300, before=LAYER * 4),
    ],
    ids=["model", "bare layers", "layers that synchronise", "unknown ends", "loop over parameters"],
)
def test_a_single_pass_has_no_loop(tmp_path, program):
    assert found(program, tmp_path) == "trace"


def test_ranges_tell_steps_from_layers(tmp_path):
    for name, expected in (("iteration {}", (6, 80)), ("blocks.{}", "trace"), ("block", "trace")):
        program = Program()
        for turn in range(6):
            with program.range(name.format(turn)):
                program.run(*LAYER)
        assert found(program, tmp_path) == expected


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (repeated([GEMM], 30), (30, 10)),
        (repeated([GEMM, GELU], 30, before=["distribution_normal"]), (30, 20)),
        (repeated(LAYER, 9, then=synchronise), (9, 80)),
        (repeated(LAYER * 3, 9, then=synchronise), (9, 240)),
        (repeated(LAYER, 201), (201, 80)),
        (repeated([GEMM, GELU, GEMM, GELU, GEMM], 20), (20, 50)),
        (repeated([*LAYER * 8, "scheduler"], 5, before=[EMBEDDING, *LAYER]), (5, 650)),
    ],
    ids=["product", "set-up", "a layer", "three layers", "too many for layers", "nothing comes once", "diffusion"],
)
def test_benchmark_loops(tmp_path, program, expected):
    assert found(program, tmp_path) == expected


def test_a_step_ends_with_the_optimizer_however_many_passes_it_has(tmp_path):
    assert found(repeated([*model(2) * 4, ADAM], 5), tmp_path) == (5, 770)


def test_an_epoch_is_no_step(tmp_path):
    assert found(repeated([*[*model(2), ADAM] * 10, "shuffle"], 3), tmp_path) == (30, 200)


@pytest.mark.parametrize(("training", "validation"), [(6, 3), (3, 1), (20, 5)])
def test_nor_is_an_epoch_that_ends_with_shorter_validation_batches(tmp_path, training, validation):
    program = Program()
    for _ in range(2):
        for batch in range(training + validation):
            program.spend(20, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__")
            program.run(*model(2), *([GEMM, "layer_norm_grad_kernel"] * 12 + [ADAM]) * (batch < training))
    kinds = program.summary(tmp_path).steps.kinds
    # A training step has 44 kernels of 10 µs, a validation batch 19, and each waits 20 µs for its data.
    assert sorted((kind.count, kind.elapsed.mean_ns) for kind in kinds) == [
        (2 * validation, 210_000),
        (2 * training, 460_000),
    ]


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("seed", seeds(8))
def test_a_server_that_picks_a_graph_for_each_request(tmp_path, seed, has_ids):
    """Graph n has the same 24 kernels as the others, which take 4n µs each."""
    program, picked = Program(), random.Random(seed).choices([1, 2, 3], k=30)
    for graph in picked:
        program.run("Memcpy HtoD (Pinned -> Device)")
        program.replay(LAYER * 3, graph_id=graph * has_ids, time=4 * graph, grid=graph)
        program.call("cudaStreamSynchronize")
    steps = program.summary(tmp_path).steps
    expected = [(1000 * (10 + 24 * (2 + 4 * graph)), picked.count(graph)) for graph in (1, 2, 3)]
    assert sorted((kind.elapsed.mean_ns, kind.count) for kind in steps.kinds) == expected
    assert {kind.kind for kind in steps.kinds} == {f"graph {'id ' * has_ids}{n}" for n in (1, 2, 3)}


@pytest.mark.parametrize("layers", [(3, 3), (1, 8), (8, 2, 4)])
def test_a_benchmark_that_replays_one_graph_after_another(tmp_path, layers):
    program = Program()
    for graph, count in enumerate(layers, start=1):
        for _ in range(6):
            program.replay(LAYER * count, graph_id=graph, time=10 * graph - 2)
    kinds = program.summary(tmp_path).steps.kinds
    expected = {(f"graph id {graph}", 6, 80_000 * graph * count) for graph, count in enumerate(layers, start=1)}
    assert {(kind.kind, kind.count, kind.elapsed.mean_ns) for kind in kinds} == expected


@pytest.mark.parametrize("graph_ids", [range(1, 21), [0] * 20], ids=["a graph each", "two sorts without ids"])
def test_the_graphs_of_a_single_pass_are_no_loop(tmp_path, graph_ids):
    program = Program()
    for layer, graph in enumerate(graph_ids):
        program.replay([NORM, GEMM, GELU, GEMM, *[GEMM] * (not graph and layer > 4)], graph_id=graph)
        program.run(ATTENTION)
    program.run(GEMM + "_of_the_head")
    assert program.summary(tmp_path).steps.unit == "trace"


def test_two_graphs_that_take_turns_with_the_same_work_are_one_kind(tmp_path):
    program = Program()
    for step in range(10):
        with program.step():
            program.replay(LAYER * 3, graph_id=1 + step % 2)
    assert not program.summary(tmp_path).steps.kinds


def test_a_trace_may_begin_and_end_in_the_middle_of_a_step(tmp_path):
    for rest in (9, 19):
        steps = repeated(model(4), 5, before=model(4)[20:], after=model(4)[:rest]).summary(tmp_path).steps
        assert (steps.count, steps.elapsed.count, steps.elapsed.max_ns, steps.time_ns) == (5, 5, 350_000, 1_400_000)


def test_a_trace_of_the_gpu_alone(tmp_path):
    program = repeated(model(4), 6)
    program.events = [event for event in program.events if event["cat"] == "kernel"]
    assert found(program, tmp_path) == (6, 350)


def test_replays_with_eager_work_between_them(tmp_path):
    program, alone = Program(), Program()
    for _ in range(5):
        program.replay(LAYER, graph_id=2)
        program.run(ARGMAX)
        alone.replay(LAYER, graph_id=2)
    assert found(program, tmp_path) == (5, 90)
    assert found(alone, tmp_path) == "replay"


def test_the_pieces_of_one_pass_are_no_steps(tmp_path):
    program = Program()
    program.replay([EMBEDDING, NORM, GEMM])
    for _ in range(12):
        program.run(ATTENTION)
        program.replay([GEMM, NORM, GEMM, GELU, GEMM, NORM, GEMM])
    assert found(program, tmp_path) == "trace"


@pytest.mark.parametrize("seed", seeds(30))
def test_random_programs(tmp_path, seed):
    """Models of any depth, with set-up before them, and now and then a kernel more or another in its place."""
    rng = random.Random(seed)
    layer = [*LAYER, *rng.choices(["add", "cast", "rope", GEMM], k=rng.randrange(6))]
    rng.shuffle(layer)
    layers, turns, program = rng.randint(2, 12), rng.choice([1, 3, 4, 7, 20]), Program()
    program.run(*rng.choices(["fill", "cast", "add", "arange"], k=rng.randrange(12)))
    for _ in range(turns):
        for name in [EMBEDDING, "cast", *layer * layers, NORM, GEMM, ARGMAX, "add"]:
            program.run(name + "_v2" * (name == GEMM and rng.random() < 0.05), *["cast"] * (rng.random() < 0.01))
    steps = program.summary(tmp_path).steps
    assert (steps.unit, steps.count) == (("inferred", turns) if turns > 1 else ("trace", 1))


@pytest.mark.parametrize(("label", "count"), [("embedding_kernel", 6), ("aten::norm", 6), ("flash_*", 12), ("one", 6)])
def test_a_step_label_may_name_a_kernel_an_op_or_a_function(tmp_path, label, count):
    program = Program()
    for _ in range(6):
        with program.range("train.py(3): one", "python_function"):
            with program.range("aten::norm", "cpu_op"):
                program.run(NORM)
            program.run(*model(2))
    steps = program.summary(tmp_path, step_label=label).steps
    assert (steps.unit, steps.count) == ("step", count)
    assert count == 12 or steps.elapsed.median_ns == 200_000


def test_the_two_phases_of_a_gan_are_one_step(tmp_path):
    assert found(repeated([*LAYER * 5, ADAM, "clip", *LAYER * 4, ADAM], 6), tmp_path) == (6, 750)


def test_a_block_of_like_convolutions_is_no_step(tmp_path):
    program = Program()
    for _ in range(5):
        program.run("conv2d_stem", "max_pool")
        for stage in range(4):
            program.run(*["conv2d_kernel", "batch_norm_kernel", "relu_kernel"] * 12, grid=stage + 1)
    assert found(program, tmp_path) == (5, 1460)


@pytest.mark.parametrize("seed", seeds(30))
def test_whatever_a_program_does_its_steps_add_up(tmp_path, seed):
    """A random turn is repeated, with random things in between, lost records and launches that were not recorded."""
    rng = random.Random(seed)
    calls = ["cudaDeviceSynchronize", "cudaMalloc", "cudaStreamBeginCapture", "cudaStreamEndCapture"]
    actions = [
        *(lambda p, name=name: p.run(name, lost=rng.random() < loss) for name in [*model(1), ADAM, "other"]),
        *(lambda p, name=name: p.call(name, rng.choice([1, 2000])) for name in calls),
        lambda p: p.replay(LAYER[: rng.choice([3, 8, 8, 8])], rng.choice([0, 2, 2]), lost=rng.random() < loss),
        lambda p: p.load_module(3000),
    ]
    loss, noise, marked, program = rng.choice([0, 0, 0.05]), rng.choice([0, 0.1, 0.5]), rng.random() < 0.3, Program()
    turn = rng.choices(actions, k=rng.randint(1, 9))
    for _ in range(rng.randint(1, 9)):
        with program.step(marked):
            for action in turn:
                (rng.choice(actions) if rng.random() < noise else action)(program)
    unrecorded = rng.choice([0, 0, 0.1, 0.9])
    program.events = [e for e in program.events if "Launch" not in e["name"] or rng.random() >= unrecorded]
    summary = program.summary(tmp_path, per_step=True, auto=True)
    steps = summary.to_dict()["steps"]
    assert steps["time_ns"] <= summary.labels[0].time_ns and str(summary)
    if steps["kinds"]:
        assert [sum(kind[field] for kind in steps["kinds"]) for field in ("count", "time_ns")] == [
            steps["count"],
            steps["time_ns"],
        ]


def test_part_of_one_backward_pass_has_no_loop(tmp_path):
    program = Program()
    for _ in range(10):
        with program.range("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
            program.run(GEMM, GEMM, NORM)
        program.run("add_kernel")  # Older traces have no range around the sum of a gradient.
    assert found(program, tmp_path) == "trace"


def train(program, layers=6, first_layer=0, update=True):
    """500 µs with the defaults. With a `first_layer`, it begins so far into the backward pass."""
    if not first_layer:
        with program.range("load_batch"):
            program.run("input_kernel")
        program.run(*[GEMM, NORM, GELU] * layers)
    for _ in range(first_layer, layers):
        with program.range("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
            program.run(GEMM, GEMM)
    with program.range("optimizer.step"):
        program.run(*[ADAM] * (19 if update else 1))


def test_two_ranges_that_sound_like_steps_do_not_cut_a_step_in_two(tmp_path):
    program = Program()
    train(program)
    train(program, update=False)
    assert found(program, tmp_path) in ("trace", (1, 500))


def test_a_trace_that_begins_in_a_backward_pass_gets_no_short_step(tmp_path):
    program = Program()
    train(program, first_layer=3)
    train(program)
    program.run("input_kernel", *[GEMM, NORM, GELU] * 2)
    assert found(program, tmp_path) in ("trace", (1, 500))


def test_launches_that_only_share_an_op_are_no_turns(tmp_path):
    program = Program()
    for name in [GEMM, GELU, GEMM, ATTENTION, NORM, GEMM, "copy_kernel", GELU, NORM, ATTENTION, GEMM]:
        with program.range("aten::empty", "cpu_op"):
            program.run(name)
    assert found(program, tmp_path) == "trace"


def test_the_helpers_of_a_convolution_do_not_make_its_layer_a_model(tmp_path):
    layer = [*["batched_transpose_32x32_half"] * 12, "igemm_fwd_gtcx2_nhwc_bf16", "batch_norm_kernel"] * 2
    assert found(repeated([*layer, GELU], 3), tmp_path) == "trace"


def test_what_prepares_a_graph_is_no_step(tmp_path):
    program = Program()
    program.run("input_kernel", GEMM, GEMM, GEMM)
    program.run("input_kernel", "fill_kernel", "fill_kernel")
    for _ in range(12):
        program.run("input_kernel")
        program.replay([GEMM, GELU, GEMM], graph_id=1)
    steps = program.summary(tmp_path).steps
    assert (steps.unit, steps.count, steps.kinds) == ("inferred", 12, ())
