"""The steps of a trace: where each begins and ends, what kind it is, and whether it may count in figures.

    find       `find_steps`, which tries the sources below in order
    marked     ranges that mark steps: `--step-label` and `ProfilerStep`
    engines    the ranges of vLLM and SGLang

They are found once, by `attribute`, and everything else reads `LabelledTrace.steps`.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from trace_tools.util.arrays import Bools, Ints

#: What was taken for a step: a marked range, a turn of a loop that nothing marks, a replay, or the whole trace.
Unit = Literal["step", "inferred", "replay", "trace"]


def unit_noun(unit: Unit) -> str:
    """The word for one of them in a sentence. An inferred step is a step."""
    return "step" if unit == "inferred" else unit


class Steps(NamedTuple):
    """Every column but `of_launch` has a row per step, in order."""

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
    #: Work that the step did and others do not, such as `module loading` or `compilation`, the longest first.
    causes: tuple[tuple[str, ...], ...]
    #: The leading steps that such work slowed, and their summed elapsed time. They count in no figure per step.
    warm_up: Bools
    warm_up_ns: int
    #: Whether some of the step's GPU events are missing from the trace. It then counts in no figure per step.
    lost: Bools
    #: Whether the first GPU event of the next step is missing, so that this step's elapsed time is unknown.
    end_lost: Bools

    @property
    def are_ranges(self) -> bool:
        """Whether each step is a stretch of the program's run, marked or inferred, and no replay or whole trace."""
        return self.unit in ("step", "inferred")
