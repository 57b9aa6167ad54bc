"""Each way in which the profiler or an editor damages a trace, as a kind: anywhere, often, and at any chunk size."""

import gzip
import json

import pytest
import zstandard

import graphlabel
from tests.read.test_nsight_real import traces
from tests.support import cpu, gpu, launch, rows_by_path, shared, warning_counts, write_trace
from trace_tools.util import files

BROKEN = {
    "clean": {},
    "bare_array": {},
    "bom_crlf": {},
    "epoch_times": {},
    "string_times": {},
    "backslashes": {"repaired_json": 1},
    "bad_utf8": {"repaired_json": 1},
    "bare_inf": {"repaired_json": 1},
    "empty_value": {"repaired_json": 1},
    "quote_in_frame": {"repaired_json": 1},
    "quote_in_kernel": {"repaired_json": 1},
    "zero_timestamp": {"impossible_event": 1},
    "truncated": {"truncated": 1},
}

#: What the profiler writes in place of a range's name, and the name that it meant.
NAMES = {
    "backslashes": (rb"C:\code\utils\net.py", "C:\\code\\utils\\net.py"),
    "final backslash": (b"C:\\code\\", "C:\\code\\"),
    "bad utf-8": (b"caf\xe9", "caf\ufffd"),
    "quotes": (b'gemm<"tn">', 'gemm<"tn">'),
    "one quote": (b'5" disk', '5" disk'),
    "a dict": (b'{"a": "x", "b": "y"}(8): step', '{"a": "x", "b": "y"}(8): step'),
    "a list": (b'f(["a", "b"], 1)', 'f(["a", "b"], 1)'),
    "line break": (b"two\nlines\t\x01", "two\nlines\t\x01"),
    "half a surrogate": (rb"x\ud800", "x\\ud800"),
}
VALUES = [b"inf", b"-inf", b"nan", b"NaN", b"Infinity", b"", b"[1, 2,]", b"0x7f", b"None", b'["a"b"]']


def steps(count):
    for n in range(count):
        yield cpu("NAME", 100 * n + 1000, 50)
        yield launch(n + 1, 100 * n + 1010)
        yield gpu("k", n + 1, 100 * n + 1060, 2.5, args={"odd": "VALUE", "after": 1})


def text_of(count, indent=None):
    return json.dumps({"traceEvents": list(steps(count)), "traceName": "t"}, indent=indent).encode()


def summarize(tmp_path, content):
    (tmp_path / "trace.json").write_bytes(content)
    return graphlabel.summarize(tmp_path / "trace.json")


@pytest.mark.parametrize("name", BROKEN)
def test_the_shared_cases(name):
    summary = graphlabel.summarize(shared(f"cases/broken/{name}.json"))
    block = rows_by_path(summary)["block",]
    expected = (2, 20000, 18000) if name == "truncated" else (3, 22500, 20500)
    assert (block["events"], block["time_ns"], block["busy_ns"]) == expected
    assert warning_counts(summary) == BROKEN[name]


@pytest.mark.parametrize(("block", "indent"), [(61, None), (1000, 2), (1 << 18, None)])
@pytest.mark.parametrize("kind", NAMES)
def test_an_unescaped_name_is_recovered(tmp_path, monkeypatch, kind, block, indent):
    monkeypatch.setattr(files, "BLOCK", block)
    written, meant = NAMES[kind]
    summary = summarize(tmp_path, text_of(40, indent).replace(b"NAME", written))
    assert {path: row["time_ns"] for path, row in rows_by_path(summary).items()} == {(): 100_000, (meant,): 100_000}
    assert warning_counts(summary) == {"repaired_json": 40}


@pytest.mark.parametrize("value", VALUES)
def test_a_value_that_is_not_json_costs_nothing(tmp_path, value):
    summary = summarize(tmp_path, text_of(20).replace(b'"VALUE"', value))
    assert rows_by_path(summary)["NAME",]["time_ns"] == 50_000
    assert warning_counts(summary) == {"repaired_json": 20}


