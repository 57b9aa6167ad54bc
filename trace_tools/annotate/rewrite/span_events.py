"""The label spans as JSON events."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import join
from trace_tools.util.arrays import Ints

from ..header import CATEGORY, FIRST_ARROW
from ..layout import Layout, flatten
from ..layout.label_entries import Nodes
from ..layout.label_spans import Level
from .events import Memo, to_json

_BATCH = 4096
_COLUMNS = ("node", "home", "backward", "start", "end", "count", "time", "track")


def span_text(labelled: LabelledTrace, layout: Layout, nodes: Nodes, levels: list[Level]) -> Iterator[bytes]:
    """JSON arrays of the spans, by start and outermost first. Empties `levels`, to spare memory."""
    if not levels:
        return
    spans = {name: np.concatenate([vars(level).pop(name) for level in levels]) for name in _COLUMNS}
    levels.clear()
    order = np.argsort(spans["start"], kind="stable")
    places, first_place = flatten(layout.homes, layout.tracks.labels)
    has_launch = (labelled.launches.call[labelled.replays.launch] >= 0).tolist()

    def template(key: int) -> bytes:
        (number, place), backward = divmod(key >> 1, len(places)), key & 1
        title = nodes.titles[number]
        name = f"{title.name} (backward)" if backward else title.name
        head = {"ph": "X", "cat": CATEGORY, "name": name, "pid": places[place][0], "tid": places[place][1]}
        args: dict[str, object] = {"path": join(labelled.paths.parts[title.path])}
        if title.is_replay:
            args = {"graph": title.name} | ({"partial": True} if title.partial else {})
        args["phase"] = "backward" if backward else "forward"
        if title.meta:
            args["meta"] = title.meta
        front, back = (to_json(part)[:-1].replace(b"%", b"%%") for part in (head, args))
        return front + b',"ts":%d.%03d,"dur":%d.%03d,"args":' + back + b',"kernels":%d,"gpu_time_ns":%d}}'

    templates = Memo(template, 1 << 16)
    for at in range(0, len(order), _BATCH):
        rows = order[at : at + _BATCH]
        node, home, backward, start, end, count, time, track = (spans[name][rows] for name in _COLUMNS)
        keys = (nodes.title[node].astype(np.int64) * len(places) + first_place[home] + track) * 2 + backward
        texts = list(map(templates.__getitem__, keys.tolist()))
        replay = node - nodes.first_replay
        for row in np.flatnonzero((replay >= 0) & (replay < len(has_launch))).tolist():
            number = int(replay[row])
            arrow = b',"bind_id":"%#x","flow_in":true' % (FIRST_ARROW + number) if has_launch[number] else b""
            texts[row] = b'%s,"replay":%d}%s}' % (texts[row][:-2], number, arrow)
        yield b"[%s]" % _fill(texts, start, end - start, count, time)


def _fill(templates: list[bytes], start: Ints, duration: Ints, count: Ints, time: Ints) -> bytes:
    values = np.column_stack((*np.divmod(np.abs(start), 1000), *np.divmod(duration, 1000), count, time))
    for row in np.flatnonzero(start < 0).tolist():
        templates[row] = templates[row].replace(b',"ts":%d', b',"ts":-%d', 1)
    return b",".join(templates) % tuple(values.ravel().tolist())
