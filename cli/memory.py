"""`graphlabel memory`."""

from __future__ import annotations

from typing import Any, get_args

import click

from trace_tools.analyse.choices import MemorySort
from trace_tools.render.formats import OUTPUT_FORMATS

from .options import format_option, show, strict_option
from .stderr import progress_bar


@click.command()
@click.argument("file")
@click.option("--graph", multiple=True, metavar="PATTERN", help="The labels of the graphs with this name: 'batch 8'.")
@click.option("--device", type=click.IntRange(0), metavar="N", help="Only this device.")
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Only N levels of each tree.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Only the first N rows under each label.")
@click.option("--match", multiple=True, metavar="PATTERN", help="Only labels whose name or path matches: '*attn*'.")
@click.option("--all", "all_rows", is_flag=True, help="Every graph and row. By default, only the largest are shown.")
@click.option("--sort", type=click.Choice(get_args(MemorySort)), default="peak", help="The default is peak.")
@click.option("--fold", is_flag=True, help="Merge numbered labels, so that layers.0 to layers.31 become layers.*.")
@click.option("--hide", multiple=True, metavar="PATTERN", help="Leave matching names out of every path.")
@click.option("--modules/--no-modules", default=None, help="For eager code, use the nn.Module events as labels.")
@click.option("--auto/--no-auto", default=None, help="Choose among --fold and --modules. On for what people read.")
@format_option("summarize")
@strict_option
def memory(file: str, format_: str, strict: bool, auto: bool | None, **options: Any) -> None:
    """Show what graphs reserve, and which labels hold it.

    FILE is a saved label map or a trace, of graphs that were captured with memory=True. For eager code it is a trace
    that was recorded with profile_memory=True.
    """
    from trace_tools.api import memory_use

    auto = OUTPUT_FORMATS[format_].for_people if auto is None else auto
    with progress_bar("Reading") as progress:
        result = memory_use.memory(file, auto=auto, progress=progress, **options)
    show(result, format_, strict, [result.simulated], ())
