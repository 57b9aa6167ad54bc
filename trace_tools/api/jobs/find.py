"""From the files, folders and glob patterns that a user names to a list of traces."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence

from trace_tools.analyse.sort_filter import natural
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath

_ENDINGS = tuple(kind + packed for kind in (".json", ".pftrace", ".perfetto-trace") for packed in ("", ".gz", ".zst"))


def find_traces(traces: StrPath | Sequence[StrPath], besides: Sequence[str] = ()) -> list[str]:
    """Each file once, in the order given. A folder or a pattern does not give the files `besides`."""
    names = [os.fspath(name) for name in ([traces] if isinstance(traces, str | os.PathLike) else traces)]
    if not names:
        raise InputError("trace", "none was given", "Pass a file, a folder or a glob pattern")
    others = set(map(os.path.realpath, besides))
    found: dict[str, str] = {}
    for name in names:
        if name != "-" and os.path.isdir(name):
            inside = glob.glob(os.path.join(glob.escape(name), "*"))
            files = _usable([file for file in inside if file.lower().endswith(_ENDINGS)], others)
            if not files:
                remedy = "Pass a folder with .json, .json.gz, .json.zst or .pftrace files directly in it"
                raise InputError(name, "this folder holds no trace", remedy)
        elif not os.path.lexists(name) and glob.escape(name) != name:
            files = _usable(glob.glob(name, recursive=True), others)
            if not files:
                raise InputError(name, "no file has this name or matches it as a pattern", "Check the path")
        else:
            files = [name]
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _usable(files: list[str], others: set[str]) -> list[str]:
    return sorted((f for f in files if not os.path.isdir(f) and os.path.realpath(f) not in others), key=natural)
