"""`graphlabel run -o` inside one process: when its profile begins and ends. Nothing here raises into the program."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from graphlabel._api.profile import exported_trace, output_path, store_trace
from graphlabel._core.state import local, process
from graphlabel._core.warnings import debug_error
from graphlabel._hooks import cuda_graph
from graphlabel._hooks.patches import NestingPatches, Patches
from graphlabel._run import open_ranges, outputs
from graphlabel._run.journal import Journal
from graphlabel._run.settings import WindowOptions
from graphlabel._torch_private import runtime, tools
from trace_tools.util.errors import InputError
from trace_tools.util.text import printable

Function = Callable[..., Any]

#: By default a window has this many replays. A step may replay dozens of graphs, so it then goes on until one of them
#: has come five times, which shows four whole steps. A program that never replays a graph twice gets the most.
_USUAL_REPLAYS, _REPEATS, _MOST_REPLAYS = 20, 5, 1000


class Window:
    """Lets `skip` steps pass and profiles the next `replays`. A step is a replay or, with `eager`, a model's call.

    The profiler cannot be switched everywhere, so each end of the window falls at the first chance after it is due.
    """

    def __init__(self, options: WindowOptions, *, modules: bool, ops: bool) -> None:
        self._options = options
        self._modules = modules
        self._ops = ops
        self._hooks = contextlib.ExitStack()
        self._calls = threading.local()
        #: The program's own profiler is warming up or running.
        self._theirs = False
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._journal = Journal(self._options)
        self._profiler: WindowProfiler | None = None
        self._skipped = self._recorded = 0
        #: By the `id` of each graph in the window. The calls of models all count under that of None.
        self._times_replayed: Counter[int] = Counter()
        self._done = self._busy = False
        #: Their profiler began on a thread from which ours could not be stopped, and took its GPU records.
        self._spoilt = False

    def watch(self) -> None:
        self._hook()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._forked)

    def _hook(self) -> None:
        open_ranges.follow(self, modules=self._modules)
        self._hooks.callback(open_ranges.stop_following, self)
        replacements = {
            tools.PREPARE_PROFILER: _preceded_by(self._their_profiler_starts),
            tools.BEFORE_PROFILER: _preceded_by(self._their_profiler_starts),
            tools.AFTER_PROFILER: _followed_by(self._their_profiler_stopped),
            # Forked workers end this way, which runs no exit handlers.
            "os:_exit": _preceded_by(self._exiting),
        }
        if self._options.eager:
            self._hooks.enter_context(NestingPatches("steps", {runtime.CALL_MODULE: self._counting_calls}).held())
        else:
            replacements[runtime.RUN_BACKWARD] = _followed_by(self._after_replay)
            self._hooks.enter_context(cuda_graph.listening(self._before_step, lambda _: self._after_replay()))
        self._hooks.enter_context(Patches("the window to profile", replacements).held())

    def _forked(self) -> None:
        """The child has a window of its own, unless it has inherited a running profiler: that cannot be stopped."""
        inherited, unhooked = self._profiler, self._done
        self._reset()
        if inherited is not None:
            self._done = True
            self._inherited = inherited  # Not even freed.
            tools.stop_recording_ops()
        elif unhooked:
            self._hook()

    @contextlib.contextmanager
    def _acting(self) -> Iterator[bool]:
        """Wraps the body of each hook: takes the lock, and turns an error into a message.

        It yields False if the hook is to do nothing. That is after the window, and when our own profiler set it off.
        """
        with self._lock:
            if self._done or self._busy:
                yield False
                return
            self._busy = True
            try:
                yield True
            except Exception as error:
                self._finish()
                self._journal.note("failed")
                _say(f"process {os.getpid()} has no trace, because of {type(error).__name__}: {error}")
                debug_error("the window failed", error)
            finally:
                self._busy = False

    @runtime.untraced
    def _before_step(self, graph: object = None) -> None:
        with self._acting() as acting:
            if acting and self._is_over():
                self._close()
            if acting and not self._done:
                if self._profiler is None:
                    self._skip_or_open()
                if self._profiler is not None:
                    self._recorded += 1
                    self._times_replayed[id(graph)] += 1

    @runtime.untraced
    def _after_replay(self) -> None:
        with self._acting() as acting:
            if acting and self._is_over():
                self._close()

    @runtime.untraced
    def _their_profiler_starts(self) -> None:
        """A process can run one profiler at a time, and the program's comes first."""
        with self._acting() as acting:
            if acting:
                self._theirs = True
                self._close()
                if self._profiler is not None:
                    self._spoilt = True
                    self._journal.note("profiling_itself")

    @runtime.untraced
    def _their_profiler_stopped(self) -> None:
        with self._acting() as acting:
            if acting:
                self._theirs = False

    @runtime.untraced
    def _exiting(self) -> None:
        # A watchdog's os._exit() must not wait for a thread that is stuck on the GPU.
        if self._profiler is not None and self._lock.acquire(blocking=False):
            self._lock.release()
            with self._acting() as acting:
                if acting and threading.current_thread() is threading.main_thread():
                    self._close()

    def _is_over(self) -> bool:
        if self._spoilt:
            return True
        if self._is_short():
            return False
        has_steps = max(self._times_replayed.values()) >= _REPEATS or self._recorded >= _MOST_REPLAYS
        return has_steps or self._options.replays is not None

    def _is_short(self) -> bool:
        return self._recorded < (self._options.replays or _USUAL_REPLAYS)

    def _skip_or_open(self) -> None:
        if self._skipped < self._options.skip or not (self._theirs or can_start()):
            self._skipped += 1
            self._journal.note("waiting")
        elif self._theirs:
            self._journal.note("profiling_itself")
        else:
            self._journal.note("open")
            self._profiler = WindowProfiler(self._options, shapes=self._ops)
            # Handlers run last to first, so this one runs while all that the program has set up still stands.
            atexit.register(self._exiting)

    def _close(self) -> None:
        profiler = self._profiler
        if profiler is None or not profiler.can_stop() or (self._spoilt and self._theirs):
            return
        try:
            profiler.stop(spoilt=self._spoilt)
        finally:
            self._finish()
        if not self._spoilt:
            self._write(profiler)

    def _write(self, profiler: WindowProfiler) -> None:
        try:
            path = profiler.write()
        except (InputError, OSError) as error:
            self._journal.note("unwritable")
            _say(f"process {os.getpid()} has no trace: {error}")
        else:
            self._journal.note("short" if self._is_short() else "written", path)
            shown = path.relative_to(self._options.directory) if path.is_relative_to(self._options.directory) else path
            _say(f"wrote {shown} ({self._recorded} {self._options.unit}{'' if self._recorded == 1 else 's'})")

    def _finish(self) -> None:
        """From here on the program runs as it does without `-o`."""
        self._done, self._profiler = True, None
        atexit.unregister(self._exiting)
        self._hooks.close()

    def _counting_calls(self, original: Function) -> Function:
        """A step lasts until the next begins, so that it has its backward pass and its optimizer."""

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._done or getattr(self._calls, "inside", False) or not _is_model(module):
                return original(module, *args, **kwargs)
            self._before_step()
            self._calls.inside = True
            try:
                return original(module, *args, **kwargs)
            finally:
                self._calls.inside = False

        return call


@runtime.untraced
def _is_model(module: Any) -> bool:
    """Whether this call begins a step. That of a loss, which has no parameters, does not; nor does one in backward."""
    return next(module.parameters(), None) is not None and can_switch_profiler()


def _preceded_by(action: Callable[[], None]) -> Callable[[Function], Function]:
    def replace(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            action()
            return original(*args, **kwargs)

        return call

    return replace


def _followed_by(action: Callable[[], None]) -> Callable[[Function], Function]:
    def replace(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            action()
            return result

        return call

    return replace


def _say(message: str) -> None:
    """In one write, as several processes share the terminal."""
    with contextlib.suppress(OSError):
        os.write(2, f"graphlabel: {printable(message)}\n".encode(sys.getfilesystemencoding(), "backslashreplace"))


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
    """One profile that we start in the middle of someone else's program."""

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
