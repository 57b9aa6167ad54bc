"""Each rule on a made-up trace where it fires, and on one where it must not. Times are in microseconds."""

import re

import pytest

import graphlabel
from tests.analyse.made_up import paper
from tests.support import ROOT, cpu, gpu, launch, real_traces, shared, write_trace
from trace_tools.analyse.findings import RULES

A100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA A100", "computeMajor": 8, "computeMinor": 0}]}
V100 = {"deviceProperties": [{"id": 0, "name": "Tesla V100", "computeMajor": 7, "computeMinor": 0}]}
P100 = {"deviceProperties": [{"id": 0, "name": "Tesla P100", "computeMajor": 6, "computeMinor": 0}]}
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
GEMM, SOFTMAX = "sm90_xmma_gemm_bf16bf16_bf16f32", "void softmax_warp_forward<float>(float*)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
REGION = "Torch-Compiled Region: 0/0"


class Script:
    """Plays a program: the CPU does one thing after another, and the GPU runs what is launched as soon as it can."""

    def __init__(self):
        self.events, self.now, self.free = [], 1000, 0

    def play(self, actions):
        for action in actions:
            action(self)

    def launched(self, call, lasts, kernels, gap=0, **place):
        correlation = len(self.events) + 1
        self.events.append(launch(correlation, self.now, call, lasts))
        self.now += lasts
        for name, time in kernels:
            start, kind = max(self.now, self.free + gap), "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
            self.events.append(gpu(name, correlation, start, time, kind, **place))
            self.free = start + time


def kernel(name, time, launch_takes=1, gap=0, device=0, **args):
    return lambda s: s.launched("cudaLaunchKernel", launch_takes, [(name, time)], gap, device=device, args=args)


def copy(name, time, size):
    return lambda s: s.launched("cudaMemcpyAsync", 1, [(name, time)], args={"bytes": size})


def replay(*times, gap=0, launch_takes=1):
    kernels = [(f"node{number}", time) for number, time in enumerate(times)]
    return lambda s: s.launched("cudaGraphLaunch", launch_takes, kernels, gap, args={"graph id": 2})


def inside(name, *actions, takes=0, cat=None, args=None):
    def act(script):
        guess = "python_function" if re.search(r"\): |^<|^Python", name) else "user_annotation"
        guess = "cpu_op" if name.startswith("aten::") else "cuda_runtime" if re.match("cuda[A-Z]", name) else guess
        script.events.append(event := cpu(name, script.now, 0, cat or guess, args=args))
        script.now += 0.125
        script.play(actions)
        script.now += takes + 0.125
        event["dur"] = script.now - event["ts"]

    return act


def pause(time):
    return lambda script: setattr(script, "now", script.now + time)


def sync(call="cudaStreamSynchronize"):
    return lambda script: inside(call, takes=max(script.free - script.now, 0) + 1)(script)


def item():
    return inside("aten::item", inside("aten::_local_scalar_dense", sync()))


def summary_of(folder, step, header=None, steps=4, **options):
    script = Script()
    for number in range(steps):
        inside(f"ProfilerStep#{number}", *(step(number) if callable(step) else step))(script)
    return graphlabel.summarize(write_trace(folder / "t.json", script.events, **header or {}), **options)


def found(folder, step, header=None, **options):
    return {finding.code: finding for finding in summary_of(folder, step, header, **options).findings}


def said(finding):
    return f"{finding.message} {finding.advice or ''}"


WORK = kernel("work", 1000)
SMALL = [kernel(ADD, 6, launch_takes=20)] * 30


def waiting_in(*names):
    """It takes 3 ms, while the GPU has work for 1 ms. Its twin takes 0.5 ms, in the GPU's shadow."""

    def nested(time):
        action = inside(names[-1], takes=time, cat="overhead" if re.search("Loading|Buffer", names[-1]) else None)
        for name in reversed(names[:-1]):
            action = inside(name, action)
        return [WORK, action]

    return nested(3000), nested(500)


def collective(elements):
    notes = {"Collective name": "allreduce", "In msg nelems": elements, "Group size": 4, "dtype": "Float"}
    return kernel("ncclKernel_AllReduce", 20, **notes)


