"""Nsight Systems: its SQLite exports, and its own report files, which the user's `nsys` exports first.

The code that reads them is imported on use, so that other traces do not wait for `sqlite3`.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator

from trace_tools.model.trace import Trace
from trace_tools.read.contract import ReadOptions, TraceFormat
from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile

_SQLITE = b"SQLite format 3\0"
_REPORT = re.compile(rb"NVIDIA Tegra Profiler Report")


def accepts(head: bytes) -> bool:
    return head.startswith(_SQLITE) or _REPORT.match(head) is not None


def read(file: TraceFile, options: ReadOptions) -> list[Trace]:
    from trace_tools.read.nsight.export import read_export

    return read_export(file, options)


@contextlib.contextmanager
def as_database(file: TraceFile) -> Iterator[TraceFile]:
    """The recording as a plain SQLite file: itself, or a temporary one."""
    is_report = not file.head().startswith(_SQLITE)
    if not is_report and not file.is_compressed():
        yield file
        return
    with tempfile.TemporaryDirectory(prefix="graphlabel-") as folder:
        path = _unpack(file, os.path.join(folder, "unpacked")) if file.is_compressed() else file.path
        if is_report:
            path = _export(file.name, path, os.path.join(folder, "export.sqlite"))
        yield TraceFile(file.name, path, file.progress)


def _unpack(file: TraceFile, path: str) -> str:
    try:
        with open(path, "wb") as copy:
            copy.writelines(file.blocks())
    except OSError as error:
        remedy = "Check that the temporary folder (TMPDIR) has room"
        raise InputError(file.name, f"cannot be unpacked ({error.strerror})", remedy) from None
    return path


def _export(name: str, report: str, output: str) -> str:
    import subprocess

    by_hand = f"`nsys export --type sqlite {shlex.quote(name)}`"
    if not (nsys := shutil.which("nsys")):
        cause = "this is a Nsight Systems report, which only `nsys` can read, and there is none on the path"
        raise InputError(name, cause, f"Run {by_hand} where it is installed, and pass the .sqlite file")
    command = [nsys, "export", "--type", "sqlite", "--quiet", "true", "--output", output, os.path.abspath(report)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(name, f"{nsys} cannot be run ({error.strerror})", f"Run {by_hand} yourself") from None
    if done.returncode or not os.path.exists(output):
        said = " ".join((done.stderr or done.stdout).split())[-300:].rstrip(".") or f"status {done.returncode}"
        remedy = f"Run {by_hand} with the nsys that recorded it or a newer one, and pass the .sqlite file"
        raise InputError(name, f"nsys could not export it ({said})", remedy)
    return output


FORMAT = TraceFormat((".sqlite", ".nsys-rep", ".qdrep"), accepts, read, prepare=as_database)
