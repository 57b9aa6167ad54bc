"""What the check patches in torch and Triton. Each patch hands its call to the `Checker` that is running."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from graphlabel._api.install import install, uninstall
from graphlabel._capture.registry import registry
from graphlabel._check import stack, waits
from graphlabel._check.capture import CaptureWatch
from graphlabel._check.checker import Checker
from graphlabel._check.report import Findings
from graphlabel._hooks.cuda_graph import on_every_graph_class
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import checking, graph_trees, runtime

Function = Callable[..., Any]
#: Makes the call that the program made.
Call = Callable[[], Any]

#: The last one hears of everything. There are several where a test under `graphlabel check` calls `check()`.
_checkers: list[Checker] = []


def checking_graphs(findings: Findings) -> contextlib.ExitStack:
    """Checks every graph of this process, until the result is closed."""
    with contextlib.ExitStack() as cleanup:
        if registry.default is None:  # For label paths.
            install()
            cleanup.callback(uninstall)
        checker = Checker(findings, _IN_CAPTURES, _guard_files)
        _checkers.append(checker)
        cleanup.callback(_checkers.remove, checker)
        cleanup.enter_context(_ALWAYS.held())
        cleanup.callback(checker.close)
        return cleanup.pop_all()


def _hook(handler: Function) -> Callable[[Function], Function]:
    """Makes a patch of `handler(checker, call, *arguments)`."""

    def replace(original: Function) -> Function:
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not _checkers:
                return original(*args, **kwargs)
            return untraced(_checkers[-1], functools.partial(original, *args, **kwargs), *args, **kwargs)

        return patched

    untraced = runtime.untraced(handler)
    return replace


def _hook_in_capture(handler: Function) -> Callable[[Function], Function]:
    """Makes a patch of `handler(watch, call, *arguments)`, for calls on any thread while some capture runs."""

    def with_watch(checker: Checker, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        watch = checker.capture_for_this_thread()
        return call() if watch is None else handler(watch, call, *args, **kwargs)

    return _hook(with_watch)


@_hook
def _capture_begin(checker: Checker, call: Call, graph: Any, *args: Any, **kwargs: Any) -> None:
    call()
    mode = kwargs.get("capture_error_mode", args[1] if len(args) > 1 else getattr(graph, "capture_error_mode", None))
    checker.begin(graph, "global" if mode in (None, "default") else mode, sys.exc_info()[1])


@_hook
def _capture_end(checker: Checker, call: Call, graph: Any) -> None:
    checker.end(graph, call)


@_hook
def _replay(checker: Checker, call: Call, graph: Any) -> None:
    if checker.may_replay(graph):
        call()


@_hook
def _schedule(checker: Checker, call: Call, scheduler: Any, *_: Any, **__: Any) -> Any:
    checker.history.scheduled_at[id(getattr(scheduler, "optimizer", None))] = stack.here()
    return call()


@_hook
def _save(checker: Checker, call: Call, /, *_: Any, **__: Any) -> Any:
    checker.before_writing()
    return call()


@functools.cache
def _guard_files() -> None:
    """An audit hook slows Python down and cannot be taken out again, so only a faulty program gets it."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[0] == os.devnull:  # An int is open already.
            return
        if arguments[2] & (os.O_WRONLY | os.O_RDWR) and _checkers and _is_for_the_user(sys._getframe(1)):
            _checkers[-1].before_writing()

    runtime.never_compile(audit.__code__)
    sys.addaudithook(audit)


@runtime.untraced
def _is_for_the_user(opener: FrameType) -> bool:
    """Python, the compilers and graphlabel may still write their own files."""
    modules = [stack.module_of(frame) for frame in stack.outwards(opener)]
    asker = next((module for module in modules if module.partition(".")[0] not in sys.stdlib_module_names), "")
    is_a_tools = any("importlib" in module or module in checking.COMPILING_MODULES for module in modules)
    return not is_a_tools and not asker.startswith("graphlabel.")


def _handle(stream: Any) -> int:
    return int(torch.cuda.current_stream().cuda_stream if stream is None else checking.stream_handle(stream))


@_hook_in_capture
def _record_event(watch: CaptureWatch, call: Call, event: Any, stream: Any = None) -> None:
    watch.streams.record(call, event, _handle(stream))


@_hook_in_capture
def _wait_for_event(watch: CaptureWatch, call: Call, event: Any, stream: Any = None) -> None:
    watch.streams.wait(call, event, _handle(stream))


def _asks_events(what: str, stand_in: object) -> Callable[[Function], Function]:
    def ask(watch: CaptureWatch, call: Call, *args: Any, **kwargs: Any) -> Any:
        events = (*args, *kwargs.values())
        is_captured = any(map(watch.streams.is_captured, events))
        never_reaches_cuda = not all(event.cuda_event for event in events)  # It was never recorded.
        if not is_captured and (never_reaches_cuda or len(events) > 1) and not watch.state.has_failed():
            return call()
        return watch.streams.ask(call, what, stand_in, is_captured=is_captured)

    return _hook_in_capture(ask)


def _asks_stream(what: str, stand_in: object) -> Callable[[Function], Function]:
    def ask(watch: CaptureWatch, call: Call, stream: Any) -> Any:
        return watch.streams.ask(call, what, stand_in, is_captured=watch.state.holds(_handle(stream)))

    return _hook_in_capture(ask)


