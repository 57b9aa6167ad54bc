"""The result of `summarize`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..model.warnings import TraceWarning
from ..render.document import Printable
from .options import MeasureOptions, ViewOptions
from .results import Finding, GraphRow, LabelRow, Ranks, StepInfo

if TYPE_CHECKING:
    import pandas

    from ..render.document import Document


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    """GPU time per label. It prints as a table, and its attributes are the fields of the summary JSON."""

    #: The row for the whole trace first.
    labels: tuple[LabelRow, ...]
    graphs: tuple[GraphRow, ...]
    sources: dict[str, int]
    warnings: tuple[TraceWarning, ...]
    labelled_ns: int
    steps: StepInfo
    findings: tuple[Finding, ...]
    #: Only for several files.
    ranks: Ranks | None
    #: What a trace that no GPU recorded says of itself.
    simulated: str | None
    _files: tuple[str, ...]
    _question: MeasureOptions
    _shape: ViewOptions

    def to_dict(self) -> dict[str, Any]:
        """The summary JSON, as `graphlabel summarize --format json` prints it."""
        from ..render.data import summary_dict

        return summary_dict(self)

    def to_pandas(self) -> pandas.DataFrame:
        """A row per label, with the columns of the CSV. Needs pandas."""
        from ..render.data import data_frame

        return data_frame(self.labels)

    def _document(self) -> Document:
        from ..render.summary import summary_document

        return summary_document(self)