def attention(product="aten::bmm", softmax=SOFTMAX):
    ops = [(product, GEMM), ("aten::mul", ADD), ("aten::_softmax", softmax), (product, GEMM)]
    return [inside(op, kernel(name, 100)) for op, name in ops]


def optimizer(kernels):
    return [WORK, inside("Optimizer.step#Adam.step", *kernels)]


def layers(grid_of_the_last):
    last = kernel("work", 300, grid=[grid_of_the_last, 1, 1])
    return [inside(f"layers.{n}", last if n == 5 else kernel("work", 100, grid=[1, 1, 1])) for n in range(6)]


#: For each code: a step where it fires, a step where it must not, and some of what it says.
CASES = {
    "data_loader": (*waiting_in(LOADER), "2.00 ms per step (67% of the step) for the DataLoader"),
    "rerecorded": (*waiting_in(REGION, "CUDAGraphNode.record"), "in 4 of its 4 calls, though no shape is new"),
    "compilation": (*waiting_in("entire_frame_compile (dynamo_timed)"), "TORCH_LOGS=recompiles"),
    "garbage_collection": (*waiting_in("Python GC"), "gc.freeze()"),
    "allocator": (*waiting_in("train.py(3): step", "<built-in function _cuda_emptyCache>"), "empty_cache() in train"),
    "module_loading": (*waiting_in("aten::sort", "Lazy Function Loading"), "first call in aten::sort"),
    "output": (*waiting_in("train.py(3): report", "<built-in function print>"), "output in train.py(3): report"),
    "profiler_overhead": (*waiting_in("Activity Buffer Request"), "for the profiler itself"),
    "cpu_pauses": (*waiting_in("a/b.py(7): decode", "<built-in function sleep>"), "in b.py(7): decode, mostly in <"),
    "graph_split": (
        [inside(REGION, replay(50, 50), pause(200), kernel(ADD, 6), replay(50, 50))],
        [inside(REGION, pause(200), kernel(ADD, 6), replay(50, 50), replay(50, 50))],
        f"in {REGION}, whose graph is split",
    ),
    "graph_skipped": ([inside(REGION, *SMALL)], [inside(REGION, *SMALL, replay(9, 9))], "none of its 4 calls replays"),
    "synchronisation": (
        [*SMALL, WORK, inside("loss", item())],
        [*SMALL, pause(5), inside("loss", item())],
        "first waits 1.00 ms for the GPU in .item() in loss",
    ),
    "eager_launches": (SMALL, [WORK, *SMALL], "while the CPU launches 30 kernels"),
    "outside_graphs": ([*SMALL, replay(9, 9)], SMALL, "launches 30 eager kernels"),
    "idle_between_replays": ([replay(50, 50, launch_takes=200)], [replay(50, 50)], "inside the calls that launch"),
    "devices_take_turns": (
        [kernel("a", 500), kernel("b", 500, device=1)],
        [kernel("a", 500), kernel("b", 500)],
        "2 devices waits 500 µs per step (50% of the step) while another works, on average. They take turns",
    ),
    "blocked_work": ([WORK, kernel("b", 9, gap=1500)], [WORK, kernel("b", 9, gap=900)], "For 1.50 ms per step, work"),
    "stalls_in_replays": ([replay(99, 99, gap=80)], [replay(99, 99, gap=40)], "add up to 80.0 µs per step"),
    "gaps_in_replays": ([replay(99, 99, gap=40)], [replay(99, 99, gap=80)], "add up to 40.0 µs per step"),
    "exposed_copies": (
        [WORK, copy("Memcpy HtoD (Pageable -> Device)", 500, 5_000_000)],
        [WORK, copy("Memcpy HtoD (Pageable -> Device)", 5, 50_000)],
        "4.77 MiB in 1 call, at 10 GB/s. Use pinned memory",
    ),
    "small_collectives": (
        [WORK, *[collective(256)] * 200],
        [WORK, *[collective(1 << 20)] * 200],
        "200 small collectives, of 1.00 KiB and 20.0 µs on average. Join",
    ),
    # Each moves 2 × 3/4 × 4 MB over the slowest link.
    "exposed_communication": ([WORK, *[collective(10**6)] * 9], [WORK, collective(10**6)], "bandwidth of 300 GB/s"),
    "per_parameter_optimizer": (
        optimizer([kernel(ADD, 6)] * 80),
        optimizer([kernel("multi_tensor_apply_kernel", 6)] * 80),
        "80 pointwise kernels that each update one tensor. Pass fused=True to Adam.",
    ),
    "unfused_attention": (attention(), attention("aten::mm"), "a softmax and a product takes 400 µs per step"),
    "fp32_products": (
        [kernel("ampere_sgemm_128x64_tn", 500)],
        [kernel("cutlass_80_tensorop_s1688gemm_128x128_16x5_tn_align4", 500)],
        "Allow TF32",
    ),
    "unaligned_products": (
        [kernel("cutlass_80_tensorop_s1688gemm_256x64_16x4_tn_align1", 500)],
        [kernel("cutlass_80_tensorop_s16816gemm_bf16_256x64_16x4_tn_align16", 500)],
        "multiples of 8",
    ),
    "layout_conversions": (
        [kernel("cudnn::ops::nchwToNhwcKernel<float>", 100), kernel("xmma_fprop_bf16_nhwc", 400)],
        [kernel("xmma_fprop_bf16_nhwc", 400)],
        "Convolutions take 500 µs per step (100% of the step), 100 µs of it in converting",
    ),
    "slow_instance": (layers(1), layers(3), "layers.5 takes 300 µs per call, its siblings 100 µs"),
    "tiny_kernels": ([WORK, *[kernel(ADD, 2)] * 50], [WORK, *[kernel(ADD, 2)] * 9], "torch.compile can fuse"),
    "largest_kernel": (
        [kernel(f"void marlin_moe_wna16::Marlin<{n}>(int)", 250) for n in (1, 2)] + [kernel("other", 200)],
        [kernel(f"k{n}", 100) for n in range(6)],
        "Marlin (moe) takes 500 µs per step (71% of the step) in 2 calls of 2 variants",
    ),
    "largest_category": (
        [kernel(GEMM, 150), *(kernel(f"add_{n}", 100) for n in range(7))],
        [kernel(f"k{n}", 100) for n in range(6)],
        "Elementwise kernels take 700 µs per step (82% of the step) in 7 calls.",
    ),
}
#: These need several ranks, shapes or a lone step, and are tested below and in test_ranks.py.
ELSEWHERE = {"straggler", "pipeline_bubble", "waiting_for_ranks", "roofline_gain", "earlier_work"}


