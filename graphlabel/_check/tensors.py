"""The memory that a graph uses: inputs that are freed before a replay, and outputs that are kept across replays."""

from __future__ import annotations

import bisect
import dis
import gc
import itertools
import sys
import weakref
from collections import deque
from types import FrameType
from typing import Any, NamedTuple

import torch

from graphlabel._check import stack
from graphlabel._check.report import Findings, Site
from graphlabel._check.source import source_file
from graphlabel._torch_private import checking

PoolId = tuple[int, int]


class PrivatePools:
    """Memory in a graph's pool stays reserved after its tensor is gone, for as long as any graph has that pool."""

    def __init__(self) -> None:
        self._graphs: dict[PoolId, weakref.WeakSet[Any]] = {}
        self._segments: list[tuple[int, int, PoolId]] | None = None

    def add(self, graph: Any) -> None:
        self._graphs.setdefault(tuple(graph.pool()), weakref.WeakSet()).add(graph)
        self._segments = None

    def keeps(self, address: int) -> bool:
        if self._segments is None or self._pool_at(address) is None:
            self._segments = sorted(
                (segment["address"], segment["address"] + segment["total_size"], tuple(segment["segment_pool_id"]))
                for segment in torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
                if any(segment["segment_pool_id"])
            )
        pool = self._pool_at(address)
        # A pool that we do not know is the program's own `MemPool`.
        return pool is not None and (pool not in self._graphs or len(self._graphs[pool]) > 0)

    def _pool_at(self, address: int) -> PoolId | None:
        segments = self._segments or []
        index = bisect.bisect_right(segments, address, key=lambda segment: segment[0]) - 1
        return segments[index][2] if index >= 0 and address < segments[index][1] else None


class _GraphInput:
    """Memory that the graph uses, and that no op of the capture has allocated."""

    def __init__(
        self, tensor: torch.Tensor, storage: torch.UntypedStorage, site: Site, dead: list[_GraphInput]
    ) -> None:
        self._dead = dead
        self.storage = weakref.ref(storage, self._note_death)
        self.address = storage.data_ptr()
        self.is_pinned = not tensor.is_cuda
        kind = (
            "parameter" if isinstance(tensor, torch.nn.Parameter) else "tensor" if tensor.is_cuda else "pinned tensor"
        )
        self.description = f"a {kind} of shape {list(tensor.shape)}"
        self.used_at = site
        self.made_at: Site | None = None
        self.freed_at: Site | None = None
        #: It was freed by an assignment or by `del`, and not as its function returned.
        self.was_replaced = False
        #: Another tensor owns the memory, as with `torch.from_numpy(pinned.numpy())`.
        self.was_borrowed = False
        #: A kernel is known to touch it.
        self.is_proven = False

    def _note_death(self, _: object) -> None:
        if sys is not None and not sys.is_finalizing():
            self._dead.append(self)
            self._note_freeing(sys._getframe().f_back)

    @stack.never_fails
    def _note_freeing(self, frame: FrameType | None) -> None:
        if frame is not None:
            self.freed_at = stack.here(frame)
            self.was_replaced = any(map(_is_assigning, (frame, stack.users_frame(frame) or frame)))
        if self.is_pinned and _lies_in_a_live_tensor(self.address):
            self.was_borrowed = True

    def is_gone(self) -> bool:
        """`resize_` gives a storage other memory."""
        storage = self.storage()
        return storage is None or storage.data_ptr() != self.address


class _GraphOutput(NamedTuple):
    """Memory that the graph writes."""

    storage: weakref.ref[torch.UntypedStorage]
    tensor: weakref.ref[torch.Tensor] | None
    site: Site

    def holders(self) -> int:
        """It rises with `results.append(out)`, and with `results.append(out.detach())`."""
        storage, tensor = self.storage(), self.tensor and self.tensor()
        return (0 if storage is None else checking.tensors_on(storage)) + (
            0 if tensor is None else sys.getrefcount(tensor)
        )


