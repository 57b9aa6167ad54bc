"""What is no trace, or is past a limit, gets exit status 2 and one message that names the file."""

import base64
import contextlib
import gzip
import json
import pickle
import re
import resource
import sqlite3
import subprocess
import sys
import zlib

import pytest

import graphlabel
from tests.support import cpu, gpu, graph, launch, run, shared, write_map, write_trace

NOT_TRACES = {
    "empty": (b"", "is empty"),
    "blank": (b" \n", "is empty"),
    "empty gzip": (gzip.compress(b""), "is empty"),
    "damaged gzip": (b"\x1f\x8b" + bytes(range(40)), "damaged"),
    "text": (b"step 1: loss 0.3\n", "neither a JSON trace"),
    "other JSON": (b'{"a": 1}', "traceEvents"),
    "other list": (b'[{"a": 1}]', "no trace events"),
    "only a header": (b'{"schemaVersion": 1, "devi', "before its first event"),
    "two traces": (b'{"traceEvents": []}\n{"traceEvents": []}', "more text follows"),
    "nsight compute": (b"NVR\0\1", "Nsight Compute"),
    "sqlite": (b"SQLite format 3\0" + bytes(80), "SQLite"),
    "snapshot": (pickle.dumps({"segments": [], "device_traces": []}), "memory snapshot"),
    "execution trace": (b'{"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": [{"id": 2}]}', "execution trace"),
    "label map": (b'{"format": "graphlabel.labels", "version": 1, "graphs": []}', "--labels"),
    "label map, sorted keys": (b'{"a": "%s", "format": "graphlabel.labels"}' % (b"x" * 9000), "--labels"),
}


@pytest.mark.parametrize("kind", NOT_TRACES)
def test_a_file_that_is_no_trace_is_named_for_what_it_is(tmp_path, kind):
    content, cause = NOT_TRACES[kind]
    (tmp_path / "file.json").write_bytes(content)
    with pytest.raises(graphlabel.InputError, match=f"file.json: .*{cause}"):
        graphlabel.summarize(tmp_path / "file.json")


def written_by(*command):
    def write(path):
        (path.parent / "program.py").write_text("sum(range(9))")
        subprocess.run([sys.executable, "-m", *command, "-o", path, path.parent / "program.py"], check=True)

    return write


def database(*tables):
    def write(path):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript("".join(f"create table {table} (id);" for table in tables))

    return write


#: The XLA and pprof files begin as those of JAX do. The others that are spelt out follow their tools' manuals.
OTHER_PROFILERS = {
    "xplane": (b'\n\x14\x12\x0e/host:metadata"\x02\x08\x03\x22\x02vm', "XPlane profile of JAX.*nsys profile"),
    "xplane of a GPU": (b"\n\x11\x08\x01\x12\r/device:GPU:0", "XPlane"),
    "JAX's JSON": (
        b'{"traceEvents":[{"ph":"M","pid":701,"name":"process_name","args":{"name":"/host:CPU"}}]}',
        "JSON of JAX.*nsys profile",
    ),
    "pprof": (b"\n\x04\x08\x01\x10\x02\n\x04\x08\x03\x10\x04\x12\x02\x10\x01", "pprof"),
    "any other protobuf": (b"\n\x03\x08\x96\x01\x12\x02\x01\x00", "cannot be read as a Perfetto trace.*torch.profiler"),
    "rocprofv3's CSV": (b'"Kind","Agent_Id","Queue_Id","Kernel_Id"\n', "CSV file of rocprofv3.*torch.profiler"),
    "rocprofv3's Perfetto": (b"\n\x22\xe2\x03\x1f\x08\x01\x12\x1bCOMPUTE AGENT [1] QUEUE [0]", "rocprofv3"),
    "rocprof's JSON": (b'{"traceEvents":[{"ph":"X","name":"k","ts":"1","args":{"BeginNs":"1000"}}]}', "rocprof,"),
    "rocpd": (database("rocpd_kernel_dispatch_0a1b"), "rocprofv3"),
    "nvprof": (database("CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL", "StringTable"), "nvprof.*nsys profile"),
    "cProfile": (written_by("cProfile"), "cProfile"),
    "VizTracer": (written_by("viztracer"), "VizTracer"),
}


@pytest.mark.parametrize("kind", OTHER_PROFILERS)
def test_another_profilers_file_is_named_and_never_called_damaged(tmp_path, kind):
    content, words = OTHER_PROFILERS[kind]
    path = tmp_path / "file.json"
    content(path) if callable(content) else path.write_bytes(content)
    with pytest.raises(graphlabel.InputError) as caught:
        graphlabel.summarize(path)
    message = f"{caught.value.cause}. {caught.value.remedy}"
    assert re.search(words, message) and "damaged" not in message


def test_a_real_recording_of_rocprofv3():
    with pytest.raises(graphlabel.InputError, match="JSON output of rocprofv3.*AMD GPU, record with torch.profiler"):
        graphlabel.summarize(shared("traces/rocprofv3.json.gz"))


