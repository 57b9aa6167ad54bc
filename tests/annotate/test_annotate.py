"""The annotate command: its formats, the dialects that it takes, cuts, and files that are whole or absent."""

import json
import resource
import signal
import subprocess
import sys

import pytest

import graphlabel
from tests.annotate.outputs import GPU_EVENTS, SPANS, annotated, events_of, load_json, numbers, seen
from tests.support import COMMAND, ROOT, cpu, gpu, graph, launch, run, warning_counts, write_map, write_trace

EAGER = [cpu("block", 10, 50), launch(1, 20), launch(2, 30), gpu("a", 1, 100, 10), gpu("b", 2, 105, 10)]


def steps(count=4):
    """Each step replays a graph and then launches a kernel. The GPU is a step behind."""
    events = [{"ph": "M", "name": "process_name", "pid": 100, "tid": 0, "args": {"name": "python"}}]
    for n in range(count):
        at, number = 1000 + 100 * n, 2 * n + 1
        events += [cpu(f"ProfilerStep#{n + 5}", at, 100), cpu("iteration", at + 1, 98)]
        events += [launch(number, at + 10, "cudaGraphLaunch"), launch(number + 1, at + 20)]
        for name, correlation, start in (("a", number, 110), ("b", number, 130), (f"eager{n}", number + 1, 150)):
            place = {"cat": "ac2g", "name": "ac2g", "id": correlation, "pid": 0, "tid": 7, "ts": at + start}
            events += [gpu(name, correlation, at + start, 10), {"ph": "f", "bp": "e"} | place]
    return events


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "trace.json", EAGER, traceName="t")


@pytest.mark.parametrize("ending", [".json", ".json.gz", ".json.zst", ".pftrace"])
def test_each_format_keeps_its_labels_and_is_not_changed_by_a_second_pass(tmp_path, ending):
    trace = write_trace(tmp_path / "trace.json", steps())
    labels = write_map(tmp_path / "labels.json", graph("g", [("a", "x"), ("b", "y")]))
    first, second = tmp_path / f"first{ending}", tmp_path / f"second{ending}"
    done = run("annotate", trace, "-o", first, "--labels", labels, "--strict")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    magic = {".json": b"{", ".json.gz": b"\x1f\x8b", ".json.zst": b"\x28\xb5\x2f\xfd", ".pftrace": b"\n"}
    assert first.read_bytes().startswith(magic[ending])
    assert numbers(graphlabel.summarize(first)) == numbers(graphlabel.summarize(trace, labels=labels))
    graphlabel.annotate(first, second)
    assert second.read_bytes() == first.read_bytes()


@pytest.mark.parametrize("ending", [".json", ".pftrace"])
def test_other_options_replace_an_earlier_annotation(tmp_path, trace, ending):
    (first,) = annotated(trace, tmp_path, [ending])
    graphlabel.annotate(first, output := tmp_path / "hidden.json", hide="block")
    assert events_of(output, "graphlabel") == []
    assert [event["args"] for event in events_of(output, "kernel")] == [event["args"] for event in EAGER[3:]]
    assert "labels" not in json.dumps([event["args"] for event in events_of(output) if event["ph"] == "M"])


def as_pairs(events):
    for event in events:
        begin = {key: value for key, value in event.items() if key != "dur"} | {"ph": "B"}
        yield begin
        yield {"ph": "E", "pid": event["pid"], "tid": event["tid"], "ts": event["ts"] + event["dur"]}


DIALECTS = {
    "pairs": list(as_pairs(EAGER)),
    "text ids": [event | {"pid": str(event["pid"]), "tid": str(event["tid"])} for event in EAGER],
    "named tracks": [event | ({"tid": "stream 7"} if event["cat"] == "kernel" else {}) for event in EAGER],
    "text times": [event | {"ts": str(event["ts"]), "dur": str(event["dur"])} for event in EAGER],
    "args first": [dict(reversed(event.items())) | {"tts": 5, "extra": {"args": {}}} for event in EAGER],
    "only a correlation": [e | {"args": {k: v for k, v in e["args"].items() if k == "correlation"}} for e in EAGER],
    "a label already": [event | {"args": event["args"] | {"label": "old"}} for event in EAGER],
    "stray values": [*EAGER[:2], 7, *EAGER[2:], "text", None],
}


