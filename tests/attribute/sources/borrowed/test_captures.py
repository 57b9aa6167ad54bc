"""Borrowing from a profiled capture."""

import pytest

import graphlabel
from tests.attribute.made_up import Recording, Work, assert_never_wrong, borrow, label, model, paths_of
from tests.support import gpu, launch, warning_counts
from trace_tools.attribute import load
from trace_tools.attribute.sources.borrowed import lend

STEP = [*model(), Work("Memset (Device)", "clear"), Work("Memcpy DtoD", "copy")]
FIRST, LAST = [Work("embed", "embed"), Work("qkv", "embed")], [Work("out", "head"), Work("norm", "head")]
PIECES = [FIRST, *([Work(name, f"layer{n}/{name}") for name in ("out", "norm", "qkv")] for n in range(30)), LAST]
BOTH = pytest.mark.parametrize("rocm", [True, False], ids=["ROCm", "CUDA"])


@BOTH
def test_a_capture_in_another_file(tmp_path, rocm):
    lender = Recording().eager([Work("fill", "seed")]).capture(STEP, ("capture",), rocm)
    result = borrow(tmp_path, Recording().replay(STEP, ("serve",), shapes=not rocm), lender)
    assert (result.paths, result.warnings) == ([paths_of(STEP, "serve", "capture")], {})


@BOTH
def test_a_capture_in_the_same_trace_labels_only_later_replays(tmp_path, rocm):
    result = borrow(tmp_path, Recording().replay(STEP).capture(STEP, ("run",), rocm).replay(STEP, ("run",)), None)
    assert result.paths == [[()] * len(STEP), paths_of(STEP, "run")]
    assert result.warnings == {"unlabelled_graph": 1}


def test_a_trace_without_a_capture_is_read_once(tmp_path, monkeypatch):
    reads, read = [], load.read_traces
    monkeypatch.setattr(load, "read_traces", lambda *args, **kwargs: reads.append(1) or read(*args, **kwargs))
    assert borrow(tmp_path, Recording().replay(STEP), None).warnings == {"unlabelled_graph": 1}
    assert len(reads) == 1


def test_a_folder_of_captures(tmp_path):
    other = model(2, ["conv", "relu"])
    (tmp_path / "captures").mkdir()
    Recording().capture(STEP).write(tmp_path / "captures/a.json")
    Recording().capture(other).write(tmp_path / "captures/b.json")
    (tmp_path / "captures/details.json").write_text('[{"batch_size": 32}]')
    (tmp_path / "captures/notes.txt").write_text("batch sizes")
    result = label(Recording().replay(other).replay(STEP).write(tmp_path / "graph.json"), tmp_path / "captures")
    assert result.paths == [paths_of(other), paths_of(STEP)]


def test_on_rocm_a_replay_may_lack_records(tmp_path):
    result = borrow(tmp_path, Recording().replay(STEP[:5] + STEP[6:-1], shapes=False), Recording().capture(STEP))
    assert (result.paths, result.warnings) == ([paths_of(STEP[:5] + STEP[6:-1])], {"borrow_unconfirmed": 1})


@pytest.mark.parametrize(
    "shown",
    [STEP[1:], [Work("more"), *STEP], STEP[::-1], model(3, ["a", "b", "c", "d"])[:13]],
    ids=["fewer", "more", "kinds in another order", "other kinds"],
)
def test_on_cuda_count_and_kinds_must_agree(tmp_path, shown):
    result = borrow(tmp_path, Recording().replay(shown), Recording().capture(STEP, rocm=False))
    assert (set(result.paths[0]), result.warnings) == ({()}, {"borrow_mismatch": 1})


def test_on_cuda_a_kernel_has_one_launch_function(tmp_path):
    captured = [work._replace(call="cuLaunchKernel") if work.name == "gemm" else work for work in STEP]
    other = [*model(3, ["gemm", "gemm", "gelu"]), *STEP[-2:]]
    result = borrow(tmp_path, Recording().replay(STEP).replay(other), Recording().capture(captured, rocm=False))
    assert result.paths == [paths_of(STEP), [()] * len(other)]


