"""Inferred blocks: where kernels with no finer labels repeat, each repetition becomes a part of their path.

    stretches   chooses which events are searched together, and in what order
    templates   writes them as a string, and finds a part of it that repeats more than chance would explain
    tile        cuts the repetitions into blocks, and gives each event its position in its block
    this file   gives the patterns of the whole trace their letters, and the events their paths

docs/internals/blocks.md works through an example. tests/attribute/inferred/test_thresholds.py has a case for each
threshold in this folder, which comes out wrong without it.
"""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.inferred.stretches import Stretch, find_stretches
from trace_tools.attribute.inferred.templates import MOST_SIGNATURES, Alphabet
from trace_tools.attribute.inferred.tile import EXTRA, Tiler, Tiling
from trace_tools.attribute.replays import Replays
from trace_tools.attribute.steps import Steps
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.blocks import BlockName, Position, pattern_letter
from trace_tools.model.categories import event_category
from trace_tools.model.kernel_names import brief_name
from trace_tools.model.paths import Paths
from trace_tools.model.trace import Trace, stream_of_lane
from trace_tools.util.arrays import Ints, groups, ints, narrow, take

#: Two templates are one pattern if this share of their positions agree in category, and half of that in name. At
#: another batch size an engine picks other kernels for a layer's products and attention, but adds or drops few.
_LEAST_SAME_POSITIONS = 0.8


class Pattern(NamedTuple):
    letter: str
    positions: list[Position]
    #: The path part of each position, as in `#07 Marlin`.
    parts: list[str]


class Patterns:
    """Engines choose other kernels for the same layer at each batch size. Such variants share a pattern."""

    def __init__(self) -> None:
        self.all: list[Pattern] = []
        self._of_kind: dict[str, list[Pattern]] = {}

    def add(self, positions: list[Position], step_kind: str, beside: set[str]) -> tuple[Pattern, Ints]:
        """The pattern for a template, new or known, and for each of the template's positions its number in the pattern.

        `beside` has the letters of the stretch's other templates. Two templates of one stretch are never one pattern.
        """
        known = self._of_kind.setdefault(step_kind, [])
        for pattern in known:
            if pattern.letter not in beside and (numbers := _as_variant(positions, pattern.positions)) is not None:
                return pattern, numbers
        digits = max(2, len(str(len(positions))))
        parts = [f"#{number:0{digits}} {brief_name(each.kernel)}" for number, each in enumerate(positions, 1)]
        known.append(Pattern(pattern_letter(len(self.all)), positions, parts))
        self.all.append(known[-1])
        return known[-1], np.arange(len(positions))


def _as_variant(new: list[Position], known: list[Position]) -> Ints | None:
    """For each position of `new`, its number in `known` or `EXTRA`. None if the two are not alike enough."""
    longer = max(len(new), len(known))
    if min(len(new), len(known)) < _LEAST_SAME_POSITIONS * longer:
        return None
    same_name = list(_equal_pairs([each.kernel for each in new], [each.kernel for each in known]))
    if len(same_name) < _LEAST_SAME_POSITIONS / 2 * longer:
        return None
    numbers = np.full(len(new), EXTRA)
    # Between two positions that agree in name, those that agree in category are paired.
    for (a, b), (c, d) in zip([(-1, -1), *same_name], [*same_name, (len(new), len(known))], strict=True):
        numbers[c : c + 1] = d
        categories = ([each.category for each in side] for side in (new[a + 1 : c], known[b + 1 : d]))
        for ours, theirs in _equal_pairs(*categories):
            numbers[a + 1 + ours] = b + 1 + theirs
    return numbers if np.count_nonzero(numbers != EXTRA) >= _LEAST_SAME_POSITIONS * longer else None


def _equal_pairs(ours: list[str], theirs: list[str]) -> Iterator[tuple[int, int]]:
    for a, b, size in difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks():
        yield from zip(range(a, a + size), range(b, b + size), strict=True)


#: A pattern with less than this share of the time in its kind of step would only be clutter.
_LEAST_SHARE = 0.01
#: Where no steps are marked, a block may be a whole step, and one series hold every event of a long trace. Under
#: `--auto`, a series with more events than this gets no path part for each position.
_MOST_POSITION_PATHS = 50_000


class Blocks(NamedTuple):
    #: For each GPU event, the row of its block or -1. Empty if there are no blocks.
    of_event: Ints
    #: A row for each time that a block ran: the number of the path that ends in its `(block A.3)`.
    path: Ints
    #: By the pattern's letter and the position's path part.
    positions: dict[tuple[str, str], Position]
    #: For each GPU event, its place among `positions` or -1. Empty if there are no blocks.
    position_of_event: Ints

    def __bool__(self) -> bool:
        return len(self.path) > 0

    @property
    def position_parts(self) -> set[str]:
        """The names that positions have in paths, such as `#07 Marlin`."""
        return {part for _, part in self.positions}


