"""`graphlabel run`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from .stderr import show_note, show_warnings

if TYPE_CHECKING:
    from graphlabel._run.settings import WindowOptions


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "module", is_flag=True, help="PROGRAM is a module, as in `python -m`.")
@click.option(
    "-o",
    "--output",
    metavar="TRACE",
    help="Profile a window of replays, write it here (.json, .json.gz or .json.zst) and print its summary. "
    "Each process gets a file of its own; the name may hold {rank} and {pid}.",
)
@click.option(
    "--skip", type=click.IntRange(min=0), default=0, metavar="N", help="Let N replays pass first. The default is 0."
)
@click.option(
    "--replays",
    type=click.IntRange(min=1),
    metavar="N",
    help="Profile N replays. The default is 20, or more if each step replays many graphs.",
)
@click.option("--eager", is_flag=True, help="For a program with no graphs: count calls of its model, not replays.")
@click.option("--force", is_flag=True, help="Replace existing traces.")
@click.option("--modules/--no-modules", default=True, help="Label by nn.Module path. This is the default.")
@click.option("--ops", is_flag=True, help="Also note each kernel's op and shapes, and in graphs its source line.")
@click.option("--memory", is_flag=True, help="Also note which label holds what memory, for `graphlabel memory`.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def run(
    context: click.Context,
    program: str,
    arguments: tuple[str, ...],
    module: bool,
    output: str | None,
    skip: int,
    replays: int | None,
    eager: bool,
    force: bool,
    modules: bool,
    ops: bool,
    memory: bool,
) -> None:
    """Run a program with every CUDA graph labelled.

    PROGRAM is a Python script, a module, or a command such as torchrun. Its child processes are labelled too. Our
    options come before it, and all that follows is passed on. The exit status is the program's.

    \b
      graphlabel run -o trace.json.gz train.py --epochs 1
      graphlabel run -o trace.json.gz torchrun --nproc-per-node 8 train.py
    """
    from collections import Counter

    from graphlabel._run import launch, outputs, supervise
    from graphlabel._run.settings import Settings, WindowOptions
    from trace_tools.model.warnings import notices

    command = launch.command_line(program, arguments, module=module)
    given = [name for name in context.params if context.get_parameter_source(name) is not ParameterSource.DEFAULT]
    for name in given if output is None else ():
        if name in ("skip", "replays", "eager", "force"):
            raise click.UsageError(f"--{name} is about the trace, so it needs -o TRACE.")
    if os.environ.get("GRAPHLABEL") == "0" and (ops or memory or (modules and "modules" in given)):
        show_warnings(notices(Counter(turned_off=1)))
    if output is None:
        if memory and not os.environ.get("GRAPHLABEL_SAVE"):
            show_note("Without -o TRACE or GRAPHLABEL_SAVE=FILE, memory is only in what the program itself saves.")
        supervise.become(command, launch.environment(Settings(modules, ops, memory=memory)))

    outputs.check(output, force=force)
    with launch.journal_folder() as journal:
        window = WindowOptions(output, os.getcwd(), journal, skip, replays, eager, force, memory)
        status = supervise.supervise(command, launch.environment(Settings(modules, ops, window, memory=memory)))
        _report(context, window)
    supervise.exit_like(status)


def _report(context: click.Context, window: WindowOptions) -> None:
    """Whatever goes wrong here, the exit status stays the program's."""
    import contextlib

    from graphlabel._run.journal import outcome
    from trace_tools.model.warnings import notices
    from trace_tools.util.errors import InputError
    from trace_tools.util.text import printable

    from .memory import memory as show_memory
    from .summarize import summarize

    traces, warnings = outcome(window)
    with contextlib.suppress(OSError):  # The terminal has hung up, or the pipe's reader has left.
        try:
            if traces:
                with summarize.make_context("summarize", ["--", *traces], parent=context) as inner:
                    summarize.invoke(inner)
            if traces and window.memory:
                click.echo()
                with show_memory.make_context("memory", ["--", traces[0]], parent=context) as inner:
                    show_memory.invoke(inner)
        except InputError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
        show_warnings(notices(warnings))
