"""How far each process got with its window. It notes each step as it goes, since it may be killed at any time."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from .settings import Recording

State = Literal[
    "waiting",  # It has replayed, but the window has not begun.
    "profiling_itself",  # The window was due while the program's own profiler ran.
    "open",
    "written",
    "short",  # Written, with fewer replays than were asked for.
]

_WARNINGS = {
    "waiting": "window_not_reached",
    "profiling_itself": "own_profiler",
    "open": "window_lost",
    "short": "window_short",
}


class Journal:
    """One process's entry."""

    def __init__(self, recording: Recording) -> None:
        # Process ids are used again.
        self._file = Path(recording.journal, f"{os.getpid()}-{os.urandom(4).hex()}.jsonl")
        self._state: State | None = None

    def note(self, state: State, trace: Path | None = None) -> None:
        if state != self._state:
            self._state = state
            # The folder is gone if this process has outlived the command.
            with contextlib.suppress(OSError), open(self._file, "a") as file:
                file.write(json.dumps([state, trace and str(trace)]) + "\n")


class RunOutcome(NamedTuple):
    traces: list[str]
    warnings: Counter[str]


def outcome(recording: Recording) -> RunOutcome:
    traces: list[str] = []
    warnings: Counter[str] = Counter()
    for file in Path(recording.journal).glob("*.jsonl"):
        if whole_lines := file.read_text().split("\n")[:-1]:
            state, trace = json.loads(whole_lines[-1])
            traces += [trace] if trace else []
            warnings.update([_WARNINGS[state]] if state in _WARNINGS else [])
    if not traces and not warnings:
        warnings["nothing_to_profile"] = 1
    return RunOutcome(
        sorted(traces, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)), warnings
    )
