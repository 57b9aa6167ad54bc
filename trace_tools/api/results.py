"""The results that the public functions return: the figures, and the ways to show them."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING, Any

from trace_tools.analyse.compare.results import DiffData
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.warnings import TraceWarning
from trace_tools.render import data
from trace_tools.render.diff import diff_document
from trace_tools.render.document import Document, html, warning_section
from trace_tools.render.summary import summary_document
from trace_tools.render.terminal import lay_out, plain

if TYPE_CHECKING:
    import pandas


class Printable:
    """A result that shows itself as a table, with its warnings."""

    warnings: tuple[TraceWarning, ...]

    def _document(self) -> Document:
        raise NotImplementedError

    def _for_a_pull_request(self) -> Document:
        return self._document()

    def _warnings_to_show(self) -> tuple[TraceWarning, ...]:
        return self.warnings

    def __repr__(self) -> str:
        return plain(
            lay_out([*self._document(), warning_section(self._warnings_to_show())], shutil.get_terminal_size().columns)
        )

    def _repr_html_(self) -> str:
        return html([*self._document(), warning_section(self._warnings_to_show())])


class Summary(SummaryData, Printable):
    """Where the time goes. It prints as a table, and its attributes are the fields of the summary JSON."""

    def to_dict(self) -> dict[str, Any]:
        """The summary JSON, as `graphlabel summarize --format json` prints it."""
        return data.summary_dict(self)

    def to_pandas(self) -> pandas.DataFrame:
        """A row per label, with the columns of the CSV. Needs pandas."""
        return data.data_frame(self.labels)

    def _document(self) -> Document:
        return summary_document(self, shutil.get_terminal_size().columns)

    def _folded(self) -> str:
        return data.folded_text(self)


class Diff(DiffData, Printable):
    """What changed between two traces. It prints as a table, and its attributes are the fields of the diff JSON."""

    def to_dict(self) -> dict[str, Any]:
        """What `graphlabel diff --format json` prints."""
        return data.diff_dict(self)

    def to_pandas(self) -> pandas.DataFrame:
        """A row per label, with the columns of the CSV. Needs pandas."""
        return data.data_frame(self.labels)

    def _document(self) -> Document:
        return diff_document(self)

    def _for_a_pull_request(self) -> Document:
        return diff_document(self, brief=True)

    def _warnings_to_show(self) -> tuple[TraceWarning, ...]:
        return self.merged_warnings