def test_a_driver_call_inside_a_runtime_call_is_one_launch(tmp_path):
    lender = Recording().capture(STEP, rocm=False)
    outer = [event for event in lender.events if event["name"] == "cudaLaunchKernel"]
    lender.events += [launch(900 + n, event["ts"] + 1, "cuLaunchKernel", dur=1) for n, event in enumerate(outer)]
    assert borrow(tmp_path, Recording().replay(STEP), lender).paths == [paths_of(STEP)]


@BOTH
def test_a_capture_that_forks_does_not_trust_start_order(tmp_path, rocm):
    step = [Work("a", "net/a"), Work("gemm", "net/left"), Work("gemm", "net/right"), Work("b", "net/b")]
    shown = [step[node] for node in (0, 2, 1, 3)]
    graph = Recording().replay(shown).replay(shown, graph_id=2, nodes=[0, 2, 1, 3])
    result = borrow(tmp_path, graph, Recording().capture(step, rocm=rocm, forks=True))
    assert_never_wrong(result, 0, shown)
    assert result.sources[0].count("ambiguous") == (2 if rocm else 4)
    assert result.paths[1] == paths_of(shown)


@pytest.mark.parametrize("record", [Recording.capture, Recording.eager])
def test_kernels_that_overlap_on_two_streams_show_a_fork_that_the_lender_does_not(tmp_path, record):
    step = [Work("a", "net/a"), Work("gemm", "net/left"), Work("gemm", "net/right", stream=8), Work("b", "net/b")]
    shown = [step[node] for node in (0, 2, 1, 3)]
    graph = Recording().replay(step).replay(shown)
    graph.events[-3]["dur"] = 15
    result = borrow(tmp_path, graph, record(Recording(), [work._replace(stream=7) for work in step]))
    assert result.paths == [paths_of(step), [("net", "a"), ("net",), ("net",), ("net", "b")]]


def captured(pieces, *arounds, rocm=True):
    recording = Recording()
    for around in arounds or [()]:
        for piece in pieces:
            recording.capture(piece, around, rocm)
    return recording


def replayed(pieces):
    recording = Recording()
    for piece in pieces:
        recording.replay(piece, shapes=False)
    return recording


@BOTH
def test_dozens_of_equal_pieces_are_told_apart_by_their_order(tmp_path, rocm):
    result = borrow(tmp_path, replayed(PIECES * 2), captured(PIECES, rocm=rocm))
    assert (result.paths, result.warnings) == ([*map(paths_of, PIECES)] * 2, {})


@pytest.mark.parametrize("shown", [PIECES[:5] + PIECES[6:], PIECES[1:-1], PIECES[7:]])
def test_an_incomplete_pass_proves_no_order(tmp_path, shown):
    result = borrow(tmp_path, replayed(shown + PIECES), captured(PIECES))
    for replay, piece in enumerate(shown):
        assert_never_wrong(result, replay, piece)
    assert result.paths[len(shown) :] == [*map(paths_of, PIECES)]


def test_equal_captures_for_several_sizes(tmp_path):
    lender = captured(PIECES, ("size 8",), ("size 4",))
    assert {path for paths in borrow(tmp_path, replayed(PIECES), lender).paths for path in paths} == {()}
    assert borrow(tmp_path, replayed(PIECES), lender, hide="size *").paths == [*map(paths_of, PIECES)]


def test_graph_ids_tell_equal_captures_apart_only_if_all_of_them_ran(tmp_path):
    lender = captured(PIECES[1:4])
    graph = Recording().replay(PIECES[3], graph_id=8).replay(PIECES[1], graph_id=2)
    assert borrow(tmp_path, graph, lender).paths == [[()] * 3] * 2
    result = borrow(tmp_path, graph.replay(PIECES[2], graph_id=5), lender)
    assert result.paths == [paths_of(PIECES[n]) for n in (3, 1, 2)]


