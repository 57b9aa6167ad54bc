"""Where everything goes on the GPU's tracks, worked out from the columns before a byte is written.

Each stream becomes a group of tracks. Spans come first, then as many lanes as keep its kernels apart:

    stream 7 labels    [ decode                       ]
                       [ attention  ][ mlp            ]
    stream 7           [ qkv ][ core][ up   ]  [ down ]
    stream 7 (2)                          [ act ]
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.annotate.events import to_json
from trace_tools.annotate.header import CATEGORY, FIRST_ARROW, Stamp
from trace_tools.annotate.scene import STEPS, Amounts, Scene, rate_args
from trace_tools.annotate.spans import EntryTree, SpanLevel, band_spans, find_entries, first_fit, label_spans
from trace_tools.model.trace import Thread, TrackId
from trace_tools.util.arrays import Ints, ints
from trace_tools.util.memo import Memo

# The stream beside which each GPU event is drawn.
#
# The driver runs a replay's branches on streams of its own choosing, which say nothing about the code, and may number
# hundreds. So a replay is "folded": drawn whole beside one stream.


#: Up to this many streams of a device that ran only replays are worth a track each.
FEW_STREAMS = 8

#: A `pid` and a `tid`.
TrackKey = tuple[TrackId, TrackId]


class StreamTracks(NamedTuple):
    #: The tracks that the streams have in the input, in order, and the stream that names each.
    keys: list[TrackKey]
    names: list[TrackId]
    #: As in `Stamp`.
    original: tuple[tuple[TrackId, TrackId, TrackId], ...]
    #: For each GPU event, an index into `keys`.
    of_event: Ints


def sort_key(ids: tuple[TrackId, ...]) -> tuple[tuple[bool, TrackId], ...]:
    """Numbers before strings."""
    return tuple((isinstance(part, str), part) for part in ids)


def drawn_at(track: TrackKey) -> TrackKey:
    """The track that Perfetto draws this one on. In JSON, it takes a `tid` of 0 or less for the main thread."""
    pid, tid = track
    return (pid, pid) if isinstance(tid, int) and tid <= 0 else track


def find_streams(scene: Scene, earlier: Stamp | None, fold: bool) -> StreamTracks:
    tids = {(pid, stream): tid for pid, stream, tid in earlier.streams} if earlier else {}
    # The reader also knows the lanes of the impossible records that it left out.
    used = np.flatnonzero(np.bincount(scene.lane)).tolist()
    for lane in sorted((scene.lanes[number] for number in used), key=sort_key):
        tids.setdefault((lane.pid, lane.stream), lane.tid)
    original = tuple(sorted(((pid, stream, tid) for (pid, stream), tid in tids.items()), key=sort_key))
    names = {(pid, tid): stream for pid, stream, tid in reversed(original)}
    keys = sorted(names, key=sort_key)
    index = {key: number for number, key in enumerate(keys)}
    of_lane = ints(index.get((lane.pid, tids.get((lane.pid, lane.stream), "")), 0) for lane in scene.lanes)
    stream = of_lane.astype(np.int32)[scene.lane]
    return StreamTracks(keys, [names[key] for key in keys], original, _fold(scene, keys, stream) if fold else stream)


def _fold(scene: Scene, keys: list[TrackKey], stream: Ints) -> Ints:
    """Each event's stream once replays are folded. A replay goes to its first stream with eager work, or its first."""
    replayed = np.repeat(scene.is_replay, scene.launch_count)
    count = len(keys)
    has_eager_work = np.bincount(stream[~replayed], minlength=count) > 0
    # The lower the better: a stream's index, plus `count` if it has no eager work.
    preference = (np.arange(count) + count * ~has_eager_work).astype(np.int32)
    not_moving = 2 * count
    for pid in dict.fromkeys(pid for pid, _ in keys):
        on_device = np.array([key[0] == pid for key in keys])
        moving = replayed & on_device[stream]
        if not moving.any():
            continue
        best = np.minimum.reduceat(np.where(moving, preference[stream], not_moving), scene.launch_first)
        without_eager_work = (best >= count) & (best < not_moving)
        if without_eager_work.any() and np.count_nonzero(on_device & ~has_eager_work) > FEW_STREAMS:
            best[without_eager_work] = best[without_eager_work].min()
        np.copyto(stream, np.repeat(best % count, scene.launch_count), where=moving)
    return stream


