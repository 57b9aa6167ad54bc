"""From the files, folders and glob patterns that a user names to a list of traces."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from trace_tools.read import ENDINGS
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath
from trace_tools.util.text import natural

#: The folders into which one job sorts its traces, as torchtitan and torchtune do. Any other may be another job's.
_PART_OF_THE_JOB = re.compile(r"(iter|iteration|step|epoch|cycle|rank|worker|gpu|node|replica)[-_]?\d+", re.IGNORECASE)
#: How many of those there may be inside each other.
FOLDER_DEPTH = 3
_MOST_FOLDERS_SEARCHED = 200


def find_traces(traces: StrPath | Sequence[StrPath], besides: Sequence[str] = ()) -> list[str]:
    """Each file once, in the order given. A folder or a pattern does not give the files `besides`."""
    names = [os.fspath(name) for name in ([traces] if isinstance(traces, str | os.PathLike) else traces)]
    if not names:
        raise InputError("trace", "none was given", "Pass a file, a folder or a glob pattern")
    others = set(map(os.path.realpath, besides))
    found: dict[str, str] = {}
    for name in names:
        if name != "-" and os.path.isdir(name):
            files = _usable(list(_in_folder(name)), others)
            if not files:
                raise InputError(name, "this folder holds no trace", _where_to_look(name))
        elif not os.path.lexists(name) and glob.escape(name) != name:
            matches = glob.glob(name, recursive=True)
            files = _usable(matches, others) or _usable([file for m in matches for file in _in_folder(m)], others)
            if not files:
                raise InputError(name, "no file has this name or matches it as a pattern", "Check the path")
        else:
            files = [name]
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _in_folder(folder: str, depth: int = FOLDER_DEPTH) -> Iterator[str]:
    for path in glob.glob(os.path.join(glob.escape(folder), "*")):
        if path.lower().endswith(ENDINGS):
            yield path
        elif depth and _PART_OF_THE_JOB.fullmatch(os.path.basename(path)):
            yield from _in_folder(path, depth - 1)


def _where_to_look(folder: str) -> str:
    for inner, folders, names in itertools.islice(os.walk(folder), _MOST_FOLDERS_SEARCHED):
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=natural)
        if inner != folder and any(name.lower().endswith(ENDINGS) for name in names):
            while _PART_OF_THE_JOB.fullmatch(os.path.basename(inner)):
                inner = os.path.dirname(inner)
            every = os.path.join(os.path.dirname(inner), "*")
            return f"Pass '{every}' if those folders are parts of one job, or else one of them, such as {inner}"
    return "Pass a folder with traces in it, such as .json, .json.gz or .pftrace files"


def _usable(files: list[str], others: set[str]) -> list[str]:
    """Of the files that were found and not named, those to read. A broken link stays, so that it gets its warning."""
    # Nobody may ever write to a pipe that lies about, and opening it would wait for that.
    files = [file for file in files if os.path.isfile(file) or not os.path.exists(file)]
    # A Nsight report holds the same as its export, which is read without `nsys`.
    exported = {file.removesuffix(".sqlite") + ".nsys-rep" for file in files if file.endswith(".sqlite")}
    by_target: dict[str, str] = {}
    # `rank3.json` says more than a link to it, such as `latest.json`.
    for file in sorted(files, key=lambda file: (os.path.islink(file), len(file), file)):
        by_target.setdefault(os.path.realpath(file), file)
    wanted = (file for target, file in by_target.items() if file not in exported and target not in others)
    return sorted(wanted, key=natural)