def test_thousands_of_faults_in_a_file_of_many_chunks(tmp_path):
    summary = summarize(tmp_path, text_of(4000).replace(b'"VALUE"', b"inf").replace(b"NAME", b'a"b"', 1500))
    assert {path: row["events"] for path, row in rows_by_path(summary).items()} == {
        (): 4000,
        ('a"b"',): 1500,
        ("NAME",): 2500,
    }
    assert warning_counts(summary) == {"repaired_json": 5500}


@pytest.mark.parametrize(
    ("old", "new"), [(b'}}, {"ph"', b'}} {"ph"'), (b'}}, {"ph"', b'}},, {"ph"'), (b"}}]", b"}},]")]
)
def test_a_comma_too_few_or_too_many(tmp_path, old, new):
    summary = summarize(tmp_path, text_of(3).replace(old, new, 1))
    assert rows_by_path(summary)["NAME",]["events"] == 3
    assert warning_counts(summary) == {"repaired_json": 1}


def test_a_fault_outside_the_events(tmp_path):
    summary = summarize(tmp_path, text_of(3).replace(b'"t"', rb'"C:\code\x.json"'))
    assert rows_by_path(summary)["NAME",]["events"] == 3
    assert warning_counts(summary) == {"repaired_json": 1}


def test_an_event_beyond_repair_costs_only_itself(tmp_path):
    summary = summarize(tmp_path, text_of(3).replace(b'"cat": "kernel"', b"\0\0]]\0", 1))
    assert rows_by_path(summary)["NAME",]["events"] == 2
    assert warning_counts(summary) == {"unreadable_event": 1}


def test_a_cut_anywhere_keeps_every_event_before_it(tmp_path):
    text = text_of(2)
    for cut in range(text.index(b"[") + 1, len(text)):
        (tmp_path / "cut.json").write_bytes(text[:cut])
        (trace,) = traces(tmp_path / "cut.json")
        assert (len(trace.gpu), trace.warnings["truncated"]) == (text[:cut].count(b'"after": 1}}'), 1), cut


def test_a_cut_off_gzip_stream_gives_all_that_it_holds(tmp_path):
    import zlib

    packed = gzip.compress(text_of(3000).replace(b'"VALUE"', b"inf", 10))
    for cut in (len(packed) // 3, len(packed) - 100):
        held = zlib.decompressobj(31).decompress(packed[:cut])
        summary = summarize(tmp_path, packed[:cut])
        assert rows_by_path(summary)[()]["events"] == held.count(b'"after": 1}}') > 500
        assert warning_counts(summary) == {"truncated": 1, "repaired_json": 10}


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_compressed_streams_may_have_several_members(tmp_path, compress):
    text = text_of(2000)
    summary = summarize(tmp_path, compress(text[:1]) + compress(text[1:300_001]) + compress(text[300_001:]))
    assert rows_by_path(summary)["NAME",]["events"] == 2000
    assert not summary.warnings


@pytest.mark.parametrize(
    "record",
    [
        gpu("lost", 99, 0, 5),
        gpu("lost", 99, 0, 1_712_195_495_511_000),
        gpu("lost", 99, 1100, -3),
        gpu("lost", 99, 1100, 86_400_000_000),
        cpu("lost", 0, 5000),
    ],
)
def test_an_impossible_record_is_left_out(tmp_path, record):
    summary = graphlabel.summarize(write_trace(tmp_path / "t.json", [*steps(3), record]))
    assert {path: row["time_ns"] for path, row in rows_by_path(summary).items()} == {(): 7500, ("NAME",): 7500}
    assert warning_counts(summary) == {"impossible_event": 1}


def test_a_trace_shifted_to_begin_at_zero_loses_nothing(tmp_path):
    events = [cpu("a", 0, 10), launch(1, 0), gpu("k", 1, 5, 100)]
    summary = graphlabel.summarize(write_trace(tmp_path / "t.json", events))
    assert rows_by_path(summary)["a",]["time_ns"] == 100_000
    assert not summary.warnings


def test_one_long_kernel_is_not_impossible(tmp_path):
    events = [launch(1, 1000), gpu("spin", 1, 1010, 5_000_000)]
    assert rows_by_path(graphlabel.summarize(write_trace(tmp_path / "t.json", events)))[()]["time_ns"] == 5 * 10**9
