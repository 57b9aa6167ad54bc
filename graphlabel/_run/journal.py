"""How far each process got with its window. It notes each step as it goes, since it may be killed at any time."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from graphlabel._run.settings import WindowOptions

State = Literal[
    "waiting",  # It has replayed, but the window has not begun.
    "profiling_itself",  # The window was due while the program's own profiler ran.
    "open",
    "written",
    "short",  # Written, with fewer replays than were asked for.
    "unwritable",  # Recorded, but the file could not be written.
    "failed",  # The profiler, or our own code, raised.
]

_WARNINGS = {
    "waiting": "window_not_reached",
    "profiling_itself": "own_profiler",
    "open": "window_lost",
    "short": "window_short",
    "unwritable": "trace_unwritable",
    "failed": "window_failed",
}
# Each note overwrites the last and has the same size. So on a disk that fills up later, it needs no new room.
_NOTE_BYTES = 1 << 14


class Journal:
    """One process's entry."""

    def __init__(self, options: WindowOptions) -> None:
        # Process ids are used again.
        self._file = Path(options.journal, f"{os.getpid()}-{os.urandom(4).hex()}.json")
        self._state: State | None = None

    def note(self, state: State, trace: Path | None = None) -> None:
        if state != self._state:
            self._state = state
            # The folder is gone if this process has outlived the command.
            with contextlib.suppress(OSError), open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
                file.write(json.dumps([state, trace and str(trace)]).ljust(_NOTE_BYTES))


class RunOutcome(NamedTuple):
    traces: list[str]
    warnings: Counter[str]


def outcome(options: WindowOptions) -> RunOutcome:
    traces: list[str] = []
    warnings: Counter[str] = Counter()
    for file in Path(options.journal).glob("*.json"):
        try:
            state, trace = json.loads(file.read_text())
        except ValueError:  # There was no room for even its first note.
            state, trace = "unwritable", None
        traces += [trace] if trace else []
        warnings.update([_WARNINGS[state]] if state in _WARNINGS else [])
    if not traces and not warnings:
        warnings["nothing_to_profile"] = 1
    return RunOutcome(
        sorted(traces, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)), warnings
    )