def test_every_rule_has_its_cases_and_its_line_in_the_docs():
    assert {rule.code for rule in RULES} == CASES.keys() | ELSEWHERE
    page = (ROOT / "docs/reference/findings.md").read_text()
    assert [rule.code for rule in RULES if f"| `{rule.code}` | {rule.evidence} |" not in page] == []


@pytest.mark.parametrize("code", CASES)
def test_a_rule_fires(tmp_path, code):
    step, _, words = CASES[code]
    assert words in said(found(tmp_path, step, A100, fold=True)[code])


@pytest.mark.parametrize("code", CASES)
def test_a_rule_holds_its_peace(tmp_path, code):
    assert code not in found(tmp_path, CASES[code][1], A100, fold=True)


def test_time_ns_covers_all_steps_and_step_ns_one(tmp_path):
    finding = found(tmp_path, CASES["data_loader"][0])["data_loader"]
    assert (finding.step_ns, finding.time_ns, finding.show) == (2_000_250, 4 * 2_000_250, ("--idle",))


def test_time_is_blamed_once(tmp_path):
    assert list(found(tmp_path, [kernel("k", 300), item(), inside(LOADER, takes=3000)])) == ["data_loader"]
    assert list(found(tmp_path, CASES["fp32_products"][0], A100)) == ["fp32_products"]


