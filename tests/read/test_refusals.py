"""What is no trace, or is past a limit, gets exit status 2 and one message that names the file."""

import base64
import gzip
import json
import pickle
import resource
import zlib

import pytest

import graphlabel
from tests.support import cpu, gpu, graph, launch, run, write_map, write_trace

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
