"""The entry point, and the one place where errors become a message and an exit status."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import click

from trace_tools.util.errors import InputError
from trace_tools.util.text import printable

# A command's module imports only click at its top, so that --help stays fast.
from .annotate import annotate
from .check import check
from .diff import diff
from .doctor import doctor
from .events import events
from .memory import memory
from .open import open_
from .report import report
from .run import run
from .stdout import discard_unwritten
from .summarize import summarize


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _errors_as_messages():  # --help and --version print in here
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_messages():
            return super().invoke(ctx)


@contextlib.contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _BadInput(printable(str(error))) from None
    except KeyboardInterrupt:  # click would exit with 1, which means a failed check
        click.echo("\nInterrupted.", err=True)
        sys.exit(128 + signal.SIGINT)
    except MemoryError:
        raise _BadInput("there is not enough memory. Allow more, or record a shorter trace.") from None
    except BrokenPipeError:
        raise  # the reader has seen enough, as `head` does, and click ends quietly
    except OSError as error:
        discard_unwritten()
        raise _BadInput(printable(str(error))) from None


def _unwind_on_termination(ctx: click.Context) -> None:
    """When a scheduler or a closed terminal ends the command, workers and temporary files go as after Ctrl-C."""
    for name in ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
            ctx.call_on_close(functools.partial(signal.signal, number, signal.SIG_DFL))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphlabel", prog_name="graphlabel")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Show the time, memory and faults of PyTorch's CUDA graphs, by module and by line."""
    if ctx.invoked_subcommand not in ("run", "check"):  # which pass signals on to their program
        _unwind_on_termination(ctx)
        # Searching imports and traces for cycles, also at exit, takes a third of a short run and frees nearly nothing.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # Analysis multiplies no matrices, and starting a thread per core for them doubles the import of numpy.
        # Each thread also reserves 40 MB, which on a large machine adds up to more than many a `ulimit -v` allows.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


main.add_command(summarize)
main.add_command(annotate)
main.add_command(open_)
main.add_command(diff)
main.add_command(memory)
main.add_command(report)
main.add_command(events)
main.add_command(run)
main.add_command(check)
main.add_command(doctor)
