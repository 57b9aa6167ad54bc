"""`graphlabel check`."""

from __future__ import annotations

import click

from .stderr import show_text

_NO_GRAPH = 3


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "module", is_flag=True, help="PROGRAM is a module, as in `python -m`.")
@click.option("-o", "--output", metavar="FILE.json", help="Also write the faults here. It replaces an earlier report.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def check(program: str, arguments: tuple[str, ...], module: bool, output: str | None) -> None:
    """Run a program, and name the lines that break its CUDA graphs.

    One run finds what spoils a capture, what replays wrongly, and why reduce-overhead skips, splits or records again.
    PROGRAM is as for `graphlabel run`, and its child processes are checked too. The report goes to standard error.

    The exit status is 1 if a fault is certain, 3 if the program ended well and made no graph, and otherwise the
    program's.

    \b
      graphlabel check train.py --epochs 1
      graphlabel check -o faults.json torchrun --nproc-per-node 8 train.py
    """
    import shutil

    import msgspec

    from graphlabel._check import report as reports
    from graphlabel._run import launch, supervise
    from graphlabel._run.settings import Settings
    from trace_tools.util.atomic import atomic_write

    command = launch.command_line(program, arguments, module=module)
    if output is not None:
        reports.refuse_unfit_output(output)
    with launch.journal_folder() as folder:
        status = supervise.supervise(command, launch.environment(Settings(modules=True, ops=False, check=folder)))
        report = reports.collect(folder)
    show_text("\n" + reports.as_text(report, min(shutil.get_terminal_size().columns, 100)))
    if output is not None:
        with atomic_write(output) as file:
            file.write(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    supervise.exit_like(1 if report.has_certain_fault else status or (0 if report.saw_a_graph else _NO_GRAPH))