def test_a_wait_goes_before_a_larger_kernel_but_not_before_one_that_is_nearly_everything(tmp_path):
    def codes(loading):
        return list(found(tmp_path, [WORK, sync(), inside(LOADER, takes=loading)]))

    assert (codes(400), codes(90)) == (["data_loader", "largest_kernel"], ["largest_kernel", "data_loader"])


def test_code_that_only_a_synchronisation_exposes_says_so(tmp_path):
    findings = found(tmp_path, [inside("prepare", takes=400), WORK, item()])
    assert "cpu_pauses" not in findings and "Then it spends 400 µs in prepare" in findings["synchronisation"].message
    assert (
        "first waits for that in .item()"
        in found(tmp_path, [inside(LOADER, takes=400), WORK, item()])["data_loader"].message
    )


def test_an_eager_trace_names_the_synchronisations_that_stand_in_a_graphs_way(tmp_path):
    step = [inside("model", *SMALL, inside("router", pause(9), item(), item())), inside("loss", kernel(ADD, 1), item())]
    finding = found(tmp_path, step)["eager_launches"]
    assert "3 synchronisations, 2 by aten::item in router and 1 by aten::item in loss" in finding.message
    assert finding.path == ("model",) and finding.advice.startswith("Keep such calls outside")


def test_a_pause_in_one_step_is_not_passed_off_as_every_steps(tmp_path):
    finding = found(tmp_path, lambda n: [WORK, sync(), inside("Python GC", takes=5000 * (n == 2))], steps=6)
    assert "of it falls in step 2" in finding["garbage_collection"].message


def test_a_recording_costs_all_of_its_call_unless_it_is_rare(tmp_path):
    def step(number, every):
        recording = [pause(5000), inside("CUDAGraphNode.record", takes=1000)] * (number % every == every - 1)
        return [inside(REGION, *recording, replay(50, 50), sync())]

    first, *others = summary_of(tmp_path, lambda number: step(number, 1)).findings
    assert (first.code, round(first.step_ns, -5), others) == ("rerecorded", 6_000_000, [])
    assert "in 2 of its 10 calls" in found(tmp_path, lambda number: step(number, 4), steps=10)["rerecorded"].message


def test_recordings_for_new_shapes(tmp_path):
    step = [WORK, inside(REGION, inside("cudagraphify.get_container"), inside("CUDAGraphNode.record", takes=3000))]
    assert found(tmp_path, step)["rerecorded"].advice == "Pad its inputs to a few sizes."


@pytest.mark.parametrize(
    ("step", "header", "advice"),
    [
        ([copy("Memcpy HtoD (Pinned -> Device)", 500, 10**7)], None, None),
        ([WORK, copy("Memcpy HtoD (Pinned -> Device)", 500, 10**7)], None, "Copy on a stream of its own"),
        ([WORK, copy("Memcpy DtoD (Device -> Device)", 500, 10**7)], None, None),
        ([copy("Memcpy HtoD (Pageable -> Device)", 9, 4)] * 60, None, "They are small"),
        ([kernel("volta_sgemm_128x64_tn", 500)], V100, "Use 16-bit types"),
        ([kernel("maxwell_sgemm_128x64_tn", 500)], P100, None),
        ([kernel("xmma_fprop_implicit_gemm_bf16bf16_nhwckrsc_nhwc", 500)], A100, None),
        ([kernel("triton_poi_fused_add_0", 500)], A100, None),
        ([kernel(ADD, 500)], A100, "Most are torch's own pointwise kernels"),
        (waiting_in(LOADER.replace("SingleProcess", "MultiProcessing"))[0], None, "Give it more workers"),
        (waiting_in("aten::empty", "cudaMalloc")[0], None, "torch's cache of memory is still growing"),
        ([replay(2, 2, launch_takes=200)], None, "The graph runs for less time than its launch takes"),
        (waiting_in("preprocess")[0], None, "To see what it does, put labels around that code"),
        ([*SMALL, WORK, inside("aten::nonzero", sync())], None, "The size of its result depends on the data"),
    ],
)
def test_advice_follows_the_evidence(tmp_path, step, header, advice):
    first = summary_of(tmp_path, step, header).findings[0]
    assert (first.advice and first.advice[: len(advice or "")]) == advice