@_hook_in_capture
def _synchronize_device(watch: CaptureWatch, call: Call, device: int | None = None) -> None:
    if (torch.cuda.current_device() if device is None or device < 0 else device) == watch.state.device:
        watch.streams.refuse("torch.cuda.synchronize()")
    else:
        call()


def _is_captured(watch: CaptureWatch, tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_cuda or not tensor.numel():
        return False
    state = watch.state
    return state.is_own_thread() if state.has_failed() else state.holds(checking.current_stream(tensor.device.index))


def _reads_number(stand_in: float) -> Callable[[Function], Function]:
    """`torch.tensor([loss, accuracy])` reads each number where no dispatch mode sees it."""

    def read(watch: CaptureWatch, call: Call, tensor: torch.Tensor) -> Any:
        if not (checking.are_modes_off() and _is_captured(watch, tensor)):
            return call()
        watch.state.spoil(*waits.LISTS_TENSORS)
        return stand_in

    return _hook_in_capture(read)


@_hook_in_capture
def _print_tensor(watch: CaptureWatch, call: Call, tensor: torch.Tensor, **_: Any) -> Any:
    """torch switches every dispatch mode off to print."""
    if not _is_captured(watch, tensor):
        return call()
    watch.state.spoil(*waits.PRINTS)
    return f"tensor(<not computed during a capture>, size={tuple(tensor.shape)})"


@_hook_in_capture
def _launch_kernel(watch: CaptureWatch, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    return call() if kwargs.get("warmup") else watch.launch_kernel(call, (*args, *kwargs.values()))


@_hook_in_capture
def _refuse_optimizer(watch: CaptureWatch, call: Call, optimizer: Any) -> None:
    try:
        call()
    except RuntimeError as error:
        if "capturable" not in str(error):
            raise
        message = (
            f"This {type(optimizer).__name__} counts its steps on the CPU, so a graph would keep the count of the "
            "capture. torch refuses to capture it."
        )
        watch.state.spoil("frozen_value", message, "Make the optimizer with capturable=True.")


@_hook_in_capture
def _run_custom_backward(watch: CaptureWatch, call: Call, *_: Any) -> Any:
    """Autograd's thread takes the dispatch mode over from the capturing thread, but not this setting."""
    before = checking.show_copies_of_lists(True)
    try:
        return call()
    finally:
        checking.show_copies_of_lists(before)


def _cuda_error(_: Function) -> Function:
    """torch makes this exception on the thread whose call has failed, so its stack has the line."""

    def __init__(self: BaseException, *args: Any) -> None:
        RuntimeError.__init__(self, *args)
        watch = _checkers[-1].capture_for_this_thread() if _checkers else None
        if watch is not None:
            stack.never_fails(watch.streams.explain_error)(self)

    return __init__


def _tells_compiled(event: str) -> Callable[[Function], Function]:
    """Hands a call of the compiler's to the method of `CompiledWatch` with this name."""

    def replace(original: Function) -> Function:
        def patched(*args: Any, **kwargs: Any) -> Any:
            call = functools.partial(original, *args, **kwargs)
            return getattr(_checkers[-1].compiled, event)(call, *args, **kwargs) if _checkers else call()

        return patched

    return replace


_SCHEDULERS = ("LRScheduler", "ReduceLROnPlateau", "CosineAnnealingWarmRestarts")
_ALWAYS = Patches(
    "graphs for the check",
    {
        **on_every_graph_class(capture_begin=_capture_begin, capture_end=_capture_end, replay=_replay),
        **{f"torch.optim.lr_scheduler:{name}.step": _schedule for name in _SCHEDULERS},
        **{target: _tells_compiled(event) for target, event in graph_trees.EVENTS.items()},
        checking.SAVE_FILE: _save,
        "safetensors.torch:save_file": _save,
    },
)
_IN_CAPTURES = Patches(
    "a capture for the check",
    {
        "torch.cuda.streams:Event.record": _record_event,
        "torch.cuda.streams:Event.wait": _wait_for_event,
        "torch.cuda.streams:Event.synchronize": _asks_events("Event.synchronize()", None),
        "torch.cuda.streams:Event.query": _asks_events("Event.query()", True),
        "torch.cuda.streams:Event.elapsed_time": _asks_events("Event.elapsed_time()", 1.0),
        "torch.cuda.streams:Stream.synchronize": _asks_stream("Stream.synchronize()", None),
        "torch.cuda.streams:Stream.query": _asks_stream("Stream.query()", True),
        **dict.fromkeys(checking.SYNCHRONIZE_DEVICE, _synchronize_device),
        "torch:Tensor.__float__": _reads_number(1.0),
        "torch:Tensor.__index__": _reads_number(1),
        **dict.fromkeys(checking.RUN_CUSTOM_BACKWARD, _run_custom_backward),
        checking.PRINT_TENSOR: _print_tensor,
        checking.LAUNCH_TRITON: _launch_kernel,
        checking.LAUNCH_INDUCTOR: _launch_kernel,
        checking.REFUSE_OPTIMIZER: _refuse_optimizer,
        **({"torch:AcceleratorError.__init__": _cuda_error} if hasattr(torch, "AcceleratorError") else {}),
    },
)
