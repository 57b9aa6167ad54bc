"""What each launch does, in the coarse terms by which loops are found and steps are compared."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import numpy as np

from trace_tools.attribute.replays import Replays
from trace_tools.attribute.timeline.launches import Launches, processes
from trace_tools.attribute.timeline.nesting import innermost, select
from trace_tools.model import markers
from trace_tools.model.categories import OTHER, event_category
from trace_tools.model.kernel_names import short_name
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.util.arrays import Bools, Interner, Ints, narrow, take

#: The categories of the kernels that do a model's main work.
PRODUCTS = ("gemm", "convolution", "attention", "moe")
_OPTIMIZER_RANGE = re.compile(r"Optimizer\.step#|optim(izer)?[._ -]?step|^optimizer$", re.IGNORECASE)
_TOKEN_KERNEL = re.compile(r"argmax|multinomial|sampling_?from|gumbel_sample", re.IGNORECASE)
_EMBEDDING_KERNEL = re.compile(r"^(?!.*(rotary|rope|backward|grad)).*embedding", re.IGNORECASE)


class LaunchWork:
    """Each property is worked out when it is first asked for. All but the tables have a row per launch."""

    def __init__(self, trace: Trace, launches: Launches, replays: Replays, backward: Bools) -> None:
        self.trace, self.launches, self.replays, self.backward = trace, launches, replays, backward
        self._is_in: dict[tuple[str, ...], Bools] = {}

    @functools.cached_property
    def categories(self) -> list[str]:
        """For each signature."""
        return [event_category(each.kind, each.name) for each in self.trace.signatures]

    @functools.cached_property
    def short_names(self) -> list[str]:
        """For each signature."""
        return list(map(functools.cache(short_name), (each.name for each in self.trace.signatures)))

    @functools.cached_property
    def family(self) -> Ints:
        """A number for each signature. Kernels that a library picks in each other's place, by size, share one.

        It stands for the category or, where that is unknown, for the name without its digits.
        """
        pairs = zip(self.categories, self.short_names, strict=True)
        return narrow(Interner[str]().numbers(re.sub(r"\d", "", n) if c == OTHER else c for c, n in pairs))

    @functools.cached_property
    def symbol(self) -> Ints:
        """Equal for launches of the same kernel, whatever its grid, and for replays of the same graph."""
        names: Interner[str] = Interner()
        of_signature = names.numbers(each.name for each in self.trace.signatures).astype(np.int32)
        symbol = of_signature[self.trace.gpu.signature[self.launches.first]]
        symbol[self.replays.launch] = self.replays.graph + len(names)
        return symbol

    @functools.cached_property
    def duration(self) -> Ints:
        total: Ints = np.add.reduceat(self.trace.gpu.duration, self.launches.first, dtype=np.int64)
        return total

    @functools.cached_property
    def optimizes(self) -> Bools:
        """By the optimizer's ranges or, in a trace that has none, by its kernels."""
        in_range = self.inside(self.named(Role.RANGE, _OPTIMIZER_RANGE.search))
        return in_range if in_range.any() else self.runs(self.is_in("optimizer"))

    @functools.cached_property
    def embeds(self) -> Bools:
        by_op = self.inside(self.named(Role.OP, "aten::embedding".__eq__))
        return by_op | self.runs(self.is_named(_EMBEDDING_KERNEL))

    @functools.cached_property
    def picks_token(self) -> Bools:
        return self.runs(np.array([bool(_TOKEN_KERNEL.search(each.name)) for each in self.trace.signatures], bool))

    def is_in(self, *categories: str) -> Bools:
        """For each signature."""
        if categories not in self._is_in:
            self._is_in[categories] = np.array([category in categories for category in self.categories], bool)
        return self._is_in[categories]

    def is_named(self, pattern: re.Pattern[str]) -> Bools:
        """For each signature."""
        return np.array([bool(pattern.search(name)) for name in self.short_names], bool)

    def runs(self, signatures: Bools) -> Bools:
        """Whether a launch has an event with one of the `signatures`."""
        if not signatures.any():
            return np.zeros(len(self.launches), bool)
        found: Bools = np.logical_or.reduceat(signatures[self.trace.gpu.signature], self.launches.first)
        return found

    def inside(self, events: CpuEvents) -> Bools:
        """Whether a launch was made while one of `events` was open in its process."""
        process = processes(self.trace)
        return innermost(events, take(process, self.launches.thread), self.launches.time, process[events.thread]) >= 0

    def named(self, role: Role, test: Callable[[str], object]) -> CpuEvents:
        events = self.trace.cpu[role]
        return select(events, has_name(self.trace, events.name, test))


def has_name(trace: Trace, names: Ints, test: Callable[[str], object]) -> Bools:
    """Which of `names` pass the test. Each distinct name is tested once, and one of our labels as the user wrote it."""
    passes = np.zeros(len(trace.names), bool)
    passes[names] = True
    for name in np.flatnonzero(passes).tolist():
        passes[name] = bool(test(plain_name(trace.names[name])))
    chosen: Bools = passes[names]
    return chosen


def plain_name(name: str) -> str:
    return markers.parse_label(name)[0] if name.startswith(markers.LABEL) else name