def main_streams(streams: StreamTracks) -> Ints:
    """For each stream, the one of its device that has the most events."""
    held = np.bincount(streams.of_event, minlength=len(streams.keys))
    busiest: dict[TrackId, int] = {}
    for number in np.argsort(-held, kind="stable").tolist():
        busiest.setdefault(streams.keys[number][0], number)
    return ints(busiest[pid] for pid, _ in streams.keys).astype(np.int32)


def vacated(streams: StreamTracks) -> set[TrackKey]:
    """The tracks that folding has emptied, on devices where they are too many to leave standing."""
    held = np.bincount(streams.of_event, minlength=len(streams.keys))
    empty = [key for key, count in zip(streams.keys, held, strict=True) if not count]
    per_device = Counter(pid for pid, _ in empty)
    return {key for key in empty if per_device[key[0]] > FEW_STREAMS}


# Numbers and names the tracks of each stream: those of its spans, then its lanes.
#
# Perfetto lists a JSON trace's tracks by `tid`, so tracks that belong together need consecutive numbers. For stream 7
# with two span tracks and two lanes, the first of these whose numbers are all free is taken:
#
#     spans 5, 6        lanes 7, 8
#     spans 9, 10       lanes 7, 8
#     spans 1000, 1001  lanes 1002, 1003


FIRST_SPARE = 1000


class TrackNumbers(NamedTuple):
    #: For each stream, the `tid` of each of its span tracks, and of each of its lanes.
    spans: list[list[TrackId]]
    lanes: list[list[TrackId]]
    #: The tracks that the input did not have, with their names.
    added: dict[TrackKey, str]
    #: Names for the streams' own tracks, should the input give none.
    streams: dict[TrackKey, str]
    #: For each `pid`, a `tid` above all of these.
    spare: dict[TrackId, int]


def numbered_names(name: str, count: int) -> list[str]:
    return [name + (f" ({number + 1})" if number else "") for number in range(count)]


def number_tracks(
    streams: StreamTracks,
    span_tracks: list[list[str]],
    lane_counts: list[int],
    threads: Iterable[Thread],
    keep_streams: bool,
) -> TrackNumbers:
    """`span_tracks` has, for each stream, what follows its name in those of its span tracks."""
    taken: set[TrackKey] = {*streams.keys, *threads}
    # Perfetto lists the thread whose number is its process's first, and takes 0 for the idle thread.
    taken.update((pid, number) for pid, _ in streams.keys for number in (pid, 0))
    sharing = Counter(map(drawn_at, streams.keys))
    tracks = TrackNumbers([], [], {}, {}, {})

    def is_free(pid: TrackId, numbers: Iterable[int], own: TrackId | None = None) -> bool:
        return all(n == own or 0 < n < 1 << 31 and (pid, n) not in taken for n in numbers)

    for (pid, tid), stream, suffixes, lanes in zip(streams.keys, streams.names, span_tracks, lane_counts, strict=True):
        spans = len(suffixes)
        count = spans + lanes
        tids: list[TrackId]
        may_stay = drawn_at((pid, tid)) == (pid, tid) or sharing[drawn_at((pid, tid))] == 1
        if count == 0 or count == 1 and may_stay:
            tids = [tid] * count
        elif may_stay and isinstance(tid, int) and is_free(pid, range(tid - spans, tid + lanes), tid):
            tids = [*range(tid - spans, tid + lanes)]
        elif may_stay and isinstance(tid, int) and is_free(pid, range(tid, tid + count), tid):
            tids = [*range(tid + lanes, tid + count), *range(tid, tid + lanes)]
        else:
            starts = itertools.count(tracks.spare.get(pid, FIRST_SPARE), 10)
            first = next(start for start in starts if is_free(pid, range(start, start + count)))
            tracks.spare[pid] = (first + count + 9) // 10 * 10
            tids = [*range(first, first + count)]
            if keep_streams and may_stay:
                tids[spans] = tid
        taken.update((pid, number) for number in tids)
        tracks.spans.append(tids[:spans])
        tracks.lanes.append(tids[spans:])
        name = stream if isinstance(stream, str) and stream.startswith("stream") else f"stream {stream}"
        names = [f"{name} {suffix}" for suffix in suffixes] + numbered_names(name, lanes)
        for number, title in zip(tids, names, strict=True):
            (tracks.streams if number == tid else tracks.added)[pid, number] = title

    for pid, number in taken:
        above = number + 1 if isinstance(number, int) and number < 1 << 30 else 0
        tracks.spare[pid] = max(tracks.spare.get(pid, FIRST_SPARE), above)
    return tracks


