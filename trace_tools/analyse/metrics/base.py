"""What a metric is: some fields of every label, how they are measured and combined, and their columns in a table."""

from __future__ import annotations

import inspect
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from trace_tools.analyse.events import EventTable, event_table
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.results import KernelRow, Record
from trace_tools.analyse.select import Selected
from trace_tools.analyse.tree import Tree
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.paths import Paths
from trace_tools.util import arrays
from trace_tools.util.arrays import Bools, Ints, run_starts, windows
from trace_tools.util.words import duration

T = TypeVar("T")


@dataclass(frozen=True)
class GroupedEvents:
    """What a metric measures: the GPU events of one file, each at a path of a tree."""

    labelled: LabelledTrace
    options: MeasureOptions
    selected: Selected
    paths: Paths
    tree: Tree
    #: A row per event. One that the user did not select is at `tree.outside`.
    path: Ints
    #: A row per path. None where each event is a call.
    calls: Ints | None
    #: Where `selected` was narrowed to some steps: `path` as it was before, since a later event ends their last gap.
    path_in_any_step: Ints | None = None
    _known: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @property
    def table(self) -> EventTable:
        return event_table(self.labelled, self.options.category)

    def own_sum(self, values: Ints | Bools | None = None, where: Bools | None = None) -> Ints:
        """For each path, the sum of `values` over the events at exactly that path. With no values, their number."""
        sums = np.zeros(len(self.tree), np.int64)
        for rows in windows(len(self.path) if where is None or where.any() else 0):
            amounts = np.int64(1) if values is None else values[rows].astype(np.int64)
            np.add.at(sums, self.path[rows].astype(np.intp), amounts if where is None else amounts * where[rows])
        return sums

    def total(self, values: Ints | Bools | None = None, where: Bools | None = None) -> Ints:
        """The same over the events at or below each path."""
        return self.tree.totals(self.own_sum(values, where))

    def time(self, where: Bools | None = None) -> Ints:
        """For each path, the summed duration of the events at or below it."""
        return self.total(self.labelled.trace.gpu.duration, where)

    def once(self, work: Callable[[GroupedEvents], T]) -> T:
        """`work(self)`, worked out only once however many metrics ask for it."""
        if work not in self._known:
            self._known[work] = work(self)
        result: T = self._known[work]
        return result


class TableColumn(NamedTuple):
    #: The option that shows it, such as "idle", or "" for the table that needs none.
    view: str
    heading: str
    #: The cell of a `LabelRow`.
    of_label: Callable[[Any], str]
    #: A sentence for the caption, where the heading does not say enough.
    meaning: str = ""
    #: The cell of a row that has only a count and a time: a kernel, or what is left over.
    of_part: Callable[[KernelRow], str] = lambda part: ""
    #: Gives the time that it shows, if a label's is the sum of its own and its children's.
    additive: Callable[[Any], int] | None = None
    #: The number behind a label's cell, by which a report sorts. A column of words has none.
    value: Callable[[Any], float | None] | None = None


def ratio(top: str, bottom: str) -> Callable[[Any], float | None]:
    """The `value` of a column that shows one field of a label divided by another."""
    return lambda row: getattr(row, top) / below if (below := getattr(row, bottom)) else None


def time_column(view: str, heading: str, name: str, meaning: str = "", adds_up: bool = True) -> TableColumn:
    def cell(row: Any) -> str:
        return duration(time) if (time := getattr(row, name)) else "-"

    value = operator.attrgetter(name)
    return TableColumn(view, heading, cell, meaning, additive=value if adds_up else None, value=value)


class Metric:
    """Subclass this, and annotate the fields that the metric adds to each label. Then list it in `AllMetrics`."""

    #: The field of `MeasureOptions` that asks for the metric. With None, it is always measured.
    option: ClassVar[str | None] = None
    #: Whether the table that no flag asks for needs it.
    is_plain: ClassVar[bool] = False
    #: How two files' values of a field become one, where that is not `np.add`.
    combine: ClassVar[dict[str, np.ufunc]] = {}

    @classmethod
    def fields(cls) -> tuple[str, ...]:
        return tuple(inspect.get_annotations(cls))

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        """A column for each field, with a row per path of `events.tree`. A field that is left out becomes null."""
        raise NotImplementedError

    @staticmethod
    def describe(events: GroupedEvents) -> Record | None:
        """Facts about the whole file. The JSON has those of the first file, under the name of `option`."""
        return None

    @staticmethod
    def warnings(events: GroupedEvents) -> Counter[str]:
        """What it could not measure, by the codes of `model.warnings`."""
        return Counter()

    @staticmethod
    def columns(rows: Sequence[Any], facts: Any) -> Iterable[TableColumn]:
        """`rows` are the `LabelRow`s that the table shows, the root first. `facts` are those of `describe`."""
        return ()


class LaunchBatch(NamedTuple):
    #: Which of the launches that were asked for.
    part: slice
    #: The rows of their events, launch by launch, and where each launch's begin among these and how many it has.
    rows: Ints
    first: Ints
    sizes: Ints


def batches(launches: Launches, chosen: Ints, windows: int = 1) -> Iterator[LaunchBatch]:
    """The chosen launches, whole, in batches of about `windows` times `arrays.WINDOW` events, to bound memory."""
    piece = np.cumsum(launches.count[chosen], dtype=np.int64) // (arrays.WINDOW * windows)
    cuts = [*np.flatnonzero(run_starts(piece)).tolist(), len(chosen)]
    del piece
    for part in map(slice, cuts, cuts[1:]):
        count = launches.count[chosen[part]].astype(np.int64)
        first = np.cumsum(count) - count
        yield LaunchBatch(
            part, np.repeat(launches.first[chosen[part]] - first, count) + np.arange(count.sum()), first, count
        )


def sum_equal(keys: Ints, *values: Ints) -> tuple[Ints, ...]:
    """The distinct keys in order, and each column of `values` summed per key."""
    order = np.argsort(keys, kind="stable")
    first = np.flatnonzero(run_starts(keys[order]))
    return keys[order[first]], *(np.add.reduceat(column[order], first, dtype=np.int64) for column in values)
