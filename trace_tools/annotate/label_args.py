"""The args that a GPU event gains."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Raw

from trace_tools.analyse.events import Coded, event_table
from trace_tools.annotate.events import ABSENT, members, to_json
from trace_tools.annotate.scene import RATE_KEYS, Amounts, Scene, ShownProcess, rate_args
from trace_tools.attribute.options import hidden_names
from trace_tools.attribute.sources.match import LabelEvidence
from trace_tools.model.paths import join
from trace_tools.util.arrays import Ints, groups
from trace_tools.util.memo import Memo

KEYS = (
    *("label", "label_phase", "label_source", "label_op", "label_shapes", "label_dtypes", "label_line", "label_fused"),
    "label_fused_lines",
    *(f"label_{key}" for key in RATE_KEYS),
)


#: `label_phase` for each phase of the table of events. A checkpoint recomputes during the backward pass.
_PHASES = {"forward": "forward", "backward": "backward", "recompute": "backward", "optimizer": "optimizer"}


class LabelArgs:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._of_process = [_ProcessArgs(process) for process in scene.processes]

    def openings(self, rows: Ints) -> list[bytes]:
        """For each of these GPU events, `{` and its new args, each followed by a comma; or nothing."""
        scene = self._scene
        if len(self._of_process) == 1:
            texts = self._of_process[0].openings(rows)
        else:
            texts = [b""] * len(rows)
            for process, indexes in groups(np.searchsorted(scene.first_row, rows, "right") - 1):
                own = self._of_process[process].openings(rows[indexes] - scene.first_row[process])
                for index, text in zip(indexes.tolist(), own, strict=True):
                    texts[index] = text
        for index, amounts in enumerate(scene.rates[rows].tolist() if scene.rates.size else ()):
            if args := {f"label_{key}": value for key, value in rate_args(Amounts(*amounts)).items()}:
                texts[index] = (texts[index] or b"{") + to_json(args)[1:-1] + b","
        return texts


class _ProcessArgs:
    """The args of one process's events, from its table of events. Many events share theirs, so the text is cached."""

    def __init__(self, process: ShownProcess) -> None:
        labelled, table = process.labelled, event_table(process.labelled)
        self._paths = process.paths
        self._hidden = hidden_names(labelled.options)
        self._coded: tuple[Coded[Any], ...] = (
            table.phase,
            table.op,
            table.inputs,
            table.line,
            table.fused,
            table.fused_lines,
        )
        self._columns = (process.path, labelled.evidence, *(column.codes for column in self._coded))
        self._texts = Memo(self._text, 1 << 16)

    def openings(self, rows: Ints) -> list[bytes]:
        keys = zip(*(column[rows].tolist() for column in self._columns), strict=True)
        return list(map(self._texts.__getitem__, keys))

    def _text(self, key: tuple[int, ...]) -> bytes:
        path, evidence, *codes = key
        values = (column.values[code] for column, code in zip(self._coded, codes, strict=True))
        phase, op, inputs, line, fused, fused_lines = values
        shapes, dtypes = inputs or ((), ())
        parts = self._paths.parts[path]
        fused_below = ([part for part in origin if not self._hidden(part)] for origin in fused or ())
        args = {
            "label": join(parts),
            "label_phase": parts and _PHASES.get(phase),
            "label_source": parts and LabelEvidence(evidence).name.lower(),
            "label_op": op,
            # As text, since Perfetto would give every number of a list a row of its own.
            "label_shapes": ", ".join(str(list(shape)) for shape in shapes),
            "label_dtypes": ", ".join(dtypes or ()),
            "label_line": line,
            "label_fused": list(dict.fromkeys(join((*parts, *origin)) for origin in fused_below)),
            "label_fused_lines": fused_lines,
        }
        known = {name: value for name, value in args.items() if value or name == "label" and parts}
        return to_json(known)[:-1] + b"," if known else b""


def without_label_args(args: Raw) -> Raw:
    """The args as they were before they gained any."""
    if b'"label' not in (text := bytes(args)):
        return args
    rest = members(args)
    ours = {key: rest.pop(key) for key in KEYS if key in rest}
    if not ours:
        return args
    if not rest:
        return ABSENT
    opening = to_json(ours)[:-1] + b","
    return Raw(b"{" + text[len(opening) :] if text.startswith(opening) else to_json(rest))
