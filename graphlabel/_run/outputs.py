"""The name of each process's trace. No process replaces another's, nor an older file unless that was asked for."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from pathlib import Path

from graphlabel._run.settings import WindowOptions
from trace_tools.util.atomic import refuse_existing
from trace_tools.util.errors import InputError

_ENDINGS = (".json.gz", ".json.zst", ".json")


def check(output: str, *, force: bool) -> None:
    """Refuses, before the program has run for an hour, what could not be written after it."""
    if not output.endswith(_ENDINGS):
        remedy = "End it in .json, .json.gz or .json.zst. `graphlabel annotate` turns a trace into a .pftrace"
        raise InputError(output, "is not the name of a JSON trace", remedy)
    folder = next(folder for folder in Path(output).absolute().parents if os.path.lexists(folder))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(output, f"cannot be written, as {folder} is not a writable folder", "Choose another place")
    if os.path.isdir(output):
        raise InputError(output, "is a folder", "Choose another name")
    if not force:
        for path in _earlier_traces(output):
            refuse_existing(path)


def _earlier_traces(output: str) -> list[str]:
    """The files whose names this run may need, whatever its ranks turn out to be."""
    if "{pid}" in output:
        return []
    output = output.replace("{cycle}", "0")
    ranked = output if "{rank}" in output else _tagged(output, "rank{rank}")
    exact = re.compile(r"\d+".join(map(re.escape, os.path.normpath(ranked).split("{rank}"))))
    similar = sorted(glob.glob(glob.escape(ranked).replace("{rank}", "*")))
    return [output, *(path for path in similar if exact.fullmatch(os.path.normpath(path)))]


def claim(options: WindowOptions, wanted: Path) -> Path:
    """Reserves a name for this process's trace: `wanted` or, if that is taken, one with the process's id in it."""
    path, attempt = wanted, 0
    while not (_first_to_claim(options, path) and (options.force or not os.path.lexists(path))):
        path = Path(_tagged(str(wanted), f"pid{os.getpid()}" + (f"-{attempt}" if attempt else "")))
        attempt += 1
    return path


def _first_to_claim(options: WindowOptions, path: Path) -> bool:
    try:
        os.mkdir(os.path.join(options.journal, hashlib.sha256(os.fsencode(path)).hexdigest()))
    except FileExistsError:
        return False
    except OSError:  # The command has ended, or runs on another machine.
        return not os.path.lexists(path)
    return True


def _tagged(path: str, tag: str) -> str:
    ending = next(ending for ending in _ENDINGS if path.endswith(ending))
    return f"{path.removesuffix(ending)}.{tag}{ending}"
