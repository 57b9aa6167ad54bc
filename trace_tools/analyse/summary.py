"""The result of `summarize`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..notices import Notice
from ..write.document import Printable
from .question import Question, Shape
from .rows import Finding, GraphRow, LabelRow, Ranks, StepInfo

if TYPE_CHECKING:
    import pandas

    from ..write.document import Document


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    """GPU time per label. It prints as a table, and its attributes are the fields of the summary JSON."""

    #: The row for the whole trace first.
    labels: tuple[LabelRow, ...]
    graphs: tuple[GraphRow, ...]
    sources: dict[str, int]
    warnings: tuple[Notice, ...]
    labelled_ns: int
    steps: StepInfo
    findings: tuple[Finding, ...]
    #: Only for several files.
    ranks: Ranks | None
    #: What a trace that no GPU recorded says of itself.
    simulated: str | None
    _files: tuple[str, ...]
    _question: Question
    _shape: Shape

    def to_dict(self) -> dict[str, Any]:
        """The summary JSON, as `graphlabel summarize --format json` prints it."""
        from ..write.records import summary_dict

        return summary_dict(self)

    def to_pandas(self) -> pandas.DataFrame:
        """A row per label, with the columns of the CSV. Needs pandas."""
        from ..write.records import data_frame

        return data_frame(self.labels)

    def _document(self) -> Document:
        from ..write.summary_table import summary_document

        return summary_document(self)
