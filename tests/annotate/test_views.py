"""The options that change paths, and the spans and rates that they add, as the real Perfetto engine sees them."""

import json

import pytest

import graphlabel
from tests.annotate.outputs import GPU_EVENTS, SPANS, annotated, arg, numbers, seen, self_times, time_by_label
from tests.support import cpu, gpu, launch, run, shared, write_trace

INFERRED = f"""select name, dur, {arg("kernels")} kernels, {arg("path")} path from slice s
    where category = 'graphlabel' and {arg("inferred")} order by ts"""
LAYER = [("rms_norm", 2), ("qkv_gemm", 10), ("flash_attn", 7), ("out_gemm", 5), ("silu_and_mul", 3), ("down_gemm", 9)]


@pytest.fixture
def engine(tmp_path):
    """Three decode steps of vLLM with eight layers. Two graphs share each step's layers, and part inside the fifth."""
    events, kernels = [], [("embedding", 4), *LAYER * 8, ("lm_head_argmax", 20)]
    for step in range(3):
        now = 1000 + 1000 * step
        events.append(cpu("execute_context_0(0)_generation_4(4)", now, 100))
        events += [launch(2 * step + n + 1, now + 10 + 10 * n, "cudaGraphLaunch") for n in range(2)]
        now += 50
        for number, (name, duration) in enumerate(kernels):
            events.append(gpu(name, 2 * step + 1 + (number >= 28), now, duration))
            now += duration + 1
    return write_trace(tmp_path / "engine.json", events)


def test_inferred_blocks_are_marked_spans_that_may_reach_over_two_replays(engine, tmp_path):
    outputs = annotated(engine, tmp_path, engine_steps=True, repeats=True)
    for blocks, spans, kernels in seen(outputs, INFERRED, SPANS, GPU_EVENTS):
        assert [block["name"] for block in blocks] == [f"(block A.{n})" for n in range(8)] * 3
        assert {(block["kernels"], block["dur"]) for block in blocks} == {(6, 41_000)}
        assert {(span["track"], span["name"]) for span in spans if "block" not in span["name"]} == {
            ("stream 7 steps", "decode bs=4"),
            ("stream 7 labels", "(graph 1: 28 events)"),
            ("stream 7 labels", "(graph 2: 22 events)"),
        }
        assert {span["track"] for span in spans if "block" in span["name"]} == {"stream 7 inferred blocks"}
        assert sum(kernel["source"] == "inferred" for kernel in kernels) == 3 * 48


@pytest.mark.parametrize(
    "options",
    [
        {"engine_steps": True, "repeats": True},
        {"repeats": True, "fold": True},
        {"by": "step"},
        {"by": "category", "category": "sampling=*argmax*"},
    ],
    ids=lambda options: " ".join(options),
)
def test_each_kernel_has_the_path_that_the_summary_gives_it(engine, tmp_path, options):
    summary = graphlabel.summarize(engine, **options)
    outputs = annotated(engine, tmp_path, **options)
    for output, (kernels,) in zip(outputs, seen(outputs, GPU_EVENTS), strict=True):
        assert time_by_label(kernels) == self_times(summary)
        assert numbers(graphlabel.summarize(output, **options)) == numbers(summary)
        # Nothing of it sticks: without the options, the copy is what the original is.
        again = tmp_path / f"again{output.suffix}"
        graphlabel.annotate(output, again)
        (tmp_path / "plain").mkdir(exist_ok=True)
        assert again.read_bytes() == annotated(engine, tmp_path / "plain", [output.suffix])[0].read_bytes()


def test_auto_is_off_for_annotate_and_says_what_it_chose(engine, tmp_path):
    assert "--auto" not in run("annotate", engine, "-o", tmp_path / "plain.json").stderr
    assert "inferred" not in (tmp_path / "plain.json").read_text()
    assert "steps and inferred blocks" in run("annotate", engine, "-o", tmp_path / "auto.json", "--auto").stderr
    assert "(block A.7)/#0" in (tmp_path / "auto.json").read_text()


def test_a_cut_counts_the_steps_of_an_engine(engine, tmp_path):
    (output,) = annotated(engine, tmp_path, [".json"], engine_steps=True, steps="1-2")
    assert graphlabel.summarize(output).labels[0].events == 100


def test_the_real_blocks_of_vllm(tmp_path):
    trace = shared("traces/vllm_nv_a.json.gz")
    (output,) = annotated(trace, tmp_path, [".pftrace"], auto=True)
    ((blocks,),) = seen([output], INFERRED)
    decode = [block for block in blocks if block["name"].startswith("(block A.")]
    assert len({block["name"] for block in decode}) == 24 and {block["kernels"] for block in decode} == {17}
    assert numbers(graphlabel.summarize(output, auto=True)) == numbers(graphlabel.summarize(trace, auto=True))


def test_kernels_and_spans_carry_the_rates(tmp_path):
    # 2 x 1000^3 FLOPs, and three matrices of 2 MB, in two kernels of 30 and 10 µs. The third kernel has no formula.
    shapes = {"Input Dims": [[1000, 1000], [1000, 1000]], "Input type": ["c10::BFloat16"] * 2}
    events = [
        cpu("mlp", 1000, 50),
        cpu("aten::mm", 1001, 20, "cpu_op", args=shapes),
        *map(launch, (1, 2, 3), (1002, 1010, 1030)),
    ]
    events += [gpu("gemm", 1, 1100, 30), gpu("split_k", 2, 1130, 10), gpu("custom", 3, 1140, 60)]
    trace = write_trace(tmp_path / "trace.json", events)
    keys = ("flops", "bytes", "tflops_per_s", "gb_per_s", "share_of_limit", "bound")

    def rates(prefix, category):
        columns = ", ".join(f"{arg(prefix + key)} {key}" for key in keys)
        return f"select {columns} from slice s where category = '{category}' order by ts"

    outputs = annotated(trace, tmp_path, peak_flops=100e12, peak_bandwidth=1e12)
    for kernels, (span,) in seen(outputs, rates("label_", "kernel"), rates("", "graphlabel")):
        assert tuple(span.values()) == (2e9, 6e6, 50, 150, 0.5, "compute")
        assert tuple(kernels[0].values()) == pytest.approx((1.5e9, 4.5e6, 50, 150, 0.5, "compute"))
        assert set(kernels[2].values()) == {None}
    graphlabel.annotate(outputs[0], tmp_path / "again.json")
    assert "flops" not in json.dumps(json.loads((tmp_path / "again.json").read_text())["traceEvents"])
