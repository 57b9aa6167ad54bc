"""Sees every op and Triton kernel of one capture, and keeps the program going past those that cannot be captured."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch

from graphlabel._check import stack, waits
from graphlabel._check.capture_state import CaptureState, Stopped
from graphlabel._check.cpu_ops import CpuWatch
from graphlabel._check.numbers import NumberWatch
from graphlabel._check.report import Site
from graphlabel._check.streams import StreamWatch
from graphlabel._check.tensors import TensorWatch
from graphlabel._torch_private import checking
from graphlabel._torch_private.checking import OpTraits

#: A line that asks for a made-up number more often than this is in a loop that will not end.
_MOST_VISITS = 10_000
_BRANCHES_ARE_GUESSED = (
    "Conditions were given made-up answers, so a later fault may lie in a branch that your data avoids."
)
_COPIES = ("copy_", "_to_copy", "_foreach_copy_")

#: `native` is a Triton kernel or a custom op. An op is `unproven` if it need not have touched its arguments: it has
#: added nothing to the graph, or it is a custom op whose inner ops we have seen.
_LaunchKind = Literal["aten", "copy", "native", "unproven"]


class CaptureWatch:
    def __init__(self, state: CaptureState, tensors: TensorWatch, numbers: NumberWatch) -> None:
        self.state, self.tensors, self.numbers = state, tensors, numbers
        self.streams = StreamWatch(state)
        self.mode = checking.Interceptor(self._run)
        self._cpu = CpuWatch(state.findings)
        self._stand_ins = waits.StandIns()
        #: How many kernels we have seen, which tells whether a custom op is made of ops or is native code.
        self._launches = 0

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        traits = checking.traits(op)
        tensors, numbers = _tensors_and_numbers((*args, *kwargs.values()))
        if traits is None or torch.compiler.is_compiling():
            return op(*args, **kwargs)
        target = kwargs.get("device")
        device = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
        if device is None and isinstance(target, torch.device) and target.type == "cuda":
            device = target
        if not all(map(_is_plain, tensors)):
            return op(*args, **kwargs)
        if traits.is_composite:
            return self.mode.run_watched(op, args, kwargs, on_gpu=device is not None)
        if device is None:
            result = op(*args, **kwargs)
            self._note_cpu_op(traits, tensors, result)
            return result
        if not traits.launches:
            return self._run_view(op, traits, args, kwargs, numbers)
        index = torch.cuda.current_device() if device.index is None else device.index
        stream = checking.current_stream(index)
        launches, latest_nodes = self._launches, self.state.latest_nodes(stream)
        result, has_run = self._run_on_gpu(op, traits, args, kwargs, index, is_captured=latest_nodes is not None)
        if has_run:
            kind: _LaunchKind = "copy" if traits.name in _COPIES else "aten" if traits.is_aten else "native"
            added_nothing = latest_nodes is not None and self.state.latest_nodes(stream) == latest_nodes
            if self._launches != launches or (added_nothing and "c10d" not in traits.name):
                kind = "unproven"
            written = [args[at] if at < len(args) else kwargs.get(name) for at, name in traits.written]
            self._note_launch(kind, tensors if traits.reads_arguments else [], written, result, numbers, index)
        elif isinstance(result, torch.Tensor):
            self._note_made_up(result)
        return result

    def _run_view(self, op: Any, traits: OpTraits, args: Any, kwargs: Any, numbers: list[Any]) -> Any:
        try:
            with self.state.allocating() if "empty" in traits.name else contextlib.nullcontext():
                result = op(*args, **kwargs)
        except RuntimeError:
            if self.state.is_spoiled and traits.name == "split_with_sizes":
                return waits.even_split(*args, **kwargs)
            raise
        self._note_view(traits, result, numbers)
        return result

    def _run_on_gpu(
        self, op: Any, traits: OpTraits, args: Any, kwargs: Any, device: int, *, is_captured: bool
    ) -> tuple[Any, bool]:
        """The op's result, and whether that is real."""
        state = self.state
        has_failed = state.has_failed()
        is_captured |= has_failed
        obstacle = waits.foreseen(traits.name, args, kwargs) if is_captured else None
        if is_captured and traits.is_aten and (node := checking.running_autograd_node()) in checking.WAITING_NODES:
            remedy = "Use a form whose backward pass does not, such as exp(sum(log(x))) for positive x."
            state.spoil("sync", f"The backward pass {node} waits for the GPU, to look for zeros in its input.", remedy)
        if obstacle is None and not has_failed:
            try:
                return self._attempt(op, traits, args, kwargs, is_captured=is_captured), True
            except RuntimeError as error:
                obstacle = waits.refused(traits.name, error)
                if obstacle is None and not self.streams.explain_error(error, f"The op {traits.name}"):
                    raise
        if obstacle is not None:
            state.spoil(*obstacle)
            if obstacle is waits.READS_CONDITION:
                state.findings.note(_BRANCHES_ARE_GUESSED)
        return self._made_up(op, traits, args, kwargs, device), False

    def _attempt(self, op: Any, traits: OpTraits, args: Any, kwargs: Any, *, is_captured: bool) -> Any:
        if not traits.is_aten:
            is_collective = "c10d" in traits.name
            nodes = self.streams.count_nodes() if is_collective else 0
            result = self.mode.run_watched(op, args, kwargs, on_gpu=True)
            if is_collective:
                self.streams.note_collective(nodes, self.state.here())
            return result
        # Having torch refuse a wait keeps the capture alive. But that would hit other threads too, and a capture's
        # first random op makes a wait that is legal.
        is_safe = is_captured and not traits.is_random and (self.state.is_spoiled or _is_only_thread())
        with checking.refusing_waits() if is_safe else contextlib.nullcontext():
            return op(*args, **kwargs)

    def _made_up(self, op: Any, traits: OpTraits, args: Any, kwargs: Any, device: int) -> Any:
        try:
            if self._stand_ins.most_visits < _MOST_VISITS:
                with self.state.allocating():
                    return self._stand_ins.result(op, traits.name, args, kwargs, device)
        except Exception:  # The op cannot tell the shapes of its results without running.
            pass
        site = self.state.here()
        self.state.findings.note(f"The check could not go on past {site.file}:{site.line}, so it stopped the program.")
        raise Stopped

    def launch_kernel(self, call: Callable[[], Any], arguments: Iterable[Any]) -> Any:
        """For a Triton kernel, which no dispatch mode sees. We cannot tell what it reads from what it writes."""
        if not self.state.is_own_thread():
            return call()
        if self.state.has_failed():
            return None
        try:
            result = call()
        except RuntimeError as error:
            if not self.streams.explain_error(error, "This Triton kernel"):
                raise
            return None
        tensors, numbers = _tensors_and_numbers(arguments)
        tensors = [tensor for tensor in tensors if _is_plain(tensor)]
        self._note_launch("native", tensors, tensors, None, numbers, torch.cuda.current_device())
        return result

    @stack.never_fails
    def _note_cpu_op(self, traits: OpTraits, inputs: list[torch.Tensor], result: Any) -> None:
        results = [tensor for tensor in _tensors_and_numbers([result])[0] if _is_plain(tensor)]
        if not all(tensor.is_cpu for tensor in (*inputs, *results)):
            return
        site = self.state.here()
        if traits.name == "_local_scalar_dense":
            self._note_host_input(inputs[0], site, "unproven")
        elif results or traits.written:
            self._cpu.note_op(traits, inputs, results, site)
            for tensor in results:  # torch keeps pinned memory that is allocated in a capture for that graph.
                if not any(tensor.untyped_storage() is each.untyped_storage() for each in inputs):
                    self.tensors.note_made(tensor)
            if traits.name == "lift_fresh":
                self.tensors.note_made(results[0])

    @stack.never_fails
    def _note_made_up(self, result: torch.Tensor) -> None:
        self.tensors.note_made(result)
        if result.is_cpu:
            self._cpu.note_made_up(result)

    @stack.never_fails
    def _note_view(self, traits: OpTraits, result: Any, numbers: list[Any]) -> None:
        if "empty" in traits.name and _is_plain(result):
            self.tensors.note_made(result)
        if numbers:
            self.numbers.note_numbers(numbers, self.state.here())

    @stack.never_fails
    def _note_launch(
        self,
        kind: _LaunchKind,
        read: list[torch.Tensor],
        written: list[Any],
        result: Any,
        numbers: list[Any],
        device: int,
    ) -> None:
        state, site = self.state, self.state.here()
        stream = checking.current_stream(device)
        results = [tensor for tensor in _tensors_and_numbers([result])[0] if _is_plain(tensor)]
        if not state.holds(stream):
            if results or written:
                reads_result = any(tensor.is_cuda and self.tensors.is_computed_here(tensor) for tensor in read)
                self.streams.note_uncaptured_work(
                    site, device, reads_captured_result=reads_result and kind != "unproven"
                )
            return
        self._launches += 1
        state.latest = site
        self.streams.note_work(stream, site)
        for tensor in read:
            if tensor.is_cuda:
                self.tensors.note_used(tensor, site, is_proven=kind != "unproven")
            elif tensor.is_cpu:
                self._note_host_input(tensor, site, kind)
        for tensor in results:
            self.tensors.note_made(tensor)
        for tensor in (*results, *_tensors_and_numbers(written)[0]):
            self.tensors.note_written(tensor, site)
        if numbers:
            self.numbers.note_numbers(numbers, site)

    def _note_host_input(self, tensor: torch.Tensor, site: Site, kind: _LaunchKind) -> None:
        """A replay reads pinned memory afresh. But an op takes a CPU tensor with no dimensions as a plain number."""
        is_number = tensor.dim() == 0 and kind != "copy"
        if not self._cpu.is_from_before(tensor):
            self._cpu.note_used(tensor, site, is_in_kernel=kind != "unproven")
        if not is_number and kind != "unproven" and tensor.is_pinned():
            self.tensors.note_used(tensor, site, is_proven=kind != "native")
        elif kind == "copy":  # An older torch lets it through, and it works for as long as the memory stays.
            self.state.findings.add("pageable_copy", site, *waits.PAGEABLE_COPY[1:], certain=False)
        elif tensor.numel() == 1 and self._cpu.is_from_before(tensor):
            self.numbers.note_cpu_tensor(tensor, site, is_in_kernel=kind == "aten")

    @stack.never_fails
    def note_optimizer_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self.state.is_own_thread():
            self.numbers.note_optimizer(optimizer, self.state.here())

    def finish(self) -> None:
        """Call it just before the capture ends."""
        for watch in (self.streams, self._cpu, self.numbers, self.tensors):
            stack.never_fails(watch.finish)()


def _is_plain(tensor: torch.Tensor) -> bool:
    """It has one storage with real memory. A subclass without a dispatch of its own, such as `Parameter`, is plain."""
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
    return is_dense and checking.has_own_memory(tensor)


def _is_only_thread() -> bool:
    return threading.active_count() == 1


def _tensors_and_numbers(arguments: Iterable[Any]) -> tuple[list[torch.Tensor], list[Any]]:
    tensors, numbers = [], []
    for argument in arguments:
        for value in argument if isinstance(argument, list | tuple) else (argument,):
            if isinstance(value, torch.Tensor):
                tensors.append(value)
            elif isinstance(value, int | float):
                numbers.append(value)
    return tensors, numbers
