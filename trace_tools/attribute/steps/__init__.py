"""The steps of a trace: where each begins and ends, what kind it is, and whether it may count in figures.

    find          `find_steps`, which puts the rest together
    work          what each launch does, in coarse terms
    marked        where steps begin and end, and those that `ProfilerStep` marks
    engines       the names that vLLM and SGLang give their steps
    named         the steps of `--step-label`, and those of an engine
    repetitions   what repeats in a trace that marks nothing
    loop          which of those repetitions is the loop of steps
    kinds         steps that do different work, and their cycle
    delays        the warm-up, and slow steps
    lost          launches whose GPU events are missing

They are found once, by `attribute`, and everything else reads `LabelledTrace.steps`.
docs/internals/steps.md has the rules.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from trace_tools.util.arrays import Bools, Ints

#: What was taken for a step: a marked range, a turn of a loop that nothing marks, a replay, or the whole trace.
Unit = Literal["step", "inferred", "replay", "trace"]


def unit_noun(unit: Unit) -> str:
    """The word for one of them in a sentence. An inferred step is a step."""
    return "step" if unit == "inferred" else unit


class Cause(NamedTuple):
    """Something that took time in a step, in words for the user: `compilation`, say, or the name of a function."""

    name: str
    time_ns: int


class SlowStep(NamedTuple):
    """A step that takes far longer than others that do the same work."""

    #: The row of the step with the long elapsed time.
    row: int
    #: The number of the step to look at. It is the next one if the time passes in its range, before its first launch.
    number: int
    elapsed_ns: int
    usual_ns: int
    #: Looked for in the slowest only.
    cause: Cause | None
    #: As in "decode bs=32", or "".
    title: str = ""


class Steps(NamedTuple):
    """Every array and every tuple of texts, but for `of_launch`, has a row per step, in order."""

    unit: Unit
    #: As users know them: the N of `ProfilerStep#N`. Other steps count from 0.
    number: Ints
    #: The step's range on the CPU. For a replay and for the whole trace, the span of its GPU events.
    start: Ints
    end: Ints
    #: For each launch, the row of the step that made it, on whichever thread of that process; or -1.
    of_launch: Ints
    #: Whether an engine's ranges say what each step is.
    from_engine: bool
    #: As in `decode`, and `decode bs=32`. Empty strings if no engine says and all steps do the same work.
    kinds: tuple[str, ...]
    titles: tuple[str, ...]
    #: How many requests and tokens an engine's step works on, or 0 where the trace does not say.
    batch: Ints
    tokens: Ints
    #: Where the kinds repeat in a fixed order: the number of the whole cycle that each step is in. Else -1.
    cycle: Ints
    #: The one-off work in each step, such as module loading or compilation, the longest first.
    causes: tuple[tuple[Cause, ...], ...]
    #: The leading steps that such work slowed, and their summed elapsed time. They count in no figure per step.
    warm_up: Bools
    warm_up_ns: int
    #: The slowest first.
    slow: tuple[SlowStep, ...]
    #: Whether some of the step's GPU events are missing from the trace. It then counts in no figure per step.
    lost: Bools
    #: Whether the first GPU event of the next step is missing, so that this step's elapsed time is unknown.
    end_lost: Bools
    #: How many kernel launches and replays the profiler lost, in steps or outside them.
    lost_launches: int

    @property
    def are_ranges(self) -> bool:
        """Whether each step is a stretch of the program's run, marked or inferred, and no replay or whole trace."""
        return self.unit in ("step", "inferred")
