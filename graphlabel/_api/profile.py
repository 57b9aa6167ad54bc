"""`profile`: the PyTorch profiler with the defaults that labels need, writing to a file."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from graphlabel._core.state import ENABLED
from graphlabel._core.warnings import warn_once
from graphlabel._hooks.profiler import attach
from trace_tools.util.atomic import atomic_write
from trace_tools.util.errors import InputError

_TAIL_BYTES = 1 << 16


@contextlib.contextmanager
def profile(path: str | os.PathLike[str], **profiler_kwargs: Any) -> Iterator[torch.profiler.profile]:
    """Runs `torch.profiler.profile` on the CPU and the GPU, yields it, and writes its trace to `path`.

    `path` may end in `.gz` or `.zst`, and may hold `{rank}`, `{pid}` and `{cycle}`. Where it does not tell ranks or
    a schedule's cycles apart, `.rank1` or `.cycle1` is put before the ending. An existing file is replaced.
    A path that cannot be written raises `InputError` before the block runs.

    This is a convenience: a `torch.profiler.profile` of your own writes the same labels into its trace.
    """
    template = os.fspath(path)
    theirs = profiler_kwargs.pop("on_trace_ready", None)
    cycles = 0

    def write(profiler: Any) -> None:
        nonlocal cycles
        with exported_trace(profiler) as exported:
            store_trace(exported, output_path(template, cycles))
            cycles += 1
            if theirs is not None:
                # torch exports a trace only once, and their handler may well ask again.
                profiler.export_chrome_trace = lambda target, *_, **__: store_trace(exported, Path(target))
                try:
                    theirs(profiler)
                finally:
                    del profiler.export_chrome_trace

    _prepare_to_write(template)
    if ENABLED:
        attach()
    failure = None
    try:
        with torch.profiler.profile(on_trace_ready=write, **profiler_kwargs) as profiler:
            try:
                yield profiler
            except BaseException as error:
                failure = error
                raise
    except (InputError, OSError) as error:
        if failure is None or error is failure:
            raise
        warn_once("no_trace", f"the trace was not written: {str(error).rstrip('.')}")
    if failure is not None:  # The program's own error matters more than ours.
        raise failure
    if not cycles:
        warn_once("no_trace", f"{template} was not written: the schedule never recorded. Call step() more often")


def _prepare_to_write(template: str) -> None:
    """Makes the folder and tries it, so that a path that cannot work does not cost the whole run."""
    remedy = "Name a file in a folder that you can write to, such as trace.json.gz"
    if os.path.basename(template) in ("", os.curdir, os.pardir):
        raise InputError(template or "''", "it names no file", remedy)
    path = output_path(template)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(mode := path.stat().st_mode):
                raise InputError(path, "it is a folder" if stat.S_ISDIR(mode) else "it is not a plain file", remedy)
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except (OSError, ValueError) as error:
        raise InputError(path, f"cannot be written ({getattr(error, 'strerror', error)})", remedy) from None


@contextlib.contextmanager
def exported_trace(profiler: Any) -> Iterator[str]:
    """The name of a temporary file with the profiler's trace. On a full disk it writes a part, and does not raise."""
    with tempfile.TemporaryDirectory(prefix="graphlabel-") as folder:
        exported = os.path.join(folder, "trace.json")
        profiler.export_chrome_trace(exported)
        if not _is_whole(exported):
            cause = "the profiler could not write all of its trace into this temporary folder"
            raise InputError(os.path.dirname(folder), cause, "Make room there, or name another in TMPDIR")
        yield exported


def _is_whole(exported: str) -> bool:
    """The key `traceName` comes after the events, and its value is the file's name."""
    if not os.path.exists(exported):
        return False
    with open(exported, "rb") as file:
        file.seek(max(0, os.path.getsize(exported) - _TAIL_BYTES))
        tail = file.read()
    return b'"traceName"' in tail and tail.rstrip().endswith(b"}")


def store_trace(exported: str, path: Path) -> None:
    """Copies it, compressed as the name's ending says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(exported, "rb") as source, atomic_write(path) as file:
        if path.suffix == ".gz":
            from isal import igzip

            with igzip.IGzipFile(filename="", mode="wb", fileobj=file) as packed:  # type: ignore[no-untyped-call]
                shutil.copyfileobj(source, packed)
        elif path.suffix == ".zst":
            import zstandard

            zstandard.ZstdCompressor().copy_stream(source, file)
        else:
            shutil.copyfileobj(source, file)


def output_path(template: str, cycle: int = 0) -> Path:
    """Fills in `{rank}`, `{pid}` and `{cycle}`. On rank 1, a plain `trace.json.gz` becomes `trace.rank1.json.gz`."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, ranks = str(torch.distributed.get_rank()), str(torch.distributed.get_world_size())
    else:
        rank, ranks = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
    extra = ""
    if (ranks != "1" or rank != "0") and "{rank}" not in template and "{pid}" not in template:
        extra += f".rank{rank}"
    if cycle and "{cycle}" not in template:
        extra += f".cycle{cycle}"
    path = Path(template.replace("{rank}", rank).replace("{pid}", str(os.getpid())).replace("{cycle}", str(cycle)))
    ending = next((end for end in (".json.gz", ".json.zst", ".json", ".gz", ".zst") if path.name.endswith(end)), "")
    return path.with_name(path.name.removesuffix(ending) + extra + ending)