def test_on_cuda_two_graphs_cannot_both_be_the_one_capture(tmp_path):
    other = [*model(3, ["conv", "bn", "relu"]), *STEP[-2:]]
    result = borrow(tmp_path, Recording().replay(STEP).replay(other), Recording().capture(STEP, rocm=False))
    assert result.warnings == {"borrow_mismatch": 2}


def test_a_copy_that_gave_two_events_is_one_node(tmp_path):
    shown = [*STEP, STEP[-1]._replace(name="memcpy32_post")]
    graph = Recording().replay(shown, graph_id=2, nodes=[*range(len(STEP)), len(STEP) - 1])
    assert borrow(tmp_path, graph, Recording().capture(STEP, rocm=False)).paths == [paths_of(shown)]


@pytest.mark.parametrize("extra", [0, 5, len(STEP)])
def test_replays_that_agree_are_whole_although_the_capture_has_a_launch_more(tmp_path, extra):
    lender = Recording().capture([*STEP[:extra], Work("never_shown", "seed"), *STEP[extra:]])
    graph = replayed([STEP] * 3)
    assert borrow(tmp_path, graph, lender)[::2] == ([paths_of(STEP)] * 3, {})
    result = borrow(tmp_path, graph.replay(STEP[1:], shapes=False), lender)
    assert result.labelled.replays.partial.tolist() == [False, False, False, True]


def test_an_only_replay_keeps_its_statistics_beside_a_capture_with_a_launch_more(tmp_path):
    lender = Recording().capture([Work("never_shown", "seed"), *STEP]).write(tmp_path / "capture.json")
    trace = replayed([STEP]).write(tmp_path / "graph.json")
    bare, lent = graphlabel.summarize(trace), graphlabel.summarize(trace, labels=lender)
    assert lent.steps == bare.steps and lent.graphs[0].duration == bare.graphs[0].duration is not None
    assert warning_counts(lent) == {"borrow_unconfirmed": 1}
    assert graphlabel.diff(trace, trace, labels=lender).labels[0].verdict == "same"


def test_an_only_replay_that_may_have_lost_one_of_equal_kernels_gets_no_wrong_label(tmp_path):
    shown = STEP[:2] + STEP[5:]
    result = borrow(tmp_path, replayed([shown]), Recording().capture(STEP))
    assert_never_wrong(result, 0, shown)
    assert result.warnings["ambiguous_label"] and result.warnings["borrow_unconfirmed"] == 1


@pytest.mark.parametrize("loss", ["launch", "record"])
def test_an_only_replay_is_partial_if_its_trace_shows_a_loss(tmp_path, loss):
    graph = Recording().replay(STEP[1:], launched=loss != "launch", shapes=False)
    if loss == "record":
        graph.events.append(gpu("impossible", 999, 5000, -1))
    result = borrow(tmp_path, graph, Recording().capture(STEP))
    assert result.warnings["partial_replay"] == 1 and "borrow_unconfirmed" not in result.warnings


def test_replays_that_disagree_have_each_lost_a_record(tmp_path):
    result = borrow(tmp_path, replayed([STEP[1:], STEP[:-1]]), Recording().capture(STEP))
    assert result.warnings == {"partial_replay": 2}


def test_a_whole_replay_is_aligned_only_with_its_own_of_many_similar_captures(tmp_path, monkeypatch):
    aligned, align = [], lend.align_in_order
    monkeypatch.setattr(lend, "align_in_order", lambda *args: aligned.append(1) or align(*args))
    graphs = [[Work(f"gemm_{size}", f"size {size}"), *STEP] for size in range(20)]
    assert borrow(tmp_path, replayed(graphs), captured(graphs))[::2] == ([*map(paths_of, graphs)], {})
    assert len(aligned) == len(graphs)
