"""Worker processes that end with their parent, and that any program may start.

`multiprocessing` cannot serve a library. It forks beside other threads, whose locks then stay locked in the child;
or it runs the caller's script again, which may be a training job. And a worker of its pools may have no children.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, Generic, NoReturn, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_FRESH_INTERPRETER = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve_stdin; _serve_stdin()"
#: Time enough to remove a temporary file of many gigabytes.
_SECONDS_TO_UNWIND = 5


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def can_fork() -> bool:
    """Whether no other thread may hold a lock. Torch has threads that Python does not see. False in a `Worker`."""
    return sys.platform == "linux" and threading.active_count() == 1 and "torch" not in sys.modules


class WorkerDied(Exception):
    """The process ended before it had answered, for example for want of memory."""


class Worker(Generic[Item, Result]):
    """A process that applies `work` to each item that it is sent.

    It is a fork where that is safe, which saves the imports. Otherwise it is a new interpreter, and `work` is pickled.
    """

    _requests: IO[bytes]
    _answers: IO[bytes]
    _terminate: Callable[[], object]
    _wait: Callable[[], object]

    def __init__(self, work: Callable[[Item], Result]) -> None:
        #: What a new interpreter must be told first. It waits for the first item, so that several start at once.
        self._unsent = b""
        if can_fork():
            self._fork(work)
        else:
            self._start_interpreter(work)

    def send(self, item: Item) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has died or been closed, which `receive` reports
            self._requests.write(self._unsent + pickle.dumps(item))
            self._requests.flush()
        self._unsent = b""

    def receive(self) -> Result:
        """The result for the oldest item that has had none. Raises what `work` raised."""
        try:
            result: Result
            result, error, where = pickle.load(self._answers)
        except (EOFError, ValueError, pickle.UnpicklingError):
            raise WorkerDied from None
        if error:
            raise error from RuntimeError(f"in a worker process:\n{where}")
        return result

    def close(self) -> None:
        for step in (self._requests.close, self._terminate, self._wait, self._answers.close):
            with contextlib.suppress(OSError):  # it may have died already
                step()

    def _fork(self, work: Callable[[Item], Result]) -> None:
        (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
        # Until the child is inside `_serve`, a signal would unwind its copy of our program, and delete our files.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # about numpy's idle threads, which survive a fork
                pid = os.fork()
            if pid == 0:
                os.close(requests)
                os.close(answers)
                _serve(work, os.fdopen(their_requests, "rb"), os.fdopen(their_answers, "wb"))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.close(their_requests)
        os.close(their_answers)
        self._requests, self._answers = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")
        self._terminate, self._wait = lambda: os.kill(pid, signal.SIGTERM), lambda: os.waitpid(pid, 0)

    def _start_interpreter(self, work: Callable[[Item], Result]) -> None:
        import subprocess

        self._unsent = pickle.dumps(work)
        command = [sys.executable, "-c", _FRESH_INTERPRETER, *map(str, sys.path)]
        # Inherited files stay open, as a trace may be named /dev/fd/63.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False)
        assert process.stdin and process.stdout
        self._requests, self._answers = process.stdin, process.stdout
        self._terminate, self._wait = process.terminate, process.wait


@contextlib.contextmanager
def in_background(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Iterator[Result | None]]:
    """Forks a process per item, and yields their results in order: None for one that failed in any way.

    Ask `can_fork` first. After a None, do that item's work yourself: it will meet the same fault, and report it.
    """
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(len(items)):
            worker: Worker[int, Result] = Worker(lambda index: work(items[index]))
            stack.callback(worker.close)
            worker.send(index)
            workers.append(worker)
        yield map(_result_or_none, workers)


def _result_or_none(worker: Worker[int, Result]) -> Result | None:
    try:
        return worker.receive()
    except Exception:
        return None


def _serve_stdin() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a stray print must not get among the answers
    with contextlib.suppress(EOFError, KeyboardInterrupt):  # it was not needed after all
        _serve(pickle.load(sys.stdin.buffer), sys.stdin.buffer, answers)


def _serve(work: Callable[[Any], object], requests: IO[bytes], answers: IO[bytes]) -> NoReturn:
    """A worker's life. It never returns, as a fork would then go on with its parent's program."""
    items: queue.SimpleQueue[object] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                items.put(pickle.load(requests))
        except Exception:  # the pipe closes however the parent ends, even by SIGKILL
            while True:  # a signal that comes just before the main thread begins to wait does not wake it
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.05)

    try:
        signal.signal(signal.SIGTERM, _unwind)
        threading.Thread(target=listen, daemon=True).start()
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while True:
            pickle.dump(_attempt(work, items.get()), answers, protocol=5)  # streams arrays without copying them
            answers.flush()
    finally:
        os._exit(0)


def _unwind(number: int, frame: object) -> None:
    """Ends the work by an exception, so that its temporary files are removed."""
    signal.signal(number, signal.SIG_IGN)
    # If a destructor happens to be running, Python prints the exception and drops it. The alarm then ends the process.
    sys.unraisablehook = lambda dropped: None
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_SECONDS_TO_UNWIND)
    raise SystemExit


def _attempt(work: Callable[[Any], object], item: object) -> tuple[object, Exception | None, str]:
    try:
        return work(item), None, ""
    except Exception as error:
        import traceback

        return None, error, traceback.format_exc()
