"""The fast way of reading a Perfetto trace gives what the slow way, event by event, gives."""

import dataclasses
import os
import random
import subprocess
import sys
import zlib
from collections import Counter

import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as perfetto

import graphlabel
from tests.read.test_fuzz import events
from tests.support import cpu, gpu, launch, real_traces, rows_by_path, shared, warning_counts, write_trace
from trace_tools.model.trace import Role
from trace_tools.read import kineto, pftrace
from trace_tools.read.contract import ReadOptions
from trace_tools.read.pftrace import fields, wire
from trace_tools.read.pftrace.columns import read_columns
from trace_tools.util import files

ROUNDS = int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 40))


def test_our_schema_is_a_part_of_perfettos():
    pending, seen = [("Trace", perfetto.Trace.DESCRIPTOR)], set()
    while pending:
        name, theirs = pending.pop()
        seen.add((name, theirs))
        for field_name, ours in fields.MESSAGES[name].items():
            real = theirs.fields_by_name[field_name]
            kind = "message" if ours.type in fields.MESSAGES else "enum" if real.enum_type else ours.type
            assert (ours.number, ours.repeated) == (real.number, real.is_repeated), field_name
            assert getattr(FieldDescriptor, f"TYPE_{kind.upper()}") == real.type, field_name
            if kind == "message" and (ours.type, real.message_type) not in seen:
                pending.append((ours.type, real.message_type))
        for values in fields.ENUMS.get(name, {}).values():
            assert values == {value: theirs.enum_values_by_name[value].number for value in values}
    assert {name for name, _ in seen} == fields.MESSAGES.keys()


def test_varints_of_every_length():
    values = [0, *(value for bits in range(1, 65) for value in (1 << bits - 1, (1 << bits) - 1))]
    encoded = [perfetto.TracePacket(timestamp=value).SerializeToString()[1:] for value in values]
    ends = np.cumsum(list(map(len, encoded)))
    buffer, starts = wire.Buffer(b"".join(encoded)), np.append(0, ends[:-1])
    found, found_ends = buffer.varints(starts)
    assert found.view(np.uint64).tolist() == values
    assert found_ends.tolist() == buffer.varint_ends(starts).tolist() == ends.tolist()


def content(trace):
    """Its events with every index looked up, in an order that does not depend on the reader."""
    tables = {"signature": trace.signatures, "lane": trace.lanes, "annotation": trace.annotations}
    tables |= {"collective": trace.collectives, "thread": trace.threads, "inputs": trace.op_inputs}
    tables |= {"name": trace.names, "kernel": trace.names}

    def rows(table):
        columns = {name: column.tolist() for name, column in dataclasses.asdict(table).items() if len(column)}
        looked_up = [[n >= 0 and tables[name][n] for n in c] if name in tables else c for name, c in columns.items()]
        return Counter(zip(*looked_up, strict=True))

    # Which forward ops that made no autograd node are left out depends on where the batches end.
    tables_of_events = [trace.gpu, trace.calls, *(table for role, table in trace.cpu.items() if role != Role.FORWARD)]
    return list(map(rows, tables_of_events)), trace.warnings, trace.header, trace.graphs


def assert_same_both_ways(path):
    file, options = files.TraceFile("t", str(path)), ReadOptions()
    (fast,), (slow,) = read_columns(file, options), kineto.read_events(pftrace.chrome_events, file, options)
    assert content(fast) == content(slow)
    return fast


@pytest.mark.parametrize("row", real_traces(".pftrace"))
def test_real_traces_that_others_wrote(row):
    trace = assert_same_both_ways(shared(f"traces/{row['file']}"))
    assert (len(trace.gpu), trace.gpu.duration.sum()) == (row["events"], row["time_ns"])


def test_a_real_trace_that_annotate_wrote(tmp_path):
    graphlabel.annotate(shared("traces/leimao_callables_partial.json.gz"), tmp_path / "t.pftrace")
    assert len(assert_same_both_ways(tmp_path / "t.pftrace").gpu) == 245


@pytest.mark.parametrize("block", [7, 100, 1 << 18])
def test_odd_events_at_any_block_size(tmp_path, monkeypatch, block):
    odd = [gpu("negative", 90, 2000, -3), gpu("early", 91, -50, 3), gpu("text", "92", 2100, 3), launch(92, 2090)]
    odd += [cpu("outer", 2080, 15), cpu("inner", 2080, 15), gpu("large", 1 << 62, 2200, 1), gpu("none", None, 2300, 1)]
    graphlabel.annotate(write_trace(tmp_path / "t.json", [*events(), *odd]), tmp_path / "t.pftrace")
    monkeypatch.setattr(files, "BLOCK", block)
    assert_same_both_ways(tmp_path / "t.pftrace")
    assert rows_by_path(graphlabel.summarize(tmp_path / "t.pftrace"))["outer", "inner"]["time_ns"] == 3000


