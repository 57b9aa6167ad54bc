"""Reading protobuf traces that others wrote, and what ours hold besides slices."""

import os
import random
import zlib

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import graphlabel
from tests.annotate.outputs import annotated, arg, events_of, seen
from tests.support import cpu, gpu, launch, rows_by_path, warning_counts, write_trace

SLICES = [  # in time order, as a tracing library writes them
    (100, 2, "outer", "user_annotation", {}),
    (100, 2, "inner", "user_annotation", {}),
    (110, 2, "cudaLaunchKernel", "cuda_runtime", {"correlation": 5}),
    (120, 2),
    (200, 2),
    (200, 2),
    (301, 4, "gemm", "kernel", {"correlation": 5, "note": "text"}),
    (1302, 4),
]


def foreign(interned):
    trace = Trace()
    trace.packet.add(track_descriptor={"uuid": 4, "parent_uuid": 3, "name": "stream 7"})
    trace.packet.add(track_descriptor={"uuid": 3, "process": {"pid": 1, "process_name": "GPU"}})
    trace.packet.add(track_descriptor={"uuid": 2, "thread": {"pid": 50, "tid": 51, "thread_name": "main"}})
    for time, track, *begin in SLICES:
        packet = trace.packet.add(timestamp=time, trusted_packet_sequence_id=1)
        event, data = packet.track_event, packet.interned_data
        event.type = TrackEvent.TYPE_SLICE_BEGIN if begin else TrackEvent.TYPE_SLICE_END
        event.track_uuid = track
        if not begin:
            continue
        name, category, args = begin
        if interned:  # each packet starts afresh and uses the same numbers
            packet.sequence_flags = packet.SEQ_INCREMENTAL_STATE_CLEARED
            event.name_iid = data.event_names.add(iid=1, name=name).iid
            event.category_iids.append(data.event_categories.add(iid=1, name=category).iid)
        else:
            event.name = name
            event.categories.append(category)
        for iid, (key, value) in enumerate(args.items(), 1):
            annotation = event.debug_annotations.add(**{"name_iid": iid} if interned else {"name": key})
            data.debug_annotation_names.add(iid=iid, name=key)
            if isinstance(value, int):
                annotation.int_value = value
            elif interned:
                annotation.string_value_iid = data.debug_annotation_string_values.add(iid=1, str=value.encode()).iid
            else:
                annotation.string_value = value
    return trace.SerializeToString()


@pytest.mark.parametrize("form", ["plain", "interned", "compressed"])
def test_a_foreign_trace(tmp_path, form):
    data = foreign(form != "plain")
    if form == "compressed":
        data = Trace(packet=[{"compressed_packets": zlib.compress(data)}]).SerializeToString()
    (trace := tmp_path / "trace.bin").write_bytes(data)
    assert rows_by_path(graphlabel.summarize(trace))["outer", "inner"]["self_ns"] == 1001
    (output,) = annotated(trace, tmp_path, [".json"])
    (kernel,) = events_of(output, "kernel")
    assert (kernel["pid"], kernel["tid"], kernel["args"]["note"]) == (1, 7, "text")
    assert {"ph": "M", "name": "thread_name", "pid": 50, "tid": 51, "args": {"name": "main"}} in events_of(output)


def test_a_cut_off_trace_gives_what_it_has(tmp_path):
    (trace := tmp_path / "trace.pftrace").write_bytes(foreign(True)[:-3])
    assert warning_counts(graphlabel.summarize(trace)) == {"truncated": 1, "unreadable_event": 1, "no_gpu_events": 1}


def test_a_trace_without_track_events_is_refused(tmp_path):
    (trace := tmp_path / "t.pftrace").write_bytes(Trace(packet=[{"ftrace_events": {"cpu": 1}}]).SerializeToString())
    with pytest.raises(graphlabel.InputError, match="no track events"):
        graphlabel.summarize(trace)


