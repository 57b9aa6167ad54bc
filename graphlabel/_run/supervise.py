"""Runs the program so that, to whoever started us, our process behaves as the program's would."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from graphlabel._run.launch import cannot_start

_PR_SET_PDEATHSIG = 1

# A signal that was sent to our whole process group, as Ctrl-C is, has reached the program already, and a second copy
# would interrupt its clean-up. Nothing in a signal tells how it was addressed, so this idle member of the group is
# asked whether the same sender reached it too. It inherits our blocked signals.
_WITNESS = """
import signal, sys
for question in sys.stdin:
    number, sender = map(int, question.split())
    info = signal.sigtimedwait([number], 0.05)
    print(int(info is not None and info.si_pid == sender), flush=True)
"""


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """For when there is nothing to do afterwards."""
    if sys.platform == "win32":  # Its exec leaves the caller's shell with nothing to wait for.
        exit_like(supervise(command, environment))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a shell script would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(command[0], list(command), environment)
    except OSError as error:
        raise cannot_start(command, error) from None


def exit_like(status: int) -> NoReturn:
    """Ends this process with an exit status or, if it is negative, by that signal."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would replace the program's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


if sys.platform == "linux":
    _PASSED_ON = {
        *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGABRT),
        *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH),
    }

    def supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
        """Waits for the program, passing signals on. Returns its exit status, or minus the signal that ended it."""
        import ctypes

        prctl = ctypes.CDLL(None).prctl

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # The one signal that we cannot pass on.
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        awaited = {signal.SIGCHLD, *_PASSED_ON}
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, the status would be lost.
        with _blocked(awaited) as mask:
            try:
                program = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
            except OSError as error:
                raise cannot_start(command, error) from None
            # With the program's arguments, a signal that is sent by name reaches the witness when it reaches that.
            line = [sys.executable, "-I", "-S", "-c", _WITNESS, *command]
            with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as witness:
                while program.poll() is None:
                    info = signal.sigwaitinfo(awaited)
                    if info.si_signo != signal.SIGCHLD and not _also_reached(witness, info):
                        program.send_signal(info.si_signo)
            while signal.sigtimedwait(awaited, 0):  # These were meant for the program.
                pass
        return program.returncode

    def _also_reached(witness: subprocess.Popen[bytes], info: signal.struct_siginfo) -> bool:
        assert witness.stdin is not None and witness.stdout is not None
        try:
            witness.stdin.write(b"%d %d\n" % (info.si_signo, info.si_pid))
        except BrokenPipeError:
            return False
        return witness.stdout.readline() == b"1\n"

    @contextlib.contextmanager
    def _blocked(signals: set[signal.Signals]) -> Iterator[set[int]]:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        try:
            yield set(before)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

else:

    def supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
        """Waits for the program, which gets Ctrl-C from the terminal as we do."""
        signal.signal(signal.SIGINT, lambda *_: None)
        try:
            program = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise cannot_start(command, error) from None
        signal.signal(signal.SIGTERM, lambda *_: program.terminate())
        return program.wait()