class Layout(NamedTuple):
    streams: StreamTracks
    tracks: TrackNumbers
    #: The `pid` and `tid` of every lane, and for each GPU event an index into these.
    lanes: list[TrackKey]
    lane: Ints
    #: How many nanoseconds apart two times must be for Perfetto to be sure of their order.
    slack: int


def lay_out(
    scene: Scene, earlier: Stamp | None, keep_streams: bool, float_times: bool
) -> tuple[Layout, EntryTree, list[SpanLevel]]:
    slack = _slack(scene.start) if float_times else 0
    streams = find_streams(scene, earlier, fold=not keep_streams)
    lane = first_fit(streams.of_event, scene.start, scene.start + scene.duration + slack)
    entries = find_entries(scene)
    # From the widest spans down to the narrowest: steps, labels, the other bands.
    kinds = {STEPS: [], "labels": label_spans(scene, entries, streams.of_event, slack)}
    for name in entries.bands:
        # A step is the whole device's, so it is drawn once.
        beside = main_streams(streams)[streams.of_event] if name == STEPS else streams.of_event
        kinds[name] = band_spans(scene, entries, name, beside, slack)

    span_tracks = _stack(kinds, len(streams.keys), " (simulated)" if scene.is_simulated else "")
    lane_counts = np.zeros(len(streams.keys), np.int32)
    np.maximum.at(lane_counts, streams.of_event, lane + 1)
    tracks = number_tracks(streams, span_tracks, lane_counts.tolist(), scene.threads, keep_streams)
    lanes, first = flatten(streams, tracks.lanes)
    layout = Layout(streams, tracks, lanes, first[streams.of_event] + lane, slack)
    return layout, entries, [level for levels in kinds.values() for level in levels]


def flatten(streams: StreamTracks, tids: list[list[TrackId]]) -> tuple[list[TrackKey], Ints]:
    """The tracks of all streams in one list, and where each stream's begin in it."""
    keys = [(pid, tid) for (pid, _), own in zip(streams.keys, tids, strict=True) for tid in own]
    counts = ints(map(len, tids))
    return keys, (np.cumsum(counts) - counts).astype(np.int32)


def _stack(kinds: dict[str, list[SpanLevel]], stream_count: int, note: str) -> list[list[str]]:
    """Moves each kind of spans below the tracks of the kinds before it. Gives the names of each stream's tracks."""
    names: list[list[str]] = [[] for _ in range(stream_count)]
    for kind, levels in kinds.items():
        above, counts = ints(map(len, names)).astype(np.int32), np.zeros(stream_count, np.int32)
        for level in levels:
            np.maximum.at(counts, level.stream, level.track + 1)
            level.track[:] += above[level.stream]
        for own, count in zip(names, counts.tolist(), strict=True):
            own += [name + note for name in numbered_names(kind, count)]
    return names