def random_trace(rng):
    """Several writers that intern, start afresh and have default tracks; slices in order of time, some left open."""
    trace, depth, interned, time = perfetto.Trace(), Counter(), {1: {}, 2: {}}, 1000
    for uuid in (1, 2, (1 << 64) - 1):
        trace.packet.add(track_descriptor={"uuid": uuid, "thread": {"pid": 5, "tid": uuid % 100}})
    for _ in range(rng.randrange(1, 150)):
        time += rng.choice([0, 1, 10, 300])
        writer, track = rng.choice([1, 1, 2]), rng.choice([1, 2, (1 << 64) - 1])
        packet = trace.packet.add(timestamp=time, trusted_packet_sequence_id=writer)
        if rng.random() < 0.05:
            packet.sequence_flags, interned[writer] = packet.SEQ_INCREMENTAL_STATE_CLEARED, {}
        event, begins = packet.track_event, rng.random() < (0.4 if depth[track] else 0.95)
        if rng.random() < 0.1:
            packet.trace_packet_defaults.track_event_defaults.track_uuid = track
        else:
            event.track_uuid = track
        depth[track] = max(depth[track] + (1 if begins else -1), 0)
        if rng.random() < 0.1:
            event.legacy_event.phase = ord("B" if begins else "E")
        else:
            event.type = event.TYPE_SLICE_BEGIN if begins else event.TYPE_SLICE_END
        if begins:
            describe(rng, packet, interned[writer])
    return trace.SerializeToString()


def describe(rng, packet, interned):
    def iid(table, text):
        if (table, text) not in interned:
            interned[table, text] = getattr(packet.interned_data, table).add(iid=len(interned) + 1, name=text).iid
        return interned[table, text]

    event, category = packet.track_event, rng.choice(["kernel", "cuda_runtime", "user_annotation", "cpu_op", "other"])
    name = rng.choice(["a", "b\n", "cudaLaunchKernel", "long" * 20, "long" * 19 + "gone"])
    if inline := rng.random() < 0.3:
        event.name, event.categories[:] = name, [category]
    else:
        event.name_iid, event.category_iids[:] = iid("event_names", name), [iid("event_categories", category)]
    for key in rng.sample(["correlation", "stream", "graph node id", "Sequence number", "unknown"], rng.randrange(4)):
        named = {"name": key} if inline else {"name_iid": iid("debug_annotation_names", key)}
        value = rng.choice([{"int_value": rng.choice([-1, 0, 10, 1 << 33])}, {"uint_value": 7}, {"string_value": "8"}])
        event.debug_annotations.add(**named, **value)


def test_random_traces(tmp_path, monkeypatch):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        data = random_trace(rng)
        if rng.random() < 0.3:
            data = perfetto.Trace(packet=[{"compressed_packets": zlib.compress(data)}]).SerializeToString()
        (tmp_path / "t.pftrace").write_bytes(data)
        monkeypatch.setattr(files, "BLOCK", rng.choice([30, 200, 1 << 18]))
        assert_same_both_ways(tmp_path / "t.pftrace")


def test_any_mutation_gives_a_result_or_an_input_error(tmp_path):
    outcomes = set()
    for seed in range(3 * ROUNDS):
        rng = random.Random(seed)
        data = bytearray(random_trace(rng))
        for _ in range(rng.randrange(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), 0, 10, 255])
        (tmp_path / "t.pftrace").write_bytes(data)
        try:
            outcomes.add(type(graphlabel.summarize(tmp_path / "t.pftrace")).__name__)
        except graphlabel.InputError:
            outcomes.add("refused")
    assert outcomes == {"Summary", "refused"}


def test_args_on_the_end_of_a_slice_count(tmp_path):
    trace = perfetto.Trace()
    for time, track, category, name in [(10, 1, "user_annotation", "a"), (20, 1, "cuda_runtime", "cudaLaunchKernel")]:
        trace.packet.add(
            timestamp=time, track_event={"type": 1, "track_uuid": track, "categories": [category], "name": name}
        )
    late = [{"name": "correlation", "int_value": 4}]
    trace.packet.add(timestamp=30, track_event={"type": 2, "track_uuid": 1, "debug_annotations": late})
    trace.packet.add(timestamp=40, track_event={"type": 2, "track_uuid": 1})
    trace.packet.add(timestamp=50, track_event={"type": 1, "track_uuid": 2, "categories": ["kernel"], "name": "k"})
    trace.packet.add(timestamp=57, track_event={"type": 2, "track_uuid": 2, "debug_annotations": late})
    (tmp_path / "t.pftrace").write_bytes(trace.SerializeToString())
    assert rows_by_path(graphlabel.summarize(tmp_path / "t.pftrace"))["a",]["time_ns"] == 7


def test_zeros_may_follow_the_last_packet(tmp_path):
    graphlabel.annotate(write_trace(tmp_path / "t.json", [launch(1, 5), gpu("k", 1, 10, 2)]), tmp_path / "t.pftrace")
    (tmp_path / "padded").write_bytes((tmp_path / "t.pftrace").read_bytes() + bytes(3 << 20))
    summary = graphlabel.summarize(tmp_path / "padded")
    assert (rows_by_path(summary)[()]["time_ns"], warning_counts(summary)) == (2000, {})


def test_the_perfetto_package_is_not_needed(tmp_path):
    """Its generated code refuses the protobuf that vLLM allows."""
    write_trace(tmp_path / "t.json", [launch(1, 5), gpu("k", 1, 10, 2)])
    program = (
        "import sys; sys.modules['perfetto'] = None; import graphlabel as g; g.annotate('t.json', 't.pftrace');"
        "g.annotate('t.pftrace', 'back.json'); print(g.summarize('t.pftrace').labels[0].time_ns)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True).stdout == b"2000\n"
