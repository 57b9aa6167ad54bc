"""Steps, and the ranges of numbers by which users choose steps and replays."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass

import numpy as np

from trace_tools.attribute.timeline.engine_steps import (
    EngineBatch,
    by_start,
    engine_steps,
    has_engine_steps,
    parse_batch,
)
from trace_tools.attribute.timeline.launches import Launches, processes
from trace_tools.attribute.timeline.nesting import concatenate, innermost, select
from trace_tools.model import markers
from trace_tools.model.paths import matcher
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.read.roles import STEP
from trace_tools.util.arrays import Bools, Ints, ints, take
from trace_tools.util.errors import InputError

#: Where a range such as `3-` ends.
_NO_END = 1 << 62


@dataclass(frozen=True)
class Steps:
    """The ranges that mark steps, by start. `number` is the N of `ProfilerStep#N`; other steps count from 0."""

    number: Ints
    start: Ints
    end: Ints
    #: For each launch, the row of the step that it was made in, on whichever thread of that process; or -1.
    of_launch: Ints
    #: What an engine's range says of each step, as in `decode bs=32` and `decode`. Empty strings for other steps.
    titles: tuple[str, ...]
    kinds: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.number)


def find_steps(trace: Trace, launches: Launches, label: str | None = None, engine: bool = False) -> Steps:
    """The ranges whose name matches `label`; else, with `engine`, vLLM's or SGLang's; else the `ProfilerStep`s."""
    process = processes(trace)
    if label is not None:
        events = _ranges_named(trace, label)
        number = np.arange(len(events))
    elif engine and has_engine_steps(trace):
        events = engine_steps(trace, process)
        number = np.arange(len(events))
    else:
        events = by_start(trace.cpu[Role.STEP])
        events = _once_per_process(events, process)
        number = ints(int(STEP.findall(trace.names[name])[0]) for name in events.name.tolist())
    names = events.name.tolist()
    batches = {name: parse_batch(trace.names[name]) or EngineBatch("", 0) for name in set(names)}
    by_process = dataclasses.replace(events, thread=process[events.thread])
    return Steps(
        number,
        events.start,
        events.start + events.duration,
        innermost(by_process, take(process, launches.thread), launches.time),
        titles=tuple(batches[name].title for name in names),
        kinds=tuple(batches[name].kind for name in names),
    )


def _once_per_process(steps: CpuEvents, process: Ints) -> CpuEvents:
    """Ranges of one name that overlap on two threads of a process become one step, which covers both.

    Ranks in containers may all have one pid, so that a file which merges them cannot be split.
    """
    if not (steps.thread != steps.thread[:1]).any():
        return steps
    end, kept = steps.start.astype(np.int64) + steps.duration, np.ones(len(steps), bool)
    latest: dict[tuple[int, int], int] = {}
    for row, key in enumerate(zip(process[steps.thread].tolist(), steps.name.tolist(), strict=True)):
        first = latest.get(key)
        if first is not None and steps.start[row] < end[first] and steps.thread[row] != steps.thread[first]:
            end[first], kept[row] = max(end[first], end[row]), False
        else:
            latest[key] = row
    return select(dataclasses.replace(steps, duration=end - steps.start), kept)


def _ranges_named(trace: Trace, label: str) -> CpuEvents:
    events = concatenate([trace.cpu[Role.RANGE], trace.cpu[Role.LABEL]])
    matches = matcher([label])
    texts = {name: trace.names[name] for name in set(events.name.tolist())}
    plain = {n: markers.parse_label(t)[0] if t.startswith(markers.LABEL) else t for n, t in texts.items()}
    named = by_start(events, np.isin(events.name, [name for name, text in plain.items() if matches(text)]))
    if not len(named):
        raise InputError(
            trace.origin, f"it has no range named {label!r}", "Give --step-label a name that the summary shows"
        )
    return named


@dataclass(frozen=True)
class Numbers:
    """Numbers as a user writes them: `3`, `3-5`, `3-` or several of these with commas. Both ends are included."""

    text: str
    spans: tuple[tuple[int, int], ...]

    @staticmethod
    def parse(value: str | int | range, option: str) -> Numbers:
        text = ",".join(map(str, value)) if isinstance(value, range) else str(value)
        spans = []
        for part in text.split(","):
            found = re.fullmatch(r"\s*(\d{1,18})\s*(?:(-)\s*(\d{1,18})?\s*)?", part)
            if not found or found[3] and int(found[3]) < int(found[1]):
                raise InputError(option, f"{text!r} is no range of numbers", "Write it as 3, 3-5, 3- or 1,4-6")
            first, dash, last = found.groups()
            spans.append((int(first), int(last or _NO_END) if dash else int(first)))
        return Numbers(text, tuple(spans))

    def holds(self, numbers: Ints) -> Bools:
        held = np.zeros(len(numbers), bool)
        for low, high in self.spans:
            held |= (numbers >= np.int64(low)) & (numbers <= np.int64(high))
        return held
