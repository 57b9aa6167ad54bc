"""Makes a block's letter mean the same in every file.

Each file's blocks are inferred by themselves. One stage of a pipeline may call its vision layers A and another its
text layers, and a row `(block A.*)` must not add the two up. So the second becomes B. The other way round, a pattern
that one rank calls B and an earlier one A becomes A.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import structs

from trace_tools.analyse.measure import Measured, UnitSamples
from trace_tools.analyse.overview import PatternSums
from trace_tools.model.blocks import pattern_letter, pattern_of, with_letter
from trace_tools.model.paths import Path

T = TypeVar("T")

#: Two patterns are one if their categories agree at every position, and this share of their kernels do.
_LEAST_SAME_KERNELS = 0.4


class _Name(NamedTuple):
    letter: str
    #: The path part of each position, in running order.
    positions: list[str]


def with_common_letters(files: Sequence[Measured]) -> list[Measured]:
    known: dict[tuple[str, ...], list[_Name]] = defaultdict(list)
    taken: set[str] = set()
    unused = (letter for letter in map(pattern_letter, itertools.count()) if letter not in taken)
    renamed = []
    for file in files:
        old = {
            letter: _Name(letter, sorted(part for part, position in sums.positions.items() if position.label is None))
            for letter, sums in file.overview.blocks.items()
        }
        new: dict[str, _Name] = {}
        for letter, sums in file.overview.blocks.items():
            alike = known[(sums.step_kind, *(sums.positions[part].category for part in old[letter].positions))]
            name = next((name for name in alike if name not in new.values() and _agree(name, old[letter])), None)
            if name is None:
                name = old[letter]._replace(letter=next(unused) if letter in taken else letter)
                taken.add(name.letter)
                alike.append(name)
            new[letter] = name
        renamed.append(file if new == old else _Renaming(old, new).file(file))
    return renamed


def _agree(one: _Name, other: _Name) -> bool:
    return len(set(one.positions) & set(other.positions)) >= _LEAST_SAME_KERNELS * len(one.positions)


class _Renaming:
    """Both mappings are by the file's own letters."""

    def __init__(self, old: Mapping[str, _Name], new: Mapping[str, _Name]) -> None:
        self._letters = {letter: name.letter for letter, name in new.items()}
        self._parts = {letter: dict(zip(old[letter].positions, new[letter].positions, strict=True)) for letter in new}

    def file(self, file: Measured) -> Measured:
        blocks = {self._letters[letter]: self._sums(letter, sums) for letter, sums in file.overview.blocks.items()}
        per_step, per_replay = (
            UnitSamples(self._by_path(samples.labels), self._by_kernel(samples.kernels))
            for samples in (file.per_step, file.per_replay)
        )
        owners, sites = file.step_times.owners, file.step_kernels
        labels = owners.labels.renamed(list(map(self._path, owners.labels.owners)))
        return file._replace(
            step_times=file.step_times._replace(owners=owners._replace(labels=labels)),
            paths=list(map(self._path, file.paths)),
            step_kernels=sites and sites._replace(paths=list(map(self._path, sites.paths))),
            overview=structs.replace(file.overview, blocks=blocks),
            per_step=per_step,
            per_replay=per_replay,
            kernels=self._by_kernel(file.kernels),
            instances={(self._path(folded), self._path(one)): sums for (folded, one), sums in file.instances.items()},
        )

    def _path(self, path: Path) -> Path:
        letter = next(filter(None, map(pattern_of, path)), None)
        if letter is None or letter not in self._letters:
            return path
        parts = self._parts[letter]
        return tuple(
            with_letter(part, self._letters[letter]) if pattern_of(part) else parts.get(part, part) for part in path
        )

    def _by_path(self, table: Mapping[Path, T]) -> dict[Path, T]:
        return {self._path(path): value for path, value in table.items()}

    def _by_kernel(self, table: Mapping[tuple[Path, str], T]) -> dict[tuple[Path, str], T]:
        return {(self._path(path), kernel): value for (path, kernel), value in table.items()}

    def _sums(self, letter: str, sums: PatternSums) -> PatternSums:
        def by_position(table: Mapping[str, T]) -> dict[str, T]:
            return {self._parts[letter].get(part, part): value for part, value in table.items()}

        return PatternSums(
            sums.step_kind,
            Counter(self._by_path(sums.calls)),
            Counter(self._by_path(sums.time)),
            by_position(sums.positions),
            Counter(by_position(sums.position_events)),
            Counter(by_position(sums.position_time)),
        )
