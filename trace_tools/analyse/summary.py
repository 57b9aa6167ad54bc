"""What `summarize` finds. The public `Summary` adds printing to it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from trace_tools.analyse.elapsed.account import Account
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.overview import Overview
from trace_tools.analyse.results import BlockPattern, CategoryRow, Finding, GraphRow, Ranks, Record, StepInfo
from trace_tools.model.paths import Path
from trace_tools.model.warnings import TraceWarning


@dataclass(frozen=True, repr=False)
class SummaryData:
    """The fields of the summary JSON, and from `files` on what else the renderers need to know."""

    #: The row for the whole trace first.
    labels: tuple[LabelRow, ...]
    graphs: tuple[GraphRow, ...]
    sources: dict[str, int]
    warnings: tuple[TraceWarning, ...]
    labelled_ns: int
    labelled_in_graph_ns: int
    devices: tuple[str, ...]
    applied: tuple[str, ...]
    steps: StepInfo
    categories: tuple[CategoryRow, ...]
    blocks: tuple[BlockPattern, ...]
    findings: tuple[Finding, ...]
    #: Only for several files.
    ranks: Ranks | None
    #: What a trace that no GPU recorded says of itself.
    simulated: str | None
    files: tuple[str, ...]
    #: A sentence for each option that found nothing to act on.
    options_without_effect: tuple[str, ...]
    #: What each metric says of the whole trace, by its option.
    facts: dict[str, Record]
    #: For a folded path whose instances all end in one name, that name.
    sole_names: dict[Path, str]
    #: The owners of all steps, of each kind and of the cycle, by `steps.noun`.
    accounts: dict[str, Account]
    #: For each finding, the part of `account.cpu` that it speaks of.
    cpu_of_findings: dict[Finding, Counter[Path]]
    overview: Overview
    options: MeasureOptions
    view: ViewOptions
    #: Under `--auto`: the same, but with the labels and categories of only the steps that the headline is about.
    per_step: SummaryData | None = None
    #: In that one: how many steps or cycles its sums are to be divided by.
    mean_of: int = 0
    #: And the kernel time that is neither in its sums nor in a like step that has no elapsed time, such as the last.
    left_out_ns: int = 0

    @property
    def account(self) -> Account:
        """That of the step which the headline is about."""
        return self.accounts[self.steps.noun()]

    @property
    def is_only_a_capture(self) -> bool:
        """Then its few GPU events are not the work that the user wants to know about."""
        return bool(self.overview.captures) and not self.graphs
