"""What the user asks of a trace, and how the answer is to be shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..attribute.timeline.steps import Numbers
from ..util.errors import InputError

By = Literal["label", "graph", "kernel", "op", "source"]
Sort = Literal["time", "self", "calls", "name", "start", "busy", "exposed", "gap", "critical"]
NumbersLike = str | int | range


@dataclass(frozen=True)
class Selection:
    """Which events count. An event must pass every test that is given."""

    graphs: tuple[str, ...] = ()
    steps: Numbers | None = None
    replays: Numbers | None = None
    devices: Numbers | None = None
    step_label: str | None = None
    #: Only the steps that count in per-step figures.
    whole_steps: bool = False

    @staticmethod
    def of(
        graph: str | Sequence[str] = (),
        steps: NumbersLike | None = None,
        replays: NumbersLike | None = None,
        device: NumbersLike | None = None,
        step_label: str | None = None,
    ) -> Selection:
        def numbers(value: NumbersLike | None, option: str) -> Numbers | None:
            return None if value is None else Numbers.parse(value, option)

        chosen = numbers(steps, "--steps"), numbers(replays, "--replays"), numbers(device, "--device")
        return Selection(patterns(graph), *chosen, step_label)


@dataclass(frozen=True)
class MeasureOptions:
    """What to measure in each file. Small, and safe to send to another process."""

    selection: Selection = Selection()
    by: By = "label"
    fold: bool = False
    kernels: bool = False
    per_step: bool = False
    per_replay: bool = False

    def __post_init__(self) -> None:
        _check_choice("by", self.by, get_args(By))

    @property
    def inverted(self) -> bool:
        """Whether paths run from a kernel, op or source line outwards through its labels."""
        return self.by in ("kernel", "op", "source")


@dataclass(frozen=True)
class ViewOptions:
    """Which rows to give, in what order, and which columns the table has. It changes no figure."""

    depth: int | None = None
    top: int | None = None
    match: tuple[str, ...] = ()
    sort: Sort | None = None
    flat: bool = False
    all_rows: bool = False
    idle: bool = False
    critical: bool = False

    def __post_init__(self) -> None:
        _check_choice("sort", self.sort or "time", get_args(Sort))
        for name, value, least in (("depth", self.depth, 0), ("top", self.top, 1)):
            if value is not None and (not isinstance(value, int) or value < least):
                raise InputError(name, f"{value!r} cannot be used", f"Pass a whole number of {least} or more")

    @property
    def cuts(self) -> bool:
        return self.depth is not None or self.top is not None or bool(self.match)


def patterns(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(name, f"{value!r} is not a choice", f"Pass one of {', '.join(choices)}")