def test_the_words_of_another_profiler_do_not_refuse_a_pytorch_trace(tmp_path):
    words = [cpu("/host:CPU", 1, 50), cpu("x", 2, 40, args={"BeginNs": 1})]
    with_kernel = write_trace(tmp_path / "a.json", [*words, launch(1, 10), gpu("k", 1, 20, 1)])
    assert graphlabel.summarize(with_kernel).labels[0].events == 1
    without = graphlabel.summarize(write_trace(tmp_path / "b.json", words, schemaVersion=1))
    assert [warning.code for warning in without.warnings] == ["no_gpu_events"]


def good_map():
    return {"format": "graphlabel.labels", "version": 1, "graphs": [graph("g", [("a", "x/y"), ("b", "x")])]}


BAD_MAPS = {
    "newer": (lambda m: m.update(version=2), "version 2 is newer"),
    "no graphs": (lambda m: m.pop("graphs"), "graphs"),
    "scope": (lambda m: m["graphs"][0]["nodes"][0].update(scope=9), "scope 9"),
    "cycle": (lambda m: m["graphs"][0]["scopes"][0].update(parent=1), "parent of scope 0"),
    "dep": (lambda m: m["graphs"][0]["nodes"][0].update(deps=[1]), "depends on 1"),
    "kind": (lambda m: m["graphs"][0]["nodes"][0].update(kind="gemm"), "gemm"),
    "deep": (lambda m: m.update(graphs=[graph("g", [("a", "/".join("x" * 257))])]), "256 deep"),
}


@pytest.mark.parametrize("fault", BAD_MAPS)
def test_a_bad_label_map(tmp_path, fault):
    damage, cause = BAD_MAPS[fault]
    document = good_map()
    damage(document)
    (tmp_path / "map.json").write_text(json.dumps(document))
    with pytest.raises(graphlabel.InputError, match=f"map.json: .*{cause}"):
        graphlabel.summarize(write_trace(tmp_path / "t.json", []), labels=tmp_path / "map.json")


def refused(*arguments):
    """The message of a command that must fail with at most 2 GB of memory."""
    done = run("summarize", *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def test_a_missing_file(tmp_path):
    assert "absent.json" in refused(tmp_path / "absent.json")
    assert "absent.json" in refused(write_trace(tmp_path / "t.json", []), "--labels", tmp_path / "absent.json")


@pytest.mark.parametrize(("opening", "filler"), [(b'"', b"x"), (b"[", b"0,"), (b"inf", b"x")])
def test_an_event_over_64_mb(tmp_path, opening, filler):
    with gzip.open(tmp_path / "t.json.gz", "wb", compresslevel=1) as file:
        file.write(b'{"traceEvents": [{"ph": "X", "name": ' + opening + filler * ((65 << 20) // len(filler)))
    assert "over the limit of 64 MB" in refused(tmp_path / "t.json.gz")


@pytest.mark.parametrize(("opener", "closer"), [("[", "]"), ('{"a": ', ', "b": 0}')])
@pytest.mark.parametrize("depth", [150, 201, 100_000])
def test_json_nested_over_200_deep(tmp_path, opener, closer, depth):
    events = [launch(1, 10), gpu("k", 1, 20, 1, args={"deep": "VALUE"}), *[cpu("[[[[" * 99, 1, 1)] * 3]
    path = write_trace(tmp_path / "t.json", events)
    path.write_text(path.read_text().replace('"VALUE"', opener * depth + "0" + closer * depth))
    if depth < 200:
        assert graphlabel.summarize(path).labels[0].events == 1
    else:
        with pytest.raises(graphlabel.InputError, match="200 deep"):
            graphlabel.summarize(path)


def test_labels_nested_over_256_deep(tmp_path):
    def trace(depth):
        ranges = [cpu("x", 1 + n, 2000 - 2 * n) for n in range(depth)]
        return write_trace(tmp_path / "t.json", [*ranges, launch(1, 1000), gpu("k", 1, 3000, 1)])

    assert len(graphlabel.summarize(trace(256)).labels) == 257
    assert "256 deep" in refused(trace(257))


def test_a_label_map_over_256_mb_once_unpacked(tmp_path):
    packer = zlib.compressobj(1)
    bomb = b"".join(packer.compress(b" " * (1 << 20)) for _ in range(300)) + packer.flush()
    assert "256 MB" in refused(write_trace(tmp_path / "t.json", [], graphlabel=base64.b64encode(bomb).decode()))


def test_a_damaged_label_map_inside_a_trace(tmp_path):
    with pytest.raises(graphlabel.InputError, match="t.json: the label map inside it is damaged"):
        graphlabel.summarize(write_trace(tmp_path / "t.json", [], graphlabel="AAAA"))


def test_unknown_keys_in_a_label_map_are_ignored(tmp_path):
    maps = write_map(tmp_path / "m.json", graph("g", [("a", "x", {"later": 1}), ("b", "x")], later=[2]))
    trace = write_trace(tmp_path / "t.json", [launch(1, 5, "cudaGraphLaunch"), gpu("a", 1, 10, 1), gpu("b", 1, 12, 1)])
    assert graphlabel.summarize(trace, labels=maps).sources["structure"] == 2
