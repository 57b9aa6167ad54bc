"""The result of `summarize`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ..attribute import Labelled
from ..notices import Notice, notices
from .totals import GraphRow, LabelRow, graph_rows, label_rows, source_counts


@dataclass(frozen=True)
class Summary:
    labels: tuple[LabelRow, ...]
    graphs: tuple[GraphRow, ...]
    sources: dict[str, int]
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": "graphlabel.summary",
            "version": 1,
            "labels": [vars(row) | {"path": list(row.path)} for row in self.labels],
            "graphs": [asdict(row) for row in self.graphs],
            "sources": dict(self.sources),
            "warnings": [asdict(notice) for notice in self.warnings],
        }


def summary_of(labelled: Labelled) -> Summary:
    rows = sorted(label_rows(labelled), key=lambda row: row.path)
    return Summary(tuple(rows), tuple(graph_rows(labelled)), source_counts(labelled), notices(labelled.warnings))
