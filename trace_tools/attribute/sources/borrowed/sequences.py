"""Launches in order, each with its label: what a replay is aligned with."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment import KernelSequence
from trace_tools.attribute.sources.label_map.prepared import as_kineto_writes, true_kind
from trace_tools.attribute.sources.launch_labels import names
from trace_tools.attribute.sources.stored import EventLabel
from trace_tools.model.trace import Signature
from trace_tools.util.arrays import Interner, Ints

#: The names of work of which only the kind is known.
KERNEL, MEMCPY, MEMSET = range(3)


class Vocabulary:
    """Numbers names, shapes and labels alike for every trace, so that sequences compare as arrays of integers."""

    def __init__(self) -> None:
        self._names: Interner[Hashable] = Interner({"kernel": KERNEL, "memcpy": MEMCPY, "memset": MEMSET})
        self._shapes: Interner[Hashable] = Interner()
        self._labels: Interner[tuple[Any, ...]] = Interner()

    def kernels(self, signatures: Sequence[Signature]) -> KernelSequence:
        pairs = np.array([self._name_and_shape(signature) for signature in signatures], np.int32).reshape(-1, 2)
        return KernelSequence(pairs[:, 0].copy(), pairs[:, 1].copy())

    def _name_and_shape(self, signature: Signature) -> tuple[int, int]:
        """A copy is just a copy, even where the driver ran it as a kernel. Its shape is its size."""
        kind, name, grid, block, size = signature
        if true_kind(kind, name) != "kernel":
            return self._names[true_kind(kind, name)], self._shapes[size] if kind != "kernel" and size >= 0 else -1
        number = self._names["named", as_kineto_writes(name)] if name else KERNEL
        return number, self._shapes[grid, block] if grid and block else -1

    def labels(self, labels: Iterable[EventLabel]) -> Ints:
        """Two entries into the same ranges get one number."""
        return self._labels.numbers(
            (names(x.path), names(x.launch_path), x.backward, x.op, x.ambiguous) for x in labels
        )

    def range_names(self) -> set[str]:
        """Every name in the labels that were numbered so far."""
        return {name for path, launch_path, *_ in self._labels for name in path + launch_path}


@dataclass(frozen=True, eq=False)
class LaunchSequence:
    """The launches of an eager step or of a capture, or a stretch of them. Each column has a row per launch."""

    kernels: KernelSequence
    #: Launches with different numbers here may have run in either order.
    stream: Ints
    labels: Sequence[EventLabel]
    #: Equal for equal labels.
    label_number: Ints
    #: Only for a capture whose launches do not name their kernels, as on CUDA: the function that made each launch.
    launch_function: Ints | None = None
    captured: bool = False

    def __len__(self) -> int:
        return len(self.kernels)

    @property
    def nameless(self) -> bool:
        return self.launch_function is not None

    def stretch(self, start: int, stop: int) -> LaunchSequence:
        rows = slice(start, stop)
        function = None if self.launch_function is None else self.launch_function[rows]
        columns = (self.kernels[rows], self.stream[rows], self.labels[rows], self.label_number[rows])
        return LaunchSequence(*columns, function, self.captured)

    @functools.cached_property
    def content(self) -> bytes:
        """Equal for sequences that would lend the same. Each launch takes the same number of bytes."""
        streams = np.unique(self.stream, return_inverse=True)[1]
        name = self.kernels.name
        if self.launch_function is not None:
            name = name + (self.launch_function.astype(np.int64) << 32)
        return np.stack((name, self.kernels.shape, streams, self.label_number), axis=1).tobytes()

    @functools.cached_property
    def name_bytes(self) -> bytes:
        """The names, four bytes each, for `bytes.find`."""
        return self.kernels.name.astype(np.int32).tobytes()

    @functools.cached_property
    def name_counts(self) -> Counter[int]:
        return Counter(self.kernels.name.tolist())
