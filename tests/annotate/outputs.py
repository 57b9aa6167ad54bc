"""Reads annotated traces back: as Perfetto sees them, and as plain JSON."""

import decimal
import gzip
import json
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import graphlabel
from tests.annotate.engine import PROBLEMS, query_each

ENDINGS = (".json", ".pftrace")
GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "gpu_graph", "Kernel", "Memcpy", "Memset")


def arg(name):
    """SQL for an arg, which Perfetto files under `args` for JSON and under `debug` for protobuf."""
    return f"coalesce(extract_arg(s.arg_set_id, 'args.{name}'), extract_arg(s.arg_set_id, 'debug.{name}'))"


_TRACK = """coalesce((select thread.name from thread_track join thread using (utid) where thread_track.id = s.track_id),
                     (select name from track where id = s.track_id))"""
GPU_EVENTS = f"""select name, ts, dur, {_TRACK} track, {arg("label")} label, {arg("label_phase")} phase,
    {arg("label_source")} source, {arg("stream")} stream from slice s where category in {GPU_CATEGORIES} order by ts"""
SPANS = f"""select name, ts, dur, depth, {_TRACK} track, {arg("path")} path, {arg("kernels")} kernels,
    {arg("gpu_time_ns")} gpu_time_ns, {arg("phase")} phase, (select name from slice where id = s.parent_id) parent
    from slice s where category = 'graphlabel' order by ts, depth"""
ARROWS = """select a.name source, a.ts source_ts, b.name target, b.ts target_ts, b.category category from flow
    join slice a on a.id = slice_out join slice b on b.id = slice_in order by b.ts, b.dur desc"""


def annotated(trace, folder, endings=ENDINGS, **options):
    """A file for each ending."""
    outputs = [folder / f"annotated{ending}" for ending in endings]
    for output in outputs:
        graphlabel.annotate(trace, output, force=True, **options)
    return outputs


def seen(outputs, *statements):
    """What Perfetto gives for each file, which it must import without an error."""
    results = query_each(outputs, PROBLEMS, *statements)
    assert [result[0] for result in results] == [[]] * len(outputs)
    return [result[1:] for result in results]


def load_json(path):
    """By Python's strict parser, with exact numbers."""

    def refuse(word):
        raise ValueError(word)

    data = Path(path).read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    return json.loads(text, parse_float=decimal.Decimal, parse_constant=refuse)


def events_of(path, *categories):
    return [event for event in load_json(path)["traceEvents"] if not categories or event.get("cat") in categories]


def time_by_label(events):
    times = Counter()
    for event in events:
        times[() if event["label"] is None else tuple(map(unquote, event["label"].split("/")))] += event["dur"]
    return +times


def self_times(summary):
    return +Counter({tuple(row["path"]): row["self_ns"] for row in summary.to_dict()["labels"]})


def numbers(summary):
    return {key: summary.to_dict()[key] for key in ("labels", "graphs", "sources")}