def test_dialects_open_in_perfetto(tmp_path):
    outputs = []
    for name, events in DIALECTS.items():
        (folder := tmp_path / name).mkdir()
        (trace := folder / "trace.json").write_text(json.dumps(events, indent=1))
        for output in annotated(trace, folder):
            assert numbers(graphlabel.summarize(output)) == numbers(graphlabel.summarize(trace)), output
            graphlabel.annotate(output, again := folder / f"again{output.suffix}")
            assert again.read_bytes() == output.read_bytes(), output
            outputs.append(output)
        load_json(outputs[-2])
    for output, (kernels, spans) in zip(outputs, seen(outputs, GPU_EVENTS, SPANS), strict=True):
        assert [(k["name"], k["dur"], k["label"]) for k in kernels] == [("a", 10000, "block"), ("b", 10000, "block")]
        assert [(span["name"], span["dur"]) for span in spans] == [("block", 15000)], output
    assert events_of(tmp_path / "args first/annotated.json", "kernel")[0]["extra"] == {"args": {}}


def test_standard_input(tmp_path, trace):
    assert run("annotate", "-", "-o", tmp_path / "piped.json", input=trace.read_text()).returncode == 0
    assert (tmp_path / "piped.json").read_bytes() == annotated(trace, tmp_path, [".json"])[0].read_bytes()


def test_impossible_records_stay_in_the_file_and_cost_no_kernel(tmp_path):
    impossible = [gpu("at zero", 3, 0, 0), gpu("negative", 4, 104, -3), gpu("endless", 5, 103, 10**12)]
    trace = write_trace(tmp_path / "trace.json", impossible + EAGER)
    direct, proto = annotated(trace, tmp_path)
    graphlabel.annotate(proto, back := tmp_path / "back.json")
    for output in (direct, back):
        assert warning_counts(graphlabel.summarize(output)) == {"impossible_event": 3}
        held = {(e["name"], e["ts"], e["dur"]) for e in events_of(output, "kernel") if "label" not in e["args"]}
        assert held == {(e["name"], e["ts"], e["dur"]) for e in impossible}
    for (kernels,) in seen([direct, proto], GPU_EVENTS):
        assert [(k["name"], k["dur"]) for k in kernels if k["label"]] == [("a", 10000), ("b", 10000)]


@pytest.mark.parametrize(
    ("options", "kernels", "step_ranges"),
    [
        ({"steps": 6}, "a b eager1", [6]),
        ({"steps": "5,7-"}, "a b eager0 a b eager2 a b eager3", [5, 7, 8]),
        ({"steps": range(1, 2), "step_label": "iteration"}, "a b eager1", [6]),
        ({"replays": "1-2"}, "a b eager1 a b", [6, 7, 8]),
        ({"replays": "0,3"}, "a b a b", [5, 6, 8]),
    ],
)
def test_cuts(tmp_path, options, kernels, step_ranges):
    labels = write_map(tmp_path / "labels.json", graph("g", [("a", "x"), ("b", "y")]))
    (output,) = annotated(write_trace(tmp_path / "trace.json", steps()), tmp_path, [".json"], labels=labels, **options)
    kept = events_of(output, "kernel")
    assert [event["name"] for event in kept] == kernels.split()
    assert [event["ts"] for event in events_of(output, "ac2g")] == [event["ts"] for event in kept]
    assert {event["args"]["label"] for event in kept} <= {"iteration", "iteration/x", "iteration/y"}
    assert [int(e["name"][13:]) for e in events_of(output) if e["name"].startswith("ProfilerStep")] == step_ranges
    assert any(event.get("args") == {"name": "python"} for event in events_of(output))
    assert warning_counts(graphlabel.summarize(output)) == {}
    graphlabel.annotate(output, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == output.read_bytes()


def test_a_cut_keeps_pairs_whole(tmp_path):
    events = list(as_pairs(event for event in steps() if event["ph"] == "X"))
    (output,) = annotated(write_trace(tmp_path / "trace.json", events), tmp_path, [".json"], steps=6)
    assert [event["name"] for event in events_of(output, "kernel")] == ["a", "b", "eager1"]
    phases = [event["ph"] for event in events_of(output)]
    assert phases.count("B") == phases.count("E") == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "out.txt"], "out.txt: its ending names no format"),
        (["-o", "trace.json"], "trace.json: the file exists. Pass --force"),
        (["-o", "missing/out.json"], "missing/out.json: cannot be written"),
        (["-o", "out.json", "--replays", "9"], "it has replays 0 to 3, so none of 9"),
        (["-o", "out.json", "--steps", "1"], "it has steps 5 to 8, so none of 1"),
        (["-o", "out.json", "--steps", "x"], "'x' is no range of numbers"),
        (["-o", "out.json", "--steps", "5", "--replays", "1"], "cannot be used together"),
    ],
)
def test_refusals_leave_no_file(tmp_path, arguments, message):
    before = write_trace(tmp_path / "trace.json", steps()).read_bytes()
    done = run("annotate", "trace.json", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"trace.json": before}


