"""`--labels` takes each file for what its content is."""

import gzip
import json

import pytest

import graphlabel
from tests.attribute.made_up import Recording, label, model, paths_of
from tests.support import graph, run, write_map
from trace_tools.util.errors import InputError

STEP = model()


@pytest.fixture
def trace(tmp_path):
    return Recording().replay(STEP).write(tmp_path / "graph.json")


@pytest.fixture
def label_map(tmp_path):
    return write_map(tmp_path / "map.pkl", graph("step", [(work.name, work.label) for work in STEP]))


@pytest.mark.parametrize("sort_keys", [True, False])
def test_a_map_whatever_its_name_and_key_order(trace, label_map, sort_keys):
    content = dict(reversed(json.loads(label_map.read_text()).items()))
    label_map.write_bytes(gzip.compress(json.dumps(content, sort_keys=sort_keys).encode()))
    assert label(trace, label_map).sources == [["structure"] * len(STEP)]


@pytest.mark.parametrize("ending", ["json", "json.zst", "pftrace"])
def test_a_trace_that_carries_a_map(tmp_path, trace, label_map, ending):
    graphlabel.annotate(trace, tmp_path / f"carrier.{ending}", labels=label_map)
    result = label(trace, tmp_path / f"carrier.{ending}")
    assert (result.paths, result.sources) == ([paths_of(STEP)], [["structure"] * len(STEP)])


def test_a_bare_array_on_standard_input(trace):
    events = json.dumps(Recording().eager(STEP).events)
    result = run("summarize", trace, "--labels", "-", "--format", "json", input=events)
    assert json.loads(result.stdout)["sources"]["borrowed"] == len(STEP)


def test_a_map_comes_before_a_lender(tmp_path, trace, label_map):
    eager = Recording().eager(STEP).write(tmp_path / "eager.json")
    assert label(trace, [eager, label_map]).sources == [["structure"] * len(STEP)]


@pytest.mark.parametrize("content", [b"", b"notes", b"{}", b'{"a": 1}', b"[1, 2]", b"\x00\x01\x02"])
def test_anything_else_is_refused_with_what_labels_takes(tmp_path, trace, content):
    (tmp_path / "odd").write_bytes(content)
    with pytest.raises(InputError, match="odd: .*label map"):
        label(trace, tmp_path / "odd")


def test_a_folder_without_labels_is_refused(tmp_path, trace):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no trace"):
        label(trace, tmp_path / "empty")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_pipe_is_read_once_however_many_traces_there_are(tmp_path, label_map, jobs):
    traces = [
        Recording().replay(STEP).write(tmp_path / f"rank{rank}.json", distributedInfo={"rank": rank})
        for rank in range(3)
    ]
    arguments = ("--labels", "/dev/stdin", "--format", "json", "--jobs", jobs)
    result = run("summarize", *traces, *arguments, input=label_map.read_text())
    assert json.loads(result.stdout)["sources"]["structure"] == 3 * len(STEP)
