"""The labels of PyTorch's `mark_kernels`, in the trace and in a pickle."""

import collections
import gzip
import json
import os
import pickle
import random

import pytest

import graphlabel
from tests.attribute.made_up import Recording, Work, label
from tests.attribute.seeds import seeds
from tests.support import assert_expected, rows_by_path, run, shared, warning_counts
from trace_tools.attribute.sources import mark_kernels, safe_pickle
from trace_tools.util.errors import InputError

STEP = [Work("gemm"), Work("Memset (Device)"), Work("gemm")]
LABELS = [{"name": "attention", "heads": 8}, None, {"name": "attention", "autograd_phase": "backward"}]
PICKLED = {2 << 32 | node: [fields] for node, fields in enumerate(LABELS) if fields}
WANTED = [[("replay", "attention"), ("replay",), ("replay", "attention")]]


def trace(tmp_path, args=None, graph_id=2, **header):
    args = args and [fields or {} for fields in args]
    return Recording().replay(STEP, ("replay",), graph_id=graph_id, args=args).write(tmp_path / "t.json", **header)


def pickled(tmp_path, content, name="labels", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else pickle.dumps(content, **options))
    return tmp_path / name


def check(result):
    assert (result.paths, result.warnings) == (WANTED, {})
    assert result.sources == [["annotation", "range", "annotation"]]
    assert result.labelled.backward.tolist() == [False, False, True]


def test_the_real_trace_gives_its_expected_numbers():
    summary = graphlabel.summarize(shared("cases/b200/mark_kernels.json.gz"))
    assert_expected(summary, json.loads(shared("cases/b200/expected.json").read_text())["mark_kernels"])
    assert (summary.to_dict()["sources"]["annotation"], warning_counts(summary)) == (213, {})


@pytest.mark.parametrize("encode", [lambda fields: json.dumps([fields]), lambda fields: [fields], json.dumps])
def test_the_annotation_arg(tmp_path, encode):
    result = label(trace(tmp_path, [fields and {"annotation": encode(fields)} for fields in LABELS]))
    check(result)
    assert result.labelled.graphs[0].scopes[0].meta == {"heads": 8}


@pytest.mark.parametrize("key", ["name", "str"])
@pytest.mark.parametrize("options", [{"graph_id": 0, "cudaGraphInlineAnnotated": True}, {}])
def test_fields_spread_over_the_args(tmp_path, key, options):
    args = [fields and {key if k == "name" else k: str(v) for k, v in fields.items()} for fields in LABELS]
    check(label(trace(tmp_path, args, **options)))


def test_a_name_arg_alone_is_no_label(tmp_path):
    assert label(trace(tmp_path, LABELS, graph_id=0)).warnings == {"unlabelled_graph": 1}


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("plain", ("plain",)),
        ("[red]", ("[red]",)),
        ('[{"name": "a/b"}, {"str": "inner"}]', ("a/b", "inner")),
        ('[{"stream": 61}]', ()),
        ('[{"name": 3}, [], null]', ("3",)),
        ("[" * 5000, None),
    ],
    ids=range(6),
)
def test_odd_annotations(tmp_path, text, path):
    file = trace(tmp_path, [{"annotation": text}] * 3)
    if path is None:
        with pytest.raises(InputError, match="over the limit"):
            label(file)
    else:
        assert label(file).paths == [[("replay", *path)] * 3]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("kind", [dict, lambda items: collections.defaultdict(list, items)])
def test_a_pickle_in_any_protocol(tmp_path, protocol, kind):
    check(label(trace(tmp_path), pickled(tmp_path, kind(PICKLED), protocol=protocol)))


def test_a_compressed_pickle_and_its_annotated_copy(tmp_path):
    file, labels = trace(tmp_path), pickled(tmp_path, gzip.compress(pickle.dumps(PICKLED)))
    check(label(file, labels))
    graphlabel.annotate(file, tmp_path / "copy.json", labels=labels)
    check(label(tmp_path / "copy.json"))


@pytest.mark.parametrize(
    ("graph_id", "content"),
    [(0, PICKLED), (5, PICKLED), (2, {2 << 32 | node: [{"name": "other"}] for node in range(9)}), (2, {})],
    ids=["no ids", "another graph", "a larger graph", "empty"],
)
def test_a_pickle_that_does_not_fit_says_so(tmp_path, graph_id, content):
    result = label(trace(tmp_path, graph_id=graph_id), pickled(tmp_path, content))
    assert (result.paths, result.warnings) == ([[("replay",)] * 3], {"pickle_mismatch": 1})


def test_pickles_that_disagree_prove_nothing(tmp_path):
    other = pickled(tmp_path, PICKLED | {2 << 32: [{"name": "mlp"}]}, "other")
    result = label(trace(tmp_path), [pickled(tmp_path, PICKLED), other])
    assert (result.paths, result.warnings) == ([[("replay",), *WANTED[0][1:]]], {"ambiguous_label": 1})


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_never_runs_code(tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    result = run("summarize", trace(tmp_path), "--labels", pickled(tmp_path, {1: [MakesFolder()]}, protocol=protocol))
    assert result.returncode == 2
    assert "mkdir" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([1, 2]), "does not map graph node ids"),
        (pickle.dumps({"segments": []}), "does not map graph node ids"),
        (pickle.dumps(PICKLED)[:-9], "damaged"),
        (b"\x80\x04\x8e" + (1 << 60).to_bytes(8, "little"), "damaged"),
        (pickle.dumps({(1, 2): []}), "damaged"),
        (pickle.dumps({1 << 70: []}), "64 bits"),
        (pickle.dumps({1: [{}] * 300}), "nested over the limit"),
        (b"\x80\x04" + b"]" * 2000, "items"),
    ],
    ids=range(8),
)
def test_bad_pickles_are_refused_by_name(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(safe_pickle, "MAX_INSTRUCTIONS", 1000)
    with pytest.raises(InputError, match=cause):
        label(trace(tmp_path), pickled(tmp_path, content))


def test_shared_and_circular_values_are_never_unfolded(tmp_path):
    doubled, circle = [], []
    for _ in range(100):
        doubled = [doubled, doubled]
    circle.append(circle)
    content = {2 << 32: [{"name": "\ud800", "big": doubled, "loop": circle}], 2 << 32 | 2: circle}
    data = pickle.dumps(content, 2)[:-1] + b"r\xff\xff\xff\xff."  # a memo slot that an array would need 32 GB for
    summary = graphlabel.summarize(trace(tmp_path), labels=pickled(tmp_path, data))
    assert set(rows_by_path(summary)) == {(), ("replay",), ("replay", "\\ud800")}


def test_plain_data_comes_back_as_pythons_reader_gives_it():
    value = {
        1: [None, True, False, -5, 300, 70_000, 1 << 62, 0.5, "é" * 300, {}],
        "same": [[1]] * 2,
        2: list(range(2500)),
    }
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert safe_pickle.loads(pickle.dumps(value, protocol), "file") == value


def test_any_damage_gives_labels_or_a_refusal():
    rng = random.Random(3)
    outcomes = collections.Counter()
    for _ in seeds(3000):
        data = bytearray(pickle.dumps(collections.defaultdict(list, PICKLED), rng.randrange(6)))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            outcomes[type(mark_kernels.from_pickle(bytes(data), "file"))] += 1
        except InputError:
            outcomes[InputError] += 1
    assert set(outcomes) == {dict, InputError}