NO_BLOCKS = Blocks(np.zeros(0, np.int32), np.zeros(0, np.int32), {}, np.zeros(0, np.int16))


class _Found(NamedTuple):
    """The blocks of one template in one stretch."""

    stretch: Stretch
    step_kind: str
    tiling: Tiling

    @property
    def rows(self) -> Ints:
        return self.stretch.rows[self.tiling.events.at]

    @property
    def key(self) -> tuple[str, str]:
        return self.step_kind, self.tiling.template


def find_blocks(
    trace: Trace,
    launches: Launches,
    replays: Replays,
    steps: Steps,
    entry_of_launch: Ints,
    paths: Paths,
    path: Ints,
    auto: bool,
) -> Blocks:
    """Finds the blocks. For each event in one, it also adds the block and the position to the event's `path`."""
    gpu = trace.gpu
    if not len(gpu) or len(trace.signatures) > MOST_SIGNATURES:
        return NO_BLOCKS
    by_stretch = _without_minor_patterns(
        _search(trace, launches, replays, steps, entry_of_launch), trace, launches, steps
    )
    if not by_stretch:
        return NO_BLOCKS
    patterns = _name_patterns(by_stretch, trace)
    positions = {
        (pattern.letter, part): position
        for pattern, _ in patterns.values()
        for part, position in zip(pattern.parts, pattern.positions, strict=True)
    }
    place = {key: number for number, key in enumerate(positions)}

    of_event = np.full(len(gpu), -1, np.int32)
    position_of_event = np.full(len(gpu), -1, np.int32)
    labelled_inside = _LabelledInside()
    block_paths: list[Ints] = []
    tables: dict[tuple[int, str, bytes], Ints] = {}
    blocks = 0
    for found in (found for stretch in by_stretch for found in stretch):
        pattern, position_in_pattern = patterns[found.key]
        rows, events, repetition = found.rows, found.tiling.events, found.tiling.repetition
        prefix = int(path[rows[0]])
        key = (prefix, pattern.letter, repetition.tobytes())
        if key not in tables:
            tables[key] = _path_table(paths, prefix, pattern, repetition, auto)
        position = take(position_in_pattern, events.position, EXTRA)
        path[rows] = tables[key][events.block, position]
        position_of_event[rows] = np.where(position == EXTRA, -1, position + place[pattern.letter, pattern.parts[0]])
        of_event[rows] = events.block + blocks
        block_paths.append(tables[key][:, EXTRA])
        blocks += len(repetition)
        labelled_inside.add(pattern, found, position)
    for inside, rows in labelled_inside.in_most_blocks(of_event):
        usual = _usual_position(trace, rows)._replace(label=paths.parts[np.bincount(path[rows]).argmax()])
        position_of_event[rows] = len(positions)
        positions[inside.letter, f"{inside.number} {brief_name(usual.kernel)}"] = usual
    return Blocks(of_event, np.concatenate(block_paths), positions, narrow(position_of_event))


class _InsideKey(NamedTuple):
    letter: str
    #: Such as `#05+02`, for the second labelled kernel after position 5.
    number: str


class _LabelledInside:
    """The kernels that run in a block under a label of their own, as a layer's collective does in NCCL's range.

    They keep their paths and are in no block, but the list of a block's kernels would be incomplete without them.
    """

    def __init__(self) -> None:
        self._blocks: Counter[str] = Counter()
        self._rows: dict[_InsideKey, list[Ints]] = defaultdict(list)

    def add(self, pattern: Pattern, found: _Found, position: Ints) -> None:
        """`position` has the position in `pattern` of each event of the blocks."""
        self._blocks[pattern.letter] += len(found.tiling.repetition)
        others, follow = found.stretch.others, found.stretch.others_follow
        if not len(others):
            return
        position_at = np.full(len(found.stretch.rows), EXTRA)
        position_at[found.tiling.events.at] = position
        nth = np.arange(len(others)) - np.searchsorted(follow, follow)
        inside = np.flatnonzero(position_at[follow] != EXTRA)
        for key, chosen in groups(position_at[follow[inside]] * len(others) + nth[inside]):
            after, count = divmod(key, len(others))
            number = f"{pattern.parts[after].partition(' ')[0]}+{count + 1:02}"
            self._rows[_InsideKey(pattern.letter, number)].append(others[inside[chosen]])

    def in_most_blocks(self, block_of_event: Ints) -> Iterator[tuple[_InsideKey, Ints]]:
        """Each place that over half of a pattern's blocks have such a kernel at, with the rows of those kernels."""
        for key, parts in self._rows.items():
            rows = np.concatenate(parts)
            rows = rows[block_of_event[rows] < 0]  # the others are in the list of their own block
            if 2 * len(rows) > self._blocks[key.letter]:
                yield key, rows


