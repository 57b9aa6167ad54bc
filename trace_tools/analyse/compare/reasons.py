"""Why a step's elapsed time changed: the few owners in its account that changed most, and the rest.

Both sides' accounts are cut into the same owners, so the changes add up to that of the step.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trace_tools.analyse.compare.labels import Sites, plain_name
from trace_tools.analyse.compare.results import Reason
from trace_tools.analyse.compare.sides import Run, Weights
from trace_tools.analyse.elapsed.account import NOT_SELECTED, Account
from trace_tools.analyse.elapsed.activities import LAUNCHING, activity_of, cpu_owners
from trace_tools.model.blocks import is_block
from trace_tools.model.paths import Path

#: So many owners are named at most, each with at least this share of the change.
_MOST, _LEAST = 4, 0.1
#: A label gives way to the labels or kernels in it if a few of them have this share of its change.
_MOSTLY = 0.7
_LINE_NUMBER = re.compile(r"\(\d+\): ")


class _GpuChange(NamedTuple):
    path: Path
    kernel: str
    #: Its wall time on each side.
    before: float
    after: float


def reasons(sides: Sequence[Sites], weights: Sequence[Weights], before_ns: int, after_ns: int) -> tuple[Reason, ...]:
    runs, least = [side.run for side in sides], _LEAST * abs(after_ns - before_ns)
    is_split = all(run.waits for run in runs)
    sites: list[_GpuChange] = []
    communication, outside = [0.0, 0.0], [0.0, 0.0]
    for place, (side, own) in enumerate(zip(sides, weights, strict=True)):
        for site, time in enumerate(side.wall_times(own).tolist()):
            if side.paths[site] == NOT_SELECTED:
                outside[place] += time
            elif is_split and side.communicates[site]:
                communication[place] += time
            elif time:
                sites.append(
                    _GpuChange(side.paths[site], plain_name(side.names[site]), time * (1 - place), time * place)
                )

    found = [*_on_the_gpu(sites, (), least), *_on_the_cpu(runs, weights)]
    found.append(Reason("outside", "", (), *map(round, outside)))
    waits = [own.mean(run.waits.exposed) if run.waits else 0 for run, own in zip(runs, weights, strict=True)]
    if is_split:
        waits = list(map(min, waits, communication))
        found.append(Reason("wait", "", (), *map(round, waits)))
        found.append(Reason("transfer", "", (), *(round(a - b) for a, b in zip(communication, waits, strict=True))))
    idle = [_weighted(run, own, "idle") for run, own in zip(runs, weights, strict=True)]
    found += [Reason("idle", name, (), *(round(side[name]) for side in idle)) for name in idle[0] | idle[1]]

    found = sorted((each for each in found if abs(each.change_ns) > least), key=lambda each: -abs(each.change_ns))[
        :_MOST
    ]
    # What moved the step its way comes before what worked against that.
    found.sort(key=lambda each: each.change_ns * (after_ns - before_ns) < 0)
    rest = before_ns - sum(each.before_ns for each in found), after_ns - sum(each.after_ns for each in found)
    return (*found, Reason("rest", "", (), *rest))


def _on_the_gpu(sites: Sequence[_GpuChange], path: Path, least: float) -> Iterator[Reason]:
    """The deepest labels at or below `path` that hold its change. A change that is spread out stays with `path`."""
    by_label: dict[Path, list[_GpuChange]] = defaultdict(list)
    by_kernel: dict[str, list[_GpuChange]] = defaultdict(list)
    for site in sites:
        by_label[site.path[: len(path) + 1]].append(site)
        by_kernel[site.kernel].append(site)
    labels = {label: own for label, own in by_label.items() if abs(_change(own)) > least}
    kernels = {name: own for name, own in by_kernel.items() if abs(_change(own)) > least}
    # Work that only got another label would seem to have gone and come. Its kernels tell what really changed.
    is_one_sided = any(not all(_sums(own)) for own in labels.values())
    has_moved = is_one_sided and sum(abs(_change(own)) for own in labels.values()) > 2 * abs(_change(sites))
    # An inferred block is no place in the user's code.
    has_blocks = any(label != path and is_block(label[-1]) for label in labels)

    def explain(parts: Sequence[Sequence[_GpuChange]]) -> bool:
        left = _change(sites) - sum(map(_change, parts))
        return 0 < len(parts) <= _MOST and abs(left) <= max((1 - _MOSTLY) * abs(_change(sites)), least)

    if list(labels) != [path] and not has_moved and not has_blocks and explain(list(labels.values())):
        for label, own in labels.items():
            yield from _on_the_gpu(own, label, least)
    elif (not path or len(by_kernel) > 1 == len(kernels)) and explain(list(kernels.values())):
        yield from (Reason("gpu", name, path, *_sums(own)) for name, own in kernels.items())
    else:
        yield Reason("gpu", "", path, *_sums(sites))


def _sums(sites: Sequence[_GpuChange]) -> tuple[int, int]:
    return round(sum(site.before for site in sites)), round(sum(site.after for site in sites))


def _change(sites: Sequence[_GpuChange]) -> float:
    return sum(site.after - site.before for site in sites)


def _on_the_cpu(runs: Sequence[Run], weights: Sequence[Weights]) -> Iterator[Reason]:
    """The owners are chosen by how much they changed, so that a small one that doubled is not lost in a large one."""
    cpu, pauses = (
        [_without_line_numbers(_weighted(run, own, field)) for run, own in zip(runs, weights, strict=True)]
        for field in ("cpu", "cpu_pauses")
    )
    moved = (cpu[0] - cpu[1]) + (cpu[1] - cpu[0])
    launching = frozenset(
        _without_line_numbers(Counter(p for r in runs for f in r.files for p in f.step_times.owners.launching))
    )
    nothing: Counter[Path] = Counter()
    paused = moved & ((pauses[0] - pauses[1]) + (pauses[1] - pauses[0]))
    rest = [side.total() for side in cpu]
    for owner in cpu_owners(Account(nothing, moved, Counter(), paused, nothing, nothing, nothing, launching)):
        if owner.name == LAUNCHING:
            continue
        if activity_of(owner.path):
            times = [sum(time for path, time in side.items() if activity_of(path) == owner.name) for side in cpu]
        elif owner.path in launching or not owner.path:
            times = [side[owner.path] for side in pauses]
        else:
            below = len(owner.path)
            times = [sum(t for p, t in side.items() if p[:below] == owner.path and not activity_of(p)) for side in cpu]
        rest = [left - time for left, time in zip(rest, times, strict=True)]
        name, *path = (part.replace("(0): ", ": ", 1) for part in (owner.name, *owner.path))
        yield Reason("cpu", name, tuple(path), *map(round, times))
    yield Reason("cpu", LAUNCHING, (), *map(round, rest))


def _weighted(run: Run, weights: Weights, field: str) -> Counter[Any]:
    """The mean of one field of `Owners`."""
    means: Counter[Any] = Counter()
    for file, own in zip(run.files, run.of_each_file(weights.of_step), strict=True):
        tally = getattr(file.step_times.owners, field)
        for owner, amount in zip(tally.owners, tally.weighted(own).tolist(), strict=True):
            means[owner] += amount
    return +means


def _without_line_numbers(times: Counter[Path]) -> Counter[Path]:
    """The change that is being measured may well have moved a function down its file."""
    plain: Counter[Path] = Counter()
    for path, time in times.items():
        plain[tuple(_LINE_NUMBER.sub("(0): ", part, count=1) for part in path)] += time
    return plain
