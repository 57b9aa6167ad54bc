"""`graphlabel.summarize`."""

from __future__ import annotations

from collections.abc import Sequence

from ..analyse.summary import Summary, summary_of
from ..attribute.options import Backward
from ..load import Labelling, load
from ..read.files import StrPath


def summarize(
    trace: StrPath,
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    hide: str | Sequence[str] = (),
    backward: Backward = "forward",
    modules: bool | None = None,
) -> Summary:
    """GPU time per label. Raises `InputError` for a file that cannot be used."""
    with load(trace, Labelling.of(labels, hide, backward, modules)) as (_, labelled):
        return summary_of(labelled)