def _search(
    trace: Trace, launches: Launches, replays: Replays, steps: Steps, entry_of_launch: Ints
) -> list[list[_Found]]:
    gpu, kinds = trace.gpu, (*steps.kinds, "")
    tiler, stream = Tiler(Alphabet(trace.signatures)), stream_of_lane(trace)
    stretches = list(find_stretches(trace, launches, replays, steps.of_launch, entry_of_launch))
    by_stretch: list[list[_Found]] = [[] for _ in stretches]
    # The longest first: a whole step shows best where its blocks begin, and one that is cut short then follows it.
    for index, stretch in sorted(enumerate(stretches), key=lambda item: -len(item[1].rows)):
        rows, step = stretch.rows, stretch.step
        tilings = tiler.tile(gpu.signature[rows], stream[gpu.lane[rows]], step >= 0)
        by_stretch[index] = [_Found(stretch, kinds[step], tiling) for tiling in tilings]
    return by_stretch


def _without_minor_patterns(
    by_stretch: list[list[_Found]], trace: Trace, launches: Launches, steps: Steps
) -> list[list[_Found]]:
    """Leaves out the templates that have under `_LEAST_SHARE` of the time in their kind of step."""
    duration = trace.gpu.duration
    of_kind: Counter[str] = Counter()
    of_launch = np.add.reduceat(duration, launches.first, dtype=np.int64)
    of_step = np.bincount(steps.of_launch + 1, of_launch, len(steps.number) + 1)
    for kind, time in zip(("", *steps.kinds), of_step.tolist(), strict=True):
        of_kind[kind] += time
    # A template that makes up most of an engine's step is kept, however rare that step's batch size is.
    of_template: Counter[tuple[str, str]] = Counter()
    leading: set[tuple[str, str]] = set()
    for stretch in by_stretch:
        for found in stretch:
            of_template[found.key] += int(duration[found.rows].sum(dtype=np.int64))
            if found.step_kind and 2 * len(found.tiling.events.at) > len(found.stretch.rows):
                leading.add(found.key)
    leading |= {key for key, time in of_template.items() if time >= _LEAST_SHARE * of_kind[key[0]]}
    return list(filter(None, ([found for found in stretch if found.key in leading] for stretch in by_stretch)))


def _name_patterns(by_stretch: list[list[_Found]], trace: Trace) -> dict[tuple[str, str], tuple[Pattern, Ints]]:
    """Letters go first to the kind of stretch that holds most events, and within a stretch in running order."""
    alike: dict[tuple[tuple[str, str], ...], list[list[_Found]]] = {}
    for stretch in by_stretch:
        alike.setdefault(tuple(found.key for found in stretch), []).append(stretch)
    patterns = Patterns()
    named: dict[tuple[str, str], tuple[Pattern, Ints]] = {}
    for keys, stretches in sorted(alike.items(), key=lambda item: -sum(map(_events_in_blocks, item[1]))):
        for found in stretches[len(stretches) // 2]:
            if found.key not in named:
                beside = {named[key][0].letter for key in keys if key in named}
                named[found.key] = patterns.add(_usual_positions(found, trace), found.step_kind, beside)
    return named


def _events_in_blocks(stretch: list[_Found]) -> int:
    return sum(len(found.tiling.events.at) for found in stretch)


def _usual_positions(found: _Found, trace: Trace) -> list[Position]:
    """For each position of the template, the kernel that most often runs there."""
    usual = [_position(trace, ord(character) - 1, varies=False) for character in found.tiling.template]
    rows = found.rows
    for position, chosen in groups(found.tiling.events.position):
        if position != EXTRA:
            usual[position] = _usual_position(trace, rows[chosen])
    return usual


def _usual_position(trace: Trace, rows: Ints) -> Position:
    counts = np.bincount(trace.gpu.signature[rows])
    return _position(trace, int(counts.argmax()), varies=bool(counts.max() < len(rows)))


def _position(trace: Trace, signature: int, varies: bool) -> Position:
    kind, name, grid, block, _ = trace.signatures[signature]
    return Position(name, event_category(kind, name), grid, block, varies)


def _path_table(paths: Paths, prefix: int, pattern: Pattern, repetition: Ints, auto: bool) -> Ints:
    """A table of paths with a row per block and a column per position. One more column has the block's own path."""
    numbers, row = np.unique(repetition, return_inverse=True)
    blocks = (paths.child(prefix, BlockName(pattern.letter, number)) for number in numbers.tolist())
    if auto and len(numbers) * len(pattern.parts) > _MOST_POSITION_PATHS:
        return np.broadcast_to(ints(blocks)[row, None], (len(row), len(pattern.parts) + 1))
    table = [ints([*(paths.child(block, part) for part in pattern.parts), block]) for block in blocks]
    return np.array(table, np.int32)[row]
