"""The rows of a summary. Their fields are those of the summary JSON, and docs/reference/summarize.md defines each."""

from __future__ import annotations

from typing import Literal

import msgspec

from trace_tools.attribute.steps import Unit as Unit
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.paths import Path


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A field with a default is left out of the JSON while it has that value.

    It must be the very same object. On Python 3.10 a tuple of an empty generator is not `()`, so make it of a list.
    """


class Spread(Record, frozen=True):
    """How a time varies over steps or replays."""

    count: int
    mean_ns: int
    median_ns: int
    p95_ns: int
    min_ns: int
    max_ns: int
    stdev_ns: int
    slowest: int
    slowest_rank: int | None = None


class KernelRow(Record, frozen=True):
    name: str
    events: int
    time_ns: int
    per_step: Spread | None = None
    per_replay: Spread | None = None


class Outlier(Record, frozen=True):
    """The instance of a folded label that stands out. Times are per call."""

    path: Path
    call_ns: int
    others_ns: int


class OverRanks(Record, frozen=True):
    """A label's time on each rank, without communication."""

    mean_ns: int
    min_ns: int
    max_ns: int
    comm_ns: int
    straggler: int | None
    excess_ns: int


class GraphRow(Record, frozen=True):
    name: str
    replays: int
    partial_replays: int
    events: int
    time_ns: int
    launches: int
    launch_cpu_ns: int
    launch_wait_ns: int
    gap_ns: int
    idle_before_ns: int
    duration: Spread | None


class Breakdown(Record, frozen=True):
    """The parts of a step's mean elapsed time."""

    compute_ns: int
    communication_ns: int
    copy_ns: int
    idle_ns: int


class IdleReasons(Record, frozen=True):
    """The parts of a step's mean idle time."""

    launch_ns: int
    sync_ns: int
    replay_ns: int
    stall_ns: int
    queued_ns: int
    blocked_ns: int
    unknown_ns: int
    peer_ns: int


class CpuRow(Record, frozen=True):
    """The mean time per step in which the GPU waited for the CPU, and the CPU was at exactly this path."""

    path: Path
    time_ns: int


class StepFigures(Record, frozen=True):
    count: int
    time_ns: int
    elapsed: Spread | None
    breakdown: Breakdown | None
    idle: IdleReasons | None
    graph_saving_ns: int | None
    long_waits_ns: int | None
    longest_gap_ns: int | None
    cpu: tuple[CpuRow, ...] | None


class StepBatch(StepFigures, frozen=True):
    """An engine's steps of one kind and one batch size."""

    batch: int
    #: The mean over its steps, and how many that makes per second of elapsed time. None where the trace does not say.
    tokens: float | None
    tokens_per_second: float | None


class OneOffWork(Record, frozen=True):
    """Work such as compilation, in a step that is the only one of its kind."""

    name: str
    time_ns: int


class SlowStepRow(Record, frozen=True):
    """A step that takes far longer than the others that do its work."""

    step: int
    elapsed_ns: int
    usual_ns: int
    #: What takes most of the difference, and how long. It is looked for in each file's slowest step.
    cause: str | None
    cause_ns: int | None
    #: That of the steps that it is set against, where there are several kinds.
    kind: str | None
    rank: int | None = None


class StepKind(StepFigures, frozen=True):
    """The steps that do the same work. Only an engine's have a batch size and tokens."""

    kind: str
    min_batch: int | None
    max_batch: int | None
    tokens: float | None = None
    tokens_per_second: float | None = None
    batches: tuple[StepBatch, ...] = ()
    one_off: tuple[OneOffWork, ...] = ()


class StepCycle(StepFigures, frozen=True):
    """Kinds of step that repeat in a fixed order. The figures are those of a whole cycle, and `count` counts cycles."""

    #: How many steps of each kind a cycle has.
    steps: dict[str, int]


class WarmUp(Record, frozen=True):
    """The leading steps that are set aside."""

    count: int
    elapsed_ns: int
    causes: tuple[str, ...] = ()


class StepInfo(StepFigures, frozen=True):
    unit: Unit
    devices: int
    #: The devices that are so little used that they count in no mean.
    spare_devices: tuple[int | str, ...]
    kinds: tuple[StepKind, ...]
    cycle: StepCycle | None
    warm_up: WarmUp
    slow: tuple[SlowStepRow, ...]
    one_off: tuple[OneOffWork, ...] = ()

    @property
    def from_engine(self) -> bool:
        return any(kind.batches for kind in self.kinds)

    @property
    def main(self) -> StepFigures:
        """What the headline and the findings speak of: the cycle, else the most prominent kind, else any step."""
        return self.cycle or (self.kinds[0] if self.kinds else self)

    def noun(self, steps: StepFigures | None = None) -> str:
        """What to call one of `steps`, by default of `main`: `cycle`, `decode step`, `step`, `replay` or `trace`."""
        steps = steps or self.main
        if isinstance(steps, StepCycle):
            return "cycle"
        return f"{steps.kind} step" if isinstance(steps, StepKind) else unit_noun(self.unit)


class CategoryRow(Record, frozen=True):
    name: str
    events: int
    time_ns: int


class BlockKernel(Record, frozen=True):
    """What runs at one position in a block."""

    position: str
    name: str
    category: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    varies: bool
    events: int
    mean_ns: int
    #: Only among `labelled_kernels`.
    label: Path | None = None


class BlockPattern(Record, frozen=True):
    """The inferred blocks that have the same kernels."""

    pattern: str
    step_kind: str | None
    repetitions: int
    calls: int
    time_ns: int
    mean_ns: int
    outlier: Outlier | None
    kernels: tuple[BlockKernel, ...]
    #: Those that run in each block under a label of their own. They count under that label, and not in `time_ns`.
    labelled_kernels: tuple[BlockKernel, ...] = ()

    @property
    def is_uneven(self) -> bool:
        """Whether its blocks differ in their work, as the stages of a ResNet do, so that a slow one is no news."""
        return 10 * sum(kernel.mean_ns * kernel.events for kernel in self.kernels if kernel.varies) > self.time_ns


class RankRow(Record, frozen=True):
    rank: int
    file: str
    steps: int
    work_ns: int
    comm_ns: int
    transfer_ns: int | None
    wait_ns: int | None
    waited_for: int | None
    #: Further recordings of the same rank.
    more_files: tuple[str, ...] = ()


class Straggler(Record, frozen=True):
    rank: int
    file: str
    reason: Literal["work", "late"]
    excess_ns: int
    path: Path


class Ranks(Record, frozen=True):
    unit: Unit
    files: tuple[RankRow, ...]
    straggler: Straggler | None
    world_size: int | None
    transfer_ns: int | None
    wait_ns: int | None
    exposed_wait_ns: int | None
    pipeline: bool
    unmarked: tuple[int, ...]
    one_job: bool


class Finding(Record, frozen=True):
    code: str
    path: Path
    #: What is at stake over all steps.
    time_ns: int
    message: str
    advice: str | None
    #: The flags under which `summarize` shows its figure.
    show: tuple[str, ...]
    #: What is at stake per step, or per cycle.
    step_ns: int
