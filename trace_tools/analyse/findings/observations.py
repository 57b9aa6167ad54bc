"""What findings are drawn from, and the questions that several of them ask of it."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from trace_tools.analyse.compare.collectives import RankActivity
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.overview import Overview
from trace_tools.analyse.results import BlockPattern, GraphRow, Ranks, Record, StepInfo
from trace_tools.analyse.tree import fold_path, unfold_sole
from trace_tools.attribute import NO_LAUNCH
from trace_tools.model.blocks import proven
from trace_tools.model.paths import ROOT, Path, ShortPathNamer
from trace_tools.util.words import share

#: Less than this share of the busy time is a trifle. Idle time is left out, so that one long pause hides nothing else.
LEAST_SHARE = 0.02
#: A label with less than this share of a figure is not worth naming as its place.
_NOTABLE = 0.2
#: Nor is one with this share of the events.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Observations:
    #: The root first. Of a tree that is turned over only the root, since its paths are no labels.
    rows: Sequence[LabelRow]
    graphs: Sequence[GraphRow]
    steps: StepInfo
    blocks: Sequence[BlockPattern]
    ranks: Ranks | None
    overview: Overview
    #: What each metric says of the whole trace, by its option.
    facts: dict[str, Record]
    #: For a path that --fold made, and whose instances all end in one name, that name.
    sole_names: dict[Path, str]
    #: The collectives of each recording.
    activities: Sequence[RankActivity]

    @property
    def root(self) -> LabelRow:
        return self.rows[ROOT]

    def matters(self, time: int) -> bool:
        return time >= LEAST_SHARE * self.root.busy_ns > 0

    @property
    def mostly_waits_for_cpu(self) -> bool:
        """Then faster kernels would hardly shorten a step."""
        steps = (self.steps.kinds or [self.steps])[0]
        return bool(
            steps.idle and steps.elapsed and 2 * (steps.idle.launch_ns + steps.idle.sync_ns) > steps.elapsed.mean_ns
        )

    def on_the_clock(self, summed: int) -> int:
        """About how much elapsed time some summed kernel time stands for, where kernels overlap."""
        return summed * self.root.busy_ns // max(self.root.time_ns, 1)

    @functools.cached_property
    def instances(self) -> dict[Path, list[LabelRow]]:
        """The rows of each folded path, so that findings are the same with and without --fold."""
        rows: dict[Path, list[LabelRow]] = defaultdict(list)
        for row in self.rows:
            rows[fold_path(row.path)].append(row)
        return rows

    @functools.cached_property
    def _namer(self) -> ShortPathNamer:
        return ShortPathNamer(unfold_sole(path, self.sole_names) for path in self.instances)

    def named(self, path: Path) -> str:
        return self._namer(unfold_sole(path, self.sole_names))

    def totals(self, field: str) -> Counter[Path]:
        """A field at or below each folded path."""
        return Counter({path: sum(getattr(row, field) or 0 for row in rows) for path, rows in self.instances.items()})

    def own(self, field: str) -> Counter[Path]:
        """A field at exactly each folded path."""
        totals = self.totals(field)
        own = totals.copy()
        for path, total in totals.items():
            if path:
                own[path[:-1]] -= total
        return own

    def unfolded(self, path: Path) -> Path:
        """A folded path with one instance goes by that instance's name."""
        instances = (row.path for row in self.instances[path])
        return tuple(names[0] if len(set(names)) == 1 else star for star, *names in zip(path, *instances, strict=True))

    def place_of(self, field: str, preposition: str = "in") -> tuple[Path, str]:
        """The label that has the most of a figure, as deep as that stays true, and a clause that says so.

        An inferred block is no place that the user could find in their code.
        """
        totals = Counter({path: total for path, total in self.totals(field).items() if proven(path) == path})
        whole = totals.pop(())
        del totals[NO_LAUNCH,]
        largest = max(totals.values(), default=0)
        if not largest or largest < _NOTABLE * whole:
            return (), ""
        least = whole / 2 if 2 * largest > whole else max(largest / 2, _NOTABLE * whole)
        path = max((path for path, total in totals.items() if total >= least), key=lambda p: (len(p), totals[p]))
        # A range around nearly everything, such as one around each replay, says nothing.
        events = self.totals("events")
        if events[path] >= _NEARLY_ALL * (events[()] - events[NO_LAUNCH,]):
            return self.unfolded(path), ""
        name, amount = self.unfolded(path), share(totals[path], whole, digits=0)
        return name, f", {'all' if totals[path] == whole else amount} of it {preposition} {self.named(name)}"
