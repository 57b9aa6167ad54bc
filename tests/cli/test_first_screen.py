"""What `summarize` prints with no flags, on real traces and on awkward made-up ones."""

import re

import pytest

import graphlabel
from tests.analyse.made_up import eager, engine
from tests.support import cpu, gpu, launch, real_traces, shared, write_trace
from trace_tools.model import markers
from trace_tools.render.terminal import lay_out, plain


def screen(summary, width=80):
    return plain(lay_out(summary._document(), width))


def first_screen(trace, **options):
    return screen(graphlabel.summarize(trace, auto=True, **options))


def prose(text):
    return " ".join(text.split())


@pytest.mark.parametrize("row", real_traces())
def test_it_fits_and_begins_with_elapsed_time(row, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    summary = graphlabel.summarize(shared("traces") / row["file"], auto=True)
    for width in (80, 120):
        lines = screen(summary, width).splitlines()
        assert max(map(len, lines)) <= width
    # A line is left for the next prompt. Warnings fit too, unless there are several.
    assert len((repr(summary) if len(summary.warnings) < 2 else screen(summary, 100)).splitlines()) < 40
    opening = "holds the capture" if "_capture" in row["file"] else r" takes \d.*compute .*Summed kernel time"
    assert re.search(opening if row["events"] else "No GPU", prose(screen(summary)))


def test_a_bare_vllm_trace():
    shown = first_screen(shared("traces/vllm_nv_a.json.gz"))
    assert "A decode step (batch size 2-4) takes 12.4 ms" in shown and "1 prefill of 42.3 ms" in prose(shown)
    assert "Labelled: nothing" in shown and "execute_" not in shown and "running order" not in shown
    assert re.search(r"\(block A.\*\) ×24, moe 6\d% +8.\d+ ms", shown)
    shown = first_screen(shared("traces/vllm_nv_a.json.gz"), repeats=True)
    each, moe = map(
        int, re.search(r"24 blocks of 17 kernels in a decode step, (\d+) µs each: moe (\d+)%", prose(shown)).groups()
    )
    assert 360 <= each <= 375 and 60 <= moe <= 70
    assert re.findall(r"^#\d+ Marlin +moe +(\S+) µs", shown, re.MULTILINE)[:2] == ["143", "78.0"]


def test_ranges_around_replays_are_not_passed_off_as_labels_inside_them():
    shown = prose(str(graphlabel.summarize(shared("traces/vllm_nv_a.json.gz"), engine_steps=False)))
    assert ", but 0% of the replayed time from inside its graph" in shown


def test_sglang_shows_all_layers_together_and_names_the_odd_one():
    trace, capture = (shared(f"traces/tl_sglang_decode_{part}.json.gz") for part in ("replay", "capture"))
    shown = first_screen(trace, labels=capture)
    assert re.search(r"Qwen3DecoderLayer_\* ×36 +9.23 ms +94.4% +(- +)?256 µs( +36)?\n", shown)
    assert re.search(r"Qwen3DecoderLayer_7 +379 µs +250 µs", first_screen(trace, labels=capture, depth=3))
    assert re.search("takes 10.5 ms without one gap of 463 ms .* With it, 474 ms", prose(shown))
    assert "pass this one to its --labels" in prose(first_screen(capture))


def test_a_filter_is_named(tmp_path):
    assert "Only the events that pass --steps 1-." in first_screen(eager(tmp_path / "t", [[("x", 9)]] * 3), steps="1-")


def test_a_few_slow_steps_do_not_pass_for_the_usual_one(tmp_path):
    trace = eager(tmp_path / "t", [[("x", us)] for us in (90, 90, 990, 90, 90)])
    assert "takes 100 µs as a rule, but 325 µs on average" in first_screen(trace)


def test_a_chain_of_labels_takes_one_row(tmp_path):
    trace = eager(tmp_path / "t", [[(f"a/b/layers.{n}/c/d", 9) for n in range(3)] + [("e", 5)]])
    assert re.findall(r"[├└] (\S+)", first_screen(trace)) == ["a/b/layers.*", "c/d", "e"]


def test_names_break_only_between_words(tmp_path):
    words = ["Disaggregated", "Tower", "Awaitable", "position", "weighted", "Processor"]
    name = ".".join(["DisaggregatedTowerAwaitable_position_weightedProcessor"] * 4)
    shown = graphlabel.summarize(eager(tmp_path / "t", [[([name], 9), ("x", 5)]]), depth=1)
    for width in range(60, 100):
        table = screen(shown, width).partition("(all)")[2]
        assert [table.count(word) for word in words] == [4] * len(words)


def test_different_kernels_never_share_a_name(tmp_path):
    names = [
        f"void ns::a_long_name_that_goes_on_and_on_for_more_than_any_column_holds<{n}, float>(int)" for n in range(6)
    ]
    trace = eager(tmp_path / "t", [[("x", 20 + n, name) for n, name in enumerate(names)]])
    for options in ({"by": "kernel", "depth": 1}, {"kernels": True}):
        assert len(set(re.findall(r"a_long_name.*?\]", first_screen(trace, **options)))) == 6


@pytest.mark.parametrize(
    "options", [{}, {"auto": True}, {"kernels": True}, {"flat": True}, {"by": "kernel"}, {"depth": 3}, {"match": "*"}]
)
def test_every_view_has_a_cap_on_rows(tmp_path, options):
    step = [(f"a{n % 20}x/b{n % 31}x", 9, f"k{n}") for n in range(1500)]
    shown = screen(graphlabel.summarize(eager(tmp_path / "t", [step]), **options))
    assert len(shown.splitlines()) < 300 and re.search(r"--all shows [\d,]+ more rows", shown)


@pytest.mark.parametrize(
    ("name", "category", "advice"),
    [
        ("nn.Module: Linear_0", "python_function", "--modules takes them as labels."),
        ("Optimizer.step#SGD.step", "user_annotation", "run the program with `graphlabel run`."),
    ],
)
def test_the_advice_on_labels_is_what_would_help_this_trace(tmp_path, name, category, advice):
    events = [cpu(name, 99, 5, category), launch(1, 100), gpu("k", 1, 110, 5), launch(2, 120), gpu("k", 2, 130, 95)]
    shown = prose(first_screen(write_trace(tmp_path / "t", events)))
    assert shown.endswith(advice) and "--labels" not in shown


def test_a_trifle_names_no_straggler(tmp_path):
    files = [eager(tmp_path / f"rank{us}", [[("big", 1000), ("small", us)]] * 2) for us in (4, 5)]
    assert "(+25%)" not in first_screen(files, jobs=1) and "(+25%)" in screen(graphlabel.summarize(files, jobs=1))


def test_a_backward_pass_that_seems_to_take_no_time_is_explained():
    trace, note = shared("traces/leimao_manual_eager.json.gz"), "Backward kernels count under their forward code"
    assert note in first_screen(trace) and note not in first_screen(trace, backward="launch")


def test_a_pause_of_the_cpu_is_part_of_the_step_and_is_named(tmp_path):
    events = [launch(1, 100), gpu("k", 1, 103, 500), launch(2, 9600), gpu("k", 2, 9603, 500)]
    shown = prose(first_screen(write_trace(tmp_path / "t", events)))
    assert "takes 10.0 ms, or 1.00 ms without one gap of 9.00 ms" in shown and "Idle, with that gap: 9.00 ms" in shown


def test_a_nsight_export_gets_no_advice_on_pytorchs_profiler():
    shown = prose(first_screen(shared("cases/nsight/tensorrt_start_end.sqlite")))
    assert "inferred from the program's loop" in shown and "step()" not in shown and "graphlabel run" not in shown


def test_blocks_of_different_sizes_are_not_passed_off_as_alike():
    shown = prose(first_screen(shared("traces/kineto_2021_06.json.gz"), repeats=True))
    assert "on average, as they differ" in shown and "stands out" not in shown and "(inferred)" in shown


def test_the_table_is_in_the_unit_of_the_headline(tmp_path):
    trace = engine(tmp_path / "t", [(1, 0, [900]), *[(0, 4, [60, 40])] * 5])
    shown = prose(first_screen(trace))
    assert "A decode step (batch size 4) takes 110 µs" in shown and "per decode step: 100 µs in 2 events" in shown
    assert re.search("Label \\(per decode step\\) .* k0 60.0 µs 60.0% 60.0 µs 1 ", shown)
    assert "64% of the trace's kernel time is outside these decode steps" in shown
    assert graphlabel.summarize(trace, auto=True).labels[0].time_ns == 1_400_000


@pytest.mark.parametrize("question", [{"kernels": True}, {"by": "category"}, {"critical": True}, {"match": "x"}])
def test_a_question_is_answered_without_the_whole_opening(tmp_path, question):
    shown = first_screen(eager(tmp_path / "t", [[("x", 9)]] * 3), **question)
    assert "A step takes" in shown and "(per step)" in shown and "Labelled" not in shown and "Findings" not in shown


def test_no_advice_repeats_what_was_just_done(tmp_path):
    work = [launch(1, 100), gpu("k", 1, 110, 5), launch(2, 120), gpu("k", 2, 130, 95)]
    labelled = write_trace(tmp_path / "a", [cpu(markers.label_marker("a"), 99, 5), *work])
    with_modules = write_trace(tmp_path / "b", [cpu("nn.Module: Linear_0", 99, 5, "python_function"), *work])
    assert "graphlabel run" not in prose(first_screen(labelled)) and "graphlabel.label()" in first_screen(labelled)
    assert "--modules" not in first_screen(with_modules, modules=False)


def test_work_from_before_the_trace_does_not_thin_out_the_labels(tmp_path):
    """The CPU is a step ahead, and only each step's copy runs at once, on a stream of its own."""
    events = [gpu("gemm", 99, 110, 80)]
    for step in range(4):
        start = 100 + 100 * step
        events += [cpu(f"ProfilerStep#{step}", start, 99), launch(2 * step + 1, start + 1), cpu("fwd", start + 9, 9)]
        events += [gpu("copy", 2 * step + 1, start + 5, 2, stream=8), launch(2 * step + 2, start + 10)]
        events += [gpu("gemm", 2 * step + 2, start + 110, 80)]
    shown = prose(first_screen(write_trace(tmp_path / "t", events)))
    assert "per step: 82.0 µs in 2 events" in shown and "fwd 80.0 µs 97.6% 80.0 µs 1 " in shown
    assert "20% of the trace's kernel time is outside these steps" in shown


def test_a_longer_last_step_is_not_said_to_be_outside_the_steps(tmp_path):
    shown = prose(first_screen(eager(tmp_path / "t", [[("x", 100)], [("x", 100)], [("x", 130)]])))
    assert "in 1 event." in shown and "outside these steps" not in shown


def test_nearly_all_is_neither_all_nor_99_percent():
    assert "compute 12.5 ms (>99%)" in first_screen(shared("cases/flops/tl_mi300_compiled.json.gz"))


def test_a_capture_has_no_elapsed_time():
    shown = prose(first_screen(shared("traces/tl_sglang_decode_capture.json.gz")))
    assert "the capture of 1 graph and no replay" in shown and "idle" not in shown


def test_a_sum_over_ranks_says_so():
    shown = prose(first_screen(shared("cases/nsight/torch_2proc_emit_nvtx.sqlite"), jobs=1))
    assert "in the whole trace, added up over 2 ranks: 541 ms" in shown


def test_a_finding_places_its_time_as_the_table_does():
    """The launches of a quarter of the collectives came before the trace. Of the rest, 26.0 of 33 ms are these."""
    shown = prose(first_screen(shared("traces/hta_graph_rank0.json.gz")))
    assert re.search(r"7\d% of it in ## backward ##/nccl:all_reduce", shown)


def test_a_range_named_forward_is_given_with_the_one_around_it():
    shown = prose(first_screen(shared("traces/hta_sampled_rank0.json.gz")))
    assert "2 by aten::item in ## sdd_preprocess_splits ##/forward" in shown


@pytest.mark.parametrize("by", ["label", "kernel", "category"])
def test_the_idle_time_of_the_table_is_that_of_the_headline(tmp_path, by):
    trace = eager(tmp_path / "t", [[(f"layer.{n}", 30, f"k{n}") for n in range(2)]] * 3)
    shown = first_screen(trace, idle=True, by=by)
    assert "idle 20.0 µs" in prose(shown) and re.search(r"\(all\) +60.0 µs +60.0 µs +60.0 µs +- +100% +20.0 µs", shown)
