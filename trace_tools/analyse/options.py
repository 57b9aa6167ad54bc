"""What the user asks of a trace, and how the answer is to be shown. Fields are named as the public keywords are."""

from __future__ import annotations

from typing import NamedTuple

from trace_tools.analyse.choices import By, Sort
from trace_tools.model.categories import UserRule
from trace_tools.model.numbers import Numbers


class EventFilter(NamedTuple):
    """Which events count. An event must pass every test that is given."""

    graph: tuple[str, ...] = ()
    steps: Numbers | None = None
    replays: Numbers | None = None
    device: Numbers | None = None
    #: Only the steps that count in per-step figures.
    whole_steps: bool = False


class MeasureOptions(NamedTuple):
    """What to measure in each file. Small, and safe to send to another process."""

    filter: EventFilter = EventFilter()
    by: By = "label"
    fold: bool = False
    kernels: bool = False
    per_step: bool = False
    per_replay: bool = False
    category: tuple[UserRule, ...] = ()
    roofline: bool = False
    peak_flops: float | None = None
    peak_bandwidth: float | None = None
    #: Whether the result is for people. They get a table per step, and the kernels of a label that says little.
    auto: bool = False
    #: Whether that table has only its plain columns, so that the costly metrics need not be measured again for it.
    plain_table: bool = False
    #: Whether each kernel gets the spreads that its label does.
    kernel_spreads: bool = False
    #: A report has every table both per step and for the whole trace, and only the top of each inverted tree.
    for_report: bool = False
    #: Whether only the figures of the tree are wanted. What the CPU does, and the findings, are then left out.
    tree_only: bool = False


class ViewOptions(NamedTuple):
    """Which rows to give, in what order, and which columns the table has. It changes no figure."""

    depth: int | None = None
    top: int | None = None
    match: tuple[str, ...] = ()
    sort: Sort | None = None
    flat: bool = False
    all_rows: bool = False
    idle: bool = False
    critical: bool = False
    auto: bool = False
    #: Only if the user asked for it, and not because `auto` did.
    repeats: bool = False
    #: As the user gave it, so that nobody who turned modules off is advised to turn them on.
    modules: bool | None = None

    @property
    def cuts(self) -> bool:
        return self.depth is not None or self.top is not None or bool(self.match)