class TensorWatch:
    """Storages are told apart by the identity of their Python objects, which torch keeps while they live."""

    def __init__(self, findings: Findings, pools: PrivatePools) -> None:
        self._findings, self._pools = findings, pools
        self._inputs: list[_GraphInput] = []
        #: The inputs that have died since the last replay.
        self._dead: list[_GraphInput] = []
        self._input_of: weakref.WeakKeyDictionary[Any, _GraphInput] = weakref.WeakKeyDictionary()
        self._made: weakref.WeakSet[Any] = weakref.WeakSet()
        self._output_of: weakref.WeakKeyDictionary[Any, _GraphOutput] = weakref.WeakKeyDictionary()
        self._outputs: list[_GraphOutput] = []
        #: The holders of each output at the latest replays, and the number of the last of these.
        self._holders: deque[list[int]] = deque(maxlen=3)
        self._counted_at = 0

    def __len__(self) -> int:
        return len(self._inputs) + len(self._outputs)

    def is_computed_here(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage()
        return storage in self._made and storage in self._output_of

    def note_made(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._input_of:
            self._made.add(storage)

    def note_used(self, tensor: torch.Tensor, site: Site, *, is_proven: bool) -> None:
        storage = tensor.untyped_storage()
        # A storage that cannot be resized may only borrow its memory, as the engines' weak references to tensors do.
        if storage in self._made or not tensor.numel() or (tensor.is_cuda and not storage.resizable()):
            return
        if (found := self._input_of.get(storage)) is None:
            found = self._input_of[storage] = _GraphInput(tensor, storage, site, self._dead)
            self._inputs.append(found)
            if found.is_pinned:
                found.made_at = _where_assigned(storage)
        found.is_proven |= is_proven

    def note_written(self, tensor: torch.Tensor, site: Site) -> None:
        if not isinstance(tensor, torch.nn.Parameter):
            storage = tensor.untyped_storage()
            earlier = self._output_of.get(storage)
            # `Module.to` and `load_state_dict` may swap a buffer, which torch refuses if it has a weak reference.
            reference = earlier.tensor if earlier else weakref.ref(tensor) if storage in self._made else None
            self._output_of[storage] = _GraphOutput(weakref.ref(storage), reference, site)

    def finish(self) -> None:
        self._outputs = list(self._output_of.values())
        for table in (self._input_of, self._made, self._output_of):
            table.clear()

    def check(self, replay: int, *, thorough: bool) -> None:
        """Call it before each replay. An input's death is noticed at once, and all else by a thorough check."""
        if not (thorough or self._dead):
            return
        self._dead.clear()
        if gone := dict.fromkeys(each for each in self._inputs if each.is_gone()):
            self._inputs = [each for each in self._inputs if each not in gone]
            for each in gone:
                if not (each.was_borrowed if each.is_pinned else self._pools.keeps(each.address)):
                    self._report_freed(each)
        self._check_outputs(replay)

    def _report_freed(self, freed: _GraphInput) -> None:
        used, freed_at = freed.used_at, freed.freed_at
        if freed_at is not None and freed.was_replaced:
            site, message = freed_at, f"This frees {freed.description} that the graph uses."
            # Labels are followed only in captures. But the function that frees it may be the one that read it.
            if (
                not freed_at.path
                and freed_at.file == used.file
                and source_file(used.file).in_one_function(freed_at, used)
            ):
                site = freed_at._replace(path=used.path, module=used.module)
            remedy = (
                "Keep that tensor for as long as the graph, and write new values into it with copy_. If its size must "
                "change, make it at its largest before the capture, or capture again."
            )
        else:
            fate = "freed" if freed_at is not None else "resized, which freed its memory,"
            site, message = used, f"The graph uses {freed.description} here, which was {fate} before a replay."
            remedy = "Keep a reference to that tensor, at its size, for as long as the graph is replayed."
        self._findings.add(
            "freed_input",
            site,
            f"{message} The graph keeps only its address, so a replay uses whatever lies there now.",
            remedy,
            certain=freed.is_proven,
            related=[("made", freed.made_at), ("read", used), ("freed", freed_at), ("replayed", stack.here())],
        )

    def _check_outputs(self, replay: int) -> None:
        """One more holder proves nothing. One more with each replay is a list of results that are all the same."""
        if replay != self._counted_at + 1:
            self._holders.clear()
        self._counted_at = replay
        self._holders.append([output.holders() for output in self._outputs])
        if len(self._holders) == 3:
            rising = [first < second < third for first, second, third in zip(*self._holders, strict=True)]
            if any(rising):
                self._report_kept(list(itertools.compress(self._outputs, rising)))
                self._outputs = [output for output, rises in zip(self._outputs, rising, strict=True) if not rises]
                self._holders.clear()

    def _report_kept(self, kept: list[_GraphOutput]) -> None:
        replayed_at = stack.here()

        def report(site: Site) -> None:
            self._findings.add(
                "overwritten_output",
                site,
                "After each replay, one more reference to the same output of the graph is kept. The next replay "
                "overwrites that memory, so all the kept results end up equal.",
                "Keep a clone() of the output.",
                certain=False,
                related=[("made", kept[0].site), ("overwritten", replayed_at)],
                replaces=("overwritten_output", kept[0].site[:2]),
            )

        report(replayed_at)
        stack.find_next_rise(lambda: sum(output.holders() for output in kept), report, sys._getframe())


def _is_assigning(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("STORE_", "DELETE_"))


def _lies_in_a_live_tensor(address: int) -> bool:
    """It is slow, but torch cannot tell who owns pinned memory, and a graph's pinned input seldom dies."""
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor and each.is_cpu)
    storages = (tensor.untyped_storage() for tensor in tensors if checking.has_own_memory(tensor))
    return any(0 <= address - storage.data_ptr() < storage.nbytes() for storage in storages)


def _where_assigned(storage: torch.UntypedStorage) -> Site | None:
    """The one line that sets the variable through which the current statement reaches this storage."""
    frame = stack.users_frame(sys._getframe())
    if frame is None:
        return None
    source, variables = source_file(frame.f_code.co_filename), stack.local_variables(frame)
    for name in source.variables_at(frame.f_lineno):
        value = variables.get(name.root)
        if type(value) is torch.Tensor and not value.is_cuda and value.untyped_storage() is storage:
            assignments = source.in_same_function(frame.f_lineno, name._replace(text=name.root, keys=()))
            if len(earlier := [each for each in assignments if each.site.line < frame.f_lineno]) == 1:
                return earlier[0].site
    return None