def _slack(start: Ints) -> int:
    """How many nanoseconds Perfetto may be off in these times.

    It reads a JSON time with a fraction as a float, which loses nanoseconds from 2**43 microseconds on.
    """
    last = int(start.max(initial=0))
    if last < 1000 << 43 or not (start % 1000).any():
        return 0
    return int(1000 * np.spacing(last / 1000) + np.spacing(float(last))) + 1


# The spans as JSON events. There may be millions, so each is a cached template with its numbers filled in.


_BATCH = 4096
_COLUMNS = ("entry", "stream", "backward", "start", "end", "kernels", "time", "rates", "track")


def span_text(scene: Scene, layout: Layout, entries: EntryTree, levels: list[SpanLevel]) -> Iterator[bytes]:
    """JSON arrays of the spans, by start and outermost first. Empties `levels`, to spare memory."""
    if not levels:
        return
    columns = [level._asdict() for level in levels]
    levels.clear()
    spans = {name: np.concatenate([own.pop(name) for own in columns]) for name in _COLUMNS}
    del columns
    order = np.argsort(spans["start"], kind="stable")
    tracks, first_track = flatten(layout.streams, layout.tracks.spans)
    labelled = [process.labelled for process in scene.processes]
    has_launch = np.concatenate([each.launches.call[each.replays.launch] >= 0 for each in labelled])
    is_replay = np.zeros(len(entries.title), bool)
    is_replay[entries.replays] = True

    def template(key: int) -> bytes:
        (number, track), backward = divmod(key >> 1, len(tracks)), key & 1
        title = entries.titles[number]
        name = f"{title.name} (backward)" if backward else title.name
        head = {"ph": "X", "cat": CATEGORY, "name": name, "pid": tracks[track][0], "tid": tracks[track][1]}
        args = title.args | {"phase": "backward" if backward else "forward"}
        if title.meta:
            args["meta"] = title.meta
        front, back = (to_json(part)[:-1].replace(b"%", b"%%") for part in (head, args))
        return front + b',"ts":%d.%03d,"dur":%d.%03d,"args":' + back + b',"kernels":%d,"gpu_time_ns":%d}}'

    templates = Memo(template, 1 << 16)
    for at in range(0, len(order), _BATCH):
        rows = order[at : at + _BATCH]
        entry, stream, backward, start, end, count, time, rates, track = (spans[name][rows] for name in _COLUMNS)
        keys = (entries.title[entry].astype(np.int64) * len(tracks) + first_track[stream] + track) * 2 + backward
        texts = list(map(templates.__getitem__, keys.tolist()))
        for row in np.flatnonzero(rates.any(axis=1)).tolist():
            amounts = Amounts(*rates[row].tolist())
            texts[row] = _with_args(texts[row], rate_args(amounts) | {"modelled_ns": round(amounts.modelled_ns)})
        replay_rows = np.flatnonzero(is_replay[entry])
        for row, replay in zip(replay_rows.tolist(), entries.replays.searchsorted(entry[replay_rows]), strict=True):
            texts[row] = _with_args(texts[row], {"replay": int(entries.replay_number[replay])})
            if has_launch[replay]:
                texts[row] = b'%s,"bind_id":"%#x","flow_in":true}' % (texts[row][:-1], FIRST_ARROW + int(replay))
        yield b"[%s]" % _fill(texts, start, end - start, count, time)


def _with_args(template: bytes, args: dict[str, object]) -> bytes:
    return b"%s,%s}" % (template[:-2], to_json(args)[1:])


def _fill(templates: list[bytes], start: Ints, duration: Ints, count: Ints, time: Ints) -> bytes:
    values = np.column_stack((*np.divmod(np.abs(start), 1000), *np.divmod(duration, 1000), count, time))
    for row in np.flatnonzero(start < 0).tolist():
        templates[row] = templates[row].replace(b',"ts":%d', b',"ts":-%d', 1)
    return b",".join(templates) % tuple(values.ravel().tolist())