def test_strict_fails_on_a_warning_but_writes_the_file(tmp_path):
    done = run("annotate", write_trace(tmp_path / "t.json", steps()), "-o", tmp_path / "out.json", "--strict")
    assert done.returncode == 1 and "unlabelled_graph" in done.stderr
    assert len(events_of(tmp_path / "out.json", "kernel")) == 12


def test_a_newer_annotation_is_refused_by_name(tmp_path):
    trace = write_trace(tmp_path / "t.json", EAGER, graphlabel_annotation={"version": 2})
    with pytest.raises(graphlabel.InputError, match="version 2 is newer"):
        graphlabel.annotate(trace, tmp_path / "out.json")


def test_the_input_can_be_replaced(tmp_path, trace):
    (expected,) = annotated(trace, tmp_path, [".json"])
    graphlabel.annotate(trace, trace, force=True)
    assert trace.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("output", ["trace.json", "out.pftrace"])
def test_a_full_disk_harms_nothing(tmp_path, output):
    before = write_trace(tmp_path / "trace.json", steps(200)).read_bytes()
    done = run(
        *("annotate", "trace.json", "-o", output, "--force"),
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 2 and f"{output}: cannot be written" in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"trace.json": before}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_partial_file(tmp_path, number):
    with subprocess.Popen(
        [COMMAND, "annotate", "-", "-o", tmp_path / "out.json"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b" " * (1 << 20))  # more than a pipe holds, so it has begun to read
        process.stdin.flush()
        assert len(list(tmp_path.iterdir())) == 1
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number and not list(tmp_path.iterdir())


IN_PARTS = """
import os, sys
import graphlabel
from trace_tools.annotate import copying
from trace_tools.read.kineto import parts

parts.MIN_PART, os.sched_getaffinity = 1, lambda pid: range(3)
read, chunks = [], copying._chunks
copying._chunks = lambda file: read.append(file) or chunks(file)
graphlabel.annotate(*sys.argv[1:])
print(sum(isinstance(file, parts.FileSlice) for file in read))
"""


@pytest.mark.parametrize("ending", [".json", ".pftrace"])
@pytest.mark.parametrize("shelved", [False, True])
def test_several_processes_write_what_one_does(tmp_path, ending, shelved):
    cutting = [cpu("cuts a kernel", 1105, 10, "gpu_user_annotation", 7, 0)]
    trace = write_trace(tmp_path / "trace.json", steps(1500) + cutting * shelved)
    command = [sys.executable, "-c", IN_PARTS, trace, tmp_path / f"parts{ending}"]
    # A part whose result would depend on the others is left to the first process.
    assert subprocess.check_output(command, text=True).split() == [str(1 + shelved)]
    assert (tmp_path / f"parts{ending}").read_bytes() == annotated(trace, tmp_path, [ending])[0].read_bytes()


@pytest.mark.parametrize("ending", [".json", ".pftrace"])
def test_annotated_traces_of_version_1_still_open(tmp_path, ending):
    frozen = ROOT / f"tests/frozen/annotated_v1{ending}"
    rows = {tuple(row["path"]): row["time_ns"] for row in graphlabel.summarize(frozen).to_dict()["labels"]}
    assert rows == {(): 37000, ("serve",): 37000, ("serve", "attn"): 10000, ("serve", "mlp"): 22000}
    for kernels, spans in seen([frozen, *annotated(frozen, tmp_path)], GPU_EVENTS, SPANS):
        assert [(k["label"], k["stream"]) for k in kernels] == [("serve/attn", 7), ("serve/mlp", 21), ("serve", 7)]
        assert [span["name"] for span in spans] == ["serve", "decode", "attn", "mlp"]