def test_json_that_begins_with_a_line_feed_is_still_json(tmp_path):
    trace = write_trace(tmp_path / "t.json", [launch(1, 5), gpu("bell\a", 1, 10, 2)])
    trace.write_text("\n" + trace.read_text().replace("\\u0007", "\a"))
    assert rows_by_path(graphlabel.summarize(trace))[()]["time_ns"] == 2000


def test_any_mutation_gives_a_result_or_an_input_error(tmp_path):
    chance = random.Random(3)
    source = write_trace(tmp_path / "source.json", EVERYTHING)
    originals = [foreign(True), *(path.read_bytes() for path in annotated(source, tmp_path))]
    outcomes = set()
    for _ in range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 300))):
        data = bytearray(chance.choice(originals))
        for _ in range(chance.randrange(1, 4)):
            data[chance.randrange(len(data))] = chance.choice([chance.randrange(256), *b'0-"x'])
        (trace := tmp_path / "mutant").write_bytes(data)
        try:
            annotated(trace, tmp_path)
            outcomes.add("result")
        except graphlabel.InputError:
            outcomes.add("refused")
    assert outcomes == {"result", "refused"}


ARGS = {"none": None, "yes": True, "big": 2**64 - 1, "less": -5, "list": [[1], []], "map": {"a": None}, "text": "é"}
EVERYTHING = [
    cpu("op", 10, 20, "cpu_op", args=ARGS | {"Ev Idx": 300, "correlation": 0, "External id": -1}),
    launch(1, 12),
    gpu("k", 1, 50, 5),
    {"ph": "C", "name": "memory", "pid": 100, "tid": 1, "ts": 11, "args": {"used": 5, "share": 0.5}},
    {"ph": "i", "s": "g", "name": "mark", "pid": 100, "tid": 1, "ts": 40},
    {"ph": "b", "cat": "io", "name": "load", "id": "0x1", "pid": 100, "tid": 1, "ts": 5},
    {"ph": "e", "cat": "io", "name": "load", "id": "0x1", "pid": 100, "tid": 2, "ts": 45},
    {"ph": "N", "name": "object", "id": "0x2", "pid": 100, "tid": 1, "ts": 41},
    {"ph": "M", "name": "thread_name", "pid": 100, "tid": 1, "args": {"name": "main"}},
    {"ph": "M", "name": "thread_sort_index", "pid": 100, "tid": 1, "args": {"sort_index": -3}},
]


def test_counters_instants_and_args_reach_perfetto_and_come_back(tmp_path):
    (proto,) = annotated(write_trace(tmp_path / "trace.json", EVERYTHING), tmp_path, [".pftrace"])
    ((counters, slices),) = seen(
        [proto],
        "select name, ts, value from counter join counter_track t on t.id = track_id order by name",
        f"""select s.name, dur, t.name track, {arg("Ev Idx")} n, {arg("text")} text
            from slice s join track t on t.id = track_id where s.name in ('load', 'op', 'mark') order by ts""",
    )
    assert [tuple(row.values()) for row in counters] == [("memory share", 11000, 0.5), ("memory used", 11000, 5)]
    assert [tuple(row.values()) for row in slices] == [
        ("load", 40000, "io", None, None),
        ("op", 20000, "main", 300, "é"),
        ("mark", 0, "main", None, None),
    ]
    back = events_of(annotated(proto, tmp_path, [".json"])[0])
    assert [event for event in EVERYTHING if event["ph"] in "iNM" or event["name"] == "op" if event not in back] == []
    assert [event["args"] for event in back if event["ph"] == "C"] == [{"used": 5}, {"share": 0.5}]


def test_names_are_interned(tmp_path):
    events = [event for n in range(1, 50) for event in (launch(n, 10 * n), gpu("a long kernel name", n, 900 + n, 1))]
    (proto,) = annotated(write_trace(tmp_path / "trace.json", events), tmp_path, [".pftrace"])
    assert proto.read_bytes().count(b"a long kernel name") == 1
