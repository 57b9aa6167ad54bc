"""What the rules of findings read, what they give, and the questions that several of them ask."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from trace_tools.analyse.compare.collectives import RankActivity
from trace_tools.analyse.elapsed.account import Account, at_or_below, mean
from trace_tools.analyse.elapsed.activities import CpuOwner, cpu_owners
from trace_tools.analyse.elapsed.pooling import lone_gap, main_groups
from trace_tools.analyse.elapsed.sweep import StepTimes
from trace_tools.analyse.findings.evidence import Evidence, WorkKind
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.overview import Overview
from trace_tools.analyse.results import BlockPattern, GraphRow, Ranks, Record, StepInfo
from trace_tools.analyse.tree import fold_path, unfold_sole
from trace_tools.model.blocks import proven
from trace_tools.model.categories import COMMUNICATION
from trace_tools.model.paths import ROOT, Path, ShortPathNamer
from trace_tools.util.words import duration, share

IDLE = ("--idle",)
#: A label with less than this share of a figure is not worth naming as its place.
_NOTABLE = 0.25
#: Nor is one around this share of all the work.
_NEARLY_ALL = 0.9


class Candidate(NamedTuple):
    """What a rule finds. The fields are those of a `Finding`."""

    #: The most that mending it could gain, per step or cycle as in the headline.
    time: float
    message: str
    advice: str | None = None
    show: tuple[str, ...] = IDLE
    path: Path = ()
    #: The owners whose time it speaks of, as CPU paths or `WorkKind`, so that no later rule says the same again.
    claims: Mapping[Hashable, float] = MappingProxyType({})


class Observations:
    def __init__(
        self,
        *,
        steps: StepInfo,
        account: Account,
        files: Sequence[tuple[StepTimes, Evidence]],
        rows: Sequence[LabelRow],
        graphs: Sequence[GraphRow],
        blocks: Sequence[BlockPattern],
        ranks: Ranks | None,
        activities: Sequence[RankActivity],
        overview: Overview,
        facts: dict[str, Record],
        sole_names: dict[Path, str],
    ) -> None:
        """`account` is that of `steps.main`. Of a tree that is turned over, `rows` has only the root."""
        self.steps, self.account, self.rows, self.graphs, self.blocks = steps, account, rows, graphs, blocks
        self.ranks, self.activities, self.overview, self.facts = ranks, activities, overview, facts
        self.root, self._sole_names = rows[ROOT], sole_names
        self.evidence = [evidence for _, evidence in files]
        #: Each file's steps, and which of them the headline is about.
        chosen = [(times, main_groups(steps, times)) for times, _ in files]
        self.files = [(times, groups[(times.devices[groups] > 0).all(axis=1)]) for times, groups in chosen]
        #: For each `WorkKind`, per step: its wall time, its number of events, and their summed duration.
        self.wall, self.events, self.duration, self.earlier = (
            mean([(getattr(own, name), groups) for own, (_, groups) in zip(self.evidence, self.files, strict=True)])
            for name in ("wall", "events", "duration", "earlier")
        )
        # Where next to nothing overlaps, tables have no column of wall time, and a figure must be as in theirs.
        if abs(self.duration.total() - self.wall.total()) <= 0.01 * self.duration.total():
            for work in filter(lambda work: work.is_kernel and work.category != COMMUNICATION, self.events):
                self.wall[work] = self.duration[work]

    @cached_property
    def step_ns(self) -> float:
        """What shares are taken of. As in the headline, that leaves out one long gap that the trace cannot explain."""
        main, elapsed = self.steps.main, self.account.elapsed
        assert main.elapsed and main.breakdown
        windows = main.elapsed.count * self.steps.devices
        gap = lone_gap(main.longest_gap_ns or 0, windows, main.elapsed.mean_ns, main.breakdown.idle_ns)
        return (
            gap.without_ns if gap and self.account.idle["blocked_ns"] >= 0.9 * (elapsed - gap.without_ns) else elapsed
        )

    @property
    def step_count(self) -> int:
        """How many steps a file has, at most."""
        return max(len(times.number) for times, _ in self.files)

    @cached_property
    def per_step(self) -> str:
        """As in ` per decode step`."""
        noun = self.steps.noun()
        return "" if noun == "trace" else f" {'of the' if self.steps.main.count == 1 else 'per'} {noun}"

    def amount(self, time: float) -> str:
        """As in `1.2 ms per decode step (10% of the step)`."""
        whole = "" if "of the" in self.per_step else f" of the {self.steps.noun().split()[-1]}"
        return f"{duration(time)}{self.per_step} ({share(time, self.step_ns, digits=0)}{whole})"

    @cached_property
    def cpu(self) -> dict[str, CpuOwner]:
        """By name. Of two with one name, the larger."""
        return {owner.name: owner for owner in reversed(cpu_owners(self.account))}

    def work(self, is_wanted: Callable[[WorkKind], object]) -> Counter[WorkKind]:
        """The wall time per step of each that is wanted."""
        return Counter({work: self.wall[work] for work in self.events if is_wanted(work)})

    def count(self, works: Iterable[WorkKind]) -> float:
        return sum(self.events[work] for work in works)

    @cached_property
    def uses_torch(self) -> bool:
        """Only then does advice name torch's functions."""
        return not self.overview.from_nsight or any(work.op or "at::native" in work.name for work in self.events)

    def per_step_of(self, summed: float) -> float:
        """About how much of a step some of the whole trace's summed kernel time stands for."""
        return summed * self.wall.total() / max(self.root.time_ns, 1)

    def own(self, field: str) -> Counter[Path]:
        """A field of the rows at exactly each path, over the whole trace."""
        own = Counter({row.path: getattr(row, field) or 0 for row in self.rows})
        for row in self.rows[1:]:
            own[row.path[:-1]] -= getattr(row, field) or 0
        return own

    @cached_property
    def _namer(self) -> ShortPathNamer:
        paths = {*(row.path for row in self.rows), *(work.label for work in self.events)}
        return ShortPathNamer(unfold_sole(path, self._sole_names) for path in paths)

    def named(self, path: Path) -> str:
        """A child of a bare `Sequential` has only a number, which a sentence would turn into a figure."""
        name = self._namer(unfold_sole(path, self._sole_names))
        return f"the label {name}" if name.isdigit() else name

    def place_of(self, field: str, preposition: str = "in") -> tuple[Path, str]:
        """As `place_of_work`, for a field of the rows. Those cover all steps, so they tell only if all are alike."""
        return self._place(self.own(field), preposition) if not self.steps.kinds or self.steps.cycle else ((), "")

    def place_of_work(self, works: Mapping[WorkKind, float]) -> tuple[Path, str]:
        """The label that has the most of the time, as deep as that stays true, and a clause that says so.

        Work whose launch is not in the trace cannot say where it is from. While it is the lesser part, the rest tells.
        """
        placed = {work: time for work, time in works.items() if work.has_launch}
        amounts: Counter[Path] = Counter()
        for work, time in (placed if 2 * sum(placed.values()) > sum(works.values()) else works).items():
            amounts.update({work.label: time})
        return self._place(amounts, "in")

    def _place(self, amounts: Counter[Path], preposition: str) -> tuple[Path, str]:
        """Numbered labels count together. An inferred block is no place that the user could find in their code."""
        folded: Counter[Path] = Counter()
        instances: dict[Path, set[Path]] = defaultdict(set)
        for path, amount in (+amounts).items():
            folded[label := fold_path(proven(path))] += amount
            for depth in range(1, len(label) + 1):
                instances[label[:depth]].add(path[:depth])
        totals = at_or_below(folded)
        whole = totals.pop((), 0)
        largest = max(totals.values(), default=0)
        if not largest or largest < _NOTABLE * whole:
            return (), ""
        least = whole / 2 if 2 * largest > whole else max(largest / 2, _NOTABLE * whole)
        label = max((path for path, total in totals.items() if total >= least), key=lambda p: (len(p), totals[p], p))
        # A star stays only where the instances differ.
        path = tuple(
            names[0] if len(set(names)) == 1 else star for star, *names in zip(label, *instances[label], strict=True)
        )
        inside = self.count(work for work in self.events if fold_path(work.label)[: len(label)] == label)
        has_an_equal = any(
            len(other) == len(label) and other != label and total >= 0.9 * totals[label]
            for other, total in totals.items()
        )
        if inside >= _NEARLY_ALL * self.events.total() or has_an_equal:
            return path, ""
        part = "all" if totals[label] >= 0.995 * whole else share(totals[label], whole, digits=0)
        return path, f", {part} of it {preposition} {self.named(path)}"


def figure(value: float) -> str:
    """As in `1,190`, `12` and `0.5`."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"


def number(count: float, noun: str) -> str:
    """A mean number of things, as in `12 calls` or `0.5 calls`."""
    return f"{figure(count)} {noun}{'' if figure(count) == '1' else 's'}"
