"""The files that `--labels` names, each taken for what its content is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from .. import labelmap
from ..labelmap import Graph
from ..read.files import StrPath, TraceFile, opened


@dataclass(frozen=True)
class LabelFiles:
    graphs: tuple[Graph, ...] = ()


def load_label_files(paths: Sequence[StrPath]) -> LabelFiles:
    graphs: list[Graph] = []
    for path in paths:
        with opened(path) as file:
            graphs += labelmap.loads(_content(file).removeprefix(b"\xef\xbb\xbf"), file.name)
    return LabelFiles(tuple(graph for graph in graphs if not graph.pinned))


def pool(graphs: Iterable[Graph]) -> tuple[Graph, ...]:
    """The graphs, with those that differ only in their executables' ids made one."""
    by_key: dict[str, list[Graph]] = {}
    for graph in graphs:
        known = by_key.setdefault(graph.key, [])
        for index, other in enumerate(known):
            if msgspec.structs.replace(graph, exec_ids=other.exec_ids) == other:
                exec_ids = tuple(dict.fromkeys(other.exec_ids + graph.exec_ids))
                known[index] = msgspec.structs.replace(other, exec_ids=exec_ids)
                break
        else:
            known.append(graph)
    return tuple(graph for known in by_key.values() for graph in known)


def _content(file: TraceFile) -> bytes:
    """Stops just past the limit on a label map's size."""
    content = bytearray()
    for block in file.blocks():
        content += block
        if len(content) > labelmap.MAX_BYTES:
            break
    return bytes(content)