def test_findings_are_the_same_in_every_tree(tmp_path):
    trace, labels = paper(tmp_path)
    views = [{}, {"by": "category"}, {"by": "kernel"}, {"fold": True}]
    lists = [
        [(f.code, f.step_ns) for f in graphlabel.summarize(trace, labels=labels, **view).findings] for view in views
    ]
    assert lists[0] and lists == lists[:1] * 4


def test_a_range_around_nearly_everything_is_no_place_to_look(tmp_path):
    tiny = [kernel(ADD, 2)] * 50
    assert found(tmp_path, [WORK, inside("step", *tiny)])["tiny_kernels"].message.endswith("in 50 calls.")
    step = [*[kernel("work", 100)] * 10, inside("norm", *tiny)]
    assert found(tmp_path, step)["tiny_kernels"].message.endswith("in 50 calls, all of it in norm.")


def test_work_from_before_the_profile_is_no_finding():
    findings = graphlabel.summarize(shared("cases/misleading/leak.json.gz")).findings
    assert [finding.message[:14] for finding in findings] == ["sm90_xmma_gemm"]


def test_work_from_before_the_profile_in_a_lone_step_is_named_as_that(tmp_path):
    events = [cpu("ProfilerStep#0", 100, 50), launch(1, 110), gpu(ADD, 9, 100, 300), gpu(GEMM, 1, 400, 200)]
    first, *others = graphlabel.summarize(write_trace(tmp_path / "t.json", events)).findings
    assert (first.code, first.step_ns) == ("earlier_work", 300_000)
    assert [each.message[:14] for each in others] == ["sm90_xmma_gemm"]


def real(name, **options):
    return {each.code: each for each in graphlabel.summarize(shared(f"traces/{name}.json.gz"), **options).findings}


def test_real_traces():
    findings = real("ddp_resnet18")
    assert list(findings) == ["allocator"] and "hipFree" in findings["allocator"].message
    assert next(iter(real("loader_workers0"))) == "data_loader" and "data_loader" not in real("loader_workers4")
    assert "set_to_none" in real("loader_workers4")["per_parameter_optimizer"].advice
    assert "stuck in hipLaunchKernel" in real("hta_mi250")["cpu_pauses"].message
    hello = graphlabel.summarize(shared("traces/ag_hello_eager.pftrace")).findings
    assert [each.code for each in hello] == ["eager_launches", "profiler_overhead"]
    lender = shared("traces/leimao_manual_eager.json.gz")
    findings = real("leimao_manual_graph", labels=lender, roofline=True, auto=True)
    assert "multiples" not in said(findings["roofline_gain"])
    assert [finding.path for finding in findings.values() if "(launch not recorded)" in finding.path] == []


def test_the_largest_gain_of_a_real_decode_step():
    options = {"labels": shared("traces/tl_sglang_decode_capture.json.gz"), "auto": True}
    assert "roofline_gain" not in real("tl_sglang_decode_replay", **options)
    gain = real("tl_sglang_decode_replay", peak_flops=1307e12, peak_bandwidth=5.3e12, **options)["roofline_gain"]
    # 36 calls of 67.2 µs, each of which moves 203 MB: 38.3 µs at 5.3 TB/s.
    assert gain.path[-1] == "MergedColumnParallelLinear_*" and "57% of the memory limit" in gain.message
    assert gain.step_ns == pytest.approx(36 * (67_200 - 38_300), rel=0.02)


@pytest.mark.parametrize("row", real_traces("loader_workers0.json.gz", "vllm_nv_a.json.gz", "hta_graph_rank0.json.gz"))
def test_the_first_figure_of_a_finding_about_idle_time_is_in_the_account(row, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    summary = graphlabel.summarize(shared("traces") / row["file"], idle=True)
    tables = str(summary).partition("The account of")[2]
    about_idle = [finding for finding in summary.findings if finding.show == ("--idle",)]
    assert about_idle and all(re.search(r"[\d.]+ [mµ]?s", each.message)[0] in tables for each in about_idle)
