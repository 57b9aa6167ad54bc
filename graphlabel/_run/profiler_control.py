"""One profile that we start in the middle of someone else's program."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from pathlib import Path

import torch

from graphlabel._api.profile import exported_trace, store_trace
from graphlabel._capture.file_names import output_path
from graphlabel._core.state import local, process
from graphlabel._run import open_ranges, outputs
from graphlabel._run.settings import WindowOptions
from graphlabel._torch_private import runtime, tools


def can_switch_profiler() -> bool:
    """A profiler belongs to its thread, whose state autograd restores after each node. Stopping one synchronizes."""
    return runtime.backward_call_id() < 0 and not process.recorders and not local.thread.in_seen_capture


def can_start() -> bool:
    """Any thread but the main one may end before the window does, which crashes a profiler that belongs to it."""
    return can_switch_profiler() and (_on_main_thread() or tools.profiler_config_for_all_threads() is not None)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@functools.cache
def _let_forked_children_exit() -> None:
    """Once Kineto has run, a forked child hangs in C's exit handlers, waiting for a thread that only its parent has.

    So such a child leaves, with its status, after Python has shut down and before those handlers run.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        os.register_at_fork(after_in_child=functools.partial(libc.on_exit, libc._exit, None))


class WindowProfiler:
    def __init__(self, options: WindowOptions, *, shapes: bool) -> None:
        self._options = options
        # Now, while the process group still knows the rank.
        self._wanted = Path(options.directory, output_path(options.output))
        self._any_thread = not _on_main_thread()
        config = tools.profiler_config_for_all_threads() if self._any_thread else None
        memory = options.memory and options.eager
        self._profiler = torch.profiler.profile(record_shapes=shapes, profile_memory=memory, experimental_config=config)
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()  # Or the trace would begin with the tail of a skipped replay.
        _let_forked_children_exit()
        self._profiler.start()

    def can_stop(self) -> bool:
        return (self._any_thread or _on_main_thread()) and can_switch_profiler()

    def stop(self, *, spoilt: bool) -> None:
        if spoilt:
            tools.prepare_again(self._profiler)
        open_ranges.end_events()
        self._profiler.stop()

    def write(self) -> Path:
        with exported_trace(self._profiler) as exported:
            path = outputs.claim(self._options, self._wanted)
            store_trace(exported, path)
        return path
