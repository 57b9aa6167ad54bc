"""What `diff` finds. The fields are those of its JSON, and docs/reference/diff.md defines each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from trace_tools.analyse.choices import By, Gate
from trace_tools.analyse.elapsed.pooling import LoneGap
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.results import Breakdown, Record, WarmUp
from trace_tools.attribute.steps import Unit
from trace_tools.model.paths import Path
from trace_tools.model.warnings import TraceWarning

Verdict = Literal["slower", "faster", "same", "unclear", "added", "removed"]
Outcome = Literal["passed", "failed", "unclear"]


class DiffRow(Record, frozen=True):
    path: Path
    before_ns: int | None
    after_ns: int | None
    verdict: Verdict
    noise_ns: int | None
    kernels_added: tuple[str, ...]
    kernels_removed: tuple[str, ...]
    judged_before_ns: int | None
    judged_after_ns: int | None
    renamed_from: Path | None = None

    @property
    def change_ns(self) -> int:
        return (self.after_ns or 0) - (self.before_ns or 0)

    @property
    def judged_change_ns(self) -> int:
        return (self.judged_after_ns or 0) - (self.judged_before_ns or 0)


class TimeChange(Record, frozen=True):
    """A time that both sides have."""

    before_ns: int
    after_ns: int
    noise_ns: int | None
    verdict: Verdict
    judged_before_ns: int
    judged_after_ns: int

    @property
    def change_ns(self) -> int:
        return self.after_ns - self.before_ns


class Reason(Record, frozen=True):
    """One owner of a step's elapsed time."""

    owner: Literal["gpu", "cpu", "idle", "wait", "transfer", "outside", "rest"]
    name: str
    path: Path
    before_ns: int
    after_ns: int

    @property
    def change_ns(self) -> int:
        return self.after_ns - self.before_ns


class ElapsedChange(TimeChange, frozen=True):
    before_breakdown: Breakdown
    after_breakdown: Breakdown
    reasons: tuple[Reason, ...]
    kind: str | None = None
    before_lone_gap: LoneGap | None = None
    after_lone_gap: LoneGap | None = None


class KernelChange(Record, frozen=True):
    name: str
    before_ns: int | None
    after_ns: int | None
    judged_before_ns: int | None
    judged_after_ns: int | None

    @property
    def judged_change_ns(self) -> int:
        return (self.judged_after_ns or 0) - (self.judged_before_ns or 0)


class RankChange(TimeChange, frozen=True):
    """A rank's work, which is its GPU time without communication."""

    rank: int
    path: Path
    before_wait_ns: int | None
    after_wait_ns: int | None


class JobChange(Record, frozen=True):
    ranks: tuple[RankChange, ...]
    transfer: TimeChange | None
    wait: TimeChange | None


class StepsOfKind(Record, frozen=True):
    kind: str
    steps: int
    batch: float | None
    tokens: float | None
    elapsed_ns: int | None
    ns_per_token: int | None


class Side(Record, frozen=True):
    file: str
    unit: Unit
    steps: int
    simulated: str | None = None
    ranks: int = 1
    warm_up: WarmUp | None = None
    left_out: tuple[StepsOfKind, ...] = ()


class Difference(Record, frozen=True):
    """Something other than the program in which the two runs differ."""

    what: str
    before: str
    after: str


class ShapeTime(Record, frozen=True):
    shape: str
    time_ns: int


class WorkPerStep(Record, frozen=True):
    """Means over all of a side's whole steps."""

    flops: int
    bytes: int
    ideal_ns: int | None
    rated_ns: int
    #: Those that the other side lacks, the longest-running first.
    own_shapes: tuple[ShapeTime, ...]


class WorkChange(Record, frozen=True):
    before: WorkPerStep
    after: WorkPerStep


class GateRow(Record, frozen=True):
    """A row that kept a check from passing: a label, a rank's work, or a kind of step."""

    verdict: Literal["failed", "unclear"]
    path: Path
    before_ns: int
    after_ns: int
    noise_ns: int
    rank: int | None = None
    kind: str | None = None


class GateResult(Record, frozen=True):
    outcome: Outcome
    rows: tuple[GateRow, ...]
    #: Why the check could not be made, or not in full.
    obstacles: tuple[str, ...]
    steps_needed: int | None


@dataclass(frozen=True, repr=False)
class DiffData:
    """The attributes down to `warnings` are the fields of the diff JSON."""

    elapsed: ElapsedChange | None
    kinds: tuple[ElapsedChange, ...]
    #: The row for the whole step first.
    labels: tuple[DiffRow, ...]
    kernels: tuple[KernelChange, ...]
    job: JobChange | None
    roofline: WorkChange | None
    before: Side
    after: Side
    comparable: bool
    cycle_steps: int | None
    differences: tuple[Difference, ...]
    by: By
    applied: tuple[str, ...]
    threshold_percent: float
    fail_above_percent: float | None
    gate: Gate
    check: GateResult | None
    #: The paths that are proven to be slower by more than the limit.
    failed: tuple[Path, ...]
    warnings: tuple[TraceWarning, ...]

    #: The same, with a warning about both sides given once.
    merged_warnings: tuple[TraceWarning, ...]
    #: Every kernel, and the kernels at exactly each path, the largest change first.
    all_kernels: tuple[KernelChange, ...]
    kernels_at: dict[Path, tuple[KernelChange, ...]]
    #: Whether the noise of the labels was measured, and not assumed for want of two steps that are alike.
    noise_is_measured: bool
    #: Whether both sides say how many tokens each of an engine's steps has.
    tokens_are_stated: bool
    #: A sentence for each option that found nothing to act on in either trace.
    options_without_effect: tuple[str, ...]
    options: MeasureOptions
    view: ViewOptions

    @property
    def exit_status(self) -> int:
        """That of `graphlabel diff`: 1 if the check failed, 3 if it could not tell, and else 0."""
        return {"passed": 0, "failed": 1, "unclear": 3}[self.check.outcome] if self.check else 0
