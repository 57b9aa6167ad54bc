"""The spans as JSON events. There may be millions, so each is a cached template with its numbers filled in."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trace_tools.annotate.header import CATEGORY, FIRST_ARROW
from trace_tools.annotate.layout import Layout, flatten
from trace_tools.annotate.layout.label_entries import EntryTree
from trace_tools.annotate.layout.label_spans import SpanLevel
from trace_tools.annotate.rates import Amounts, rate_args
from trace_tools.annotate.rewrite.events import to_json
from trace_tools.annotate.scene import Scene
from trace_tools.util.arrays import Ints
from trace_tools.util.memo import Memo

_BATCH = 4096
_COLUMNS = ("entry", "stream", "backward", "start", "end", "count", "time", "rates", "track")


def span_text(scene: Scene, layout: Layout, entries: EntryTree, levels: list[SpanLevel]) -> Iterator[bytes]:
    """JSON arrays of the spans, by start and outermost first. Empties `levels`, to spare memory."""
    if not levels:
        return
    spans = {name: np.concatenate([vars(level).pop(name) for level in levels]) for name in _COLUMNS}
    levels.clear()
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
