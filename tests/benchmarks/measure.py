"""Times whole processes, and their memory with that of every process that they start."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

#: Users' Pythons keep compiled modules.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    output: bytes


def once(command, watch=None):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, tempfile.TemporaryDirectory() as elsewhere:
        before, began = os.times(), time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=ENVIRONMENT, cwd=elsewhere)
        while watch and process.poll() is None:
            watch(process.pid)
            time.sleep(0.005)
        process.wait()
        wall, after = time.perf_counter() - began, os.times()
        out.seek(0), err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{err.read().decode()[-2000:]}")
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        return Timing(wall, cpu, out.read())


def in_turns(commands, rounds):
    """The median timing of each command. They take turns, so a busy spell of the machine hits all alike."""
    turns = [[once(command) for command in commands] for _ in range(rounds)]
    return [
        Timing(statistics.median(r.wall for r in runs), statistics.median(r.cpu for r in runs), runs[0].output)
        for runs in zip(*turns, strict=True)
    ]


def peak(command):
    """The most megabytes that a process and its forks used, with the pages that they share counted once."""
    most = 0

    def watch(pid):
        nonlocal most
        with contextlib.suppress(OSError, IndexError):  # one has just ended
            forks = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            written = sum(_megabytes(fork, "smaps_rollup", "Private_Dirty") for fork in forks)
            most = max(most, _megabytes(pid, "status", "VmHWM") + written)

    timing = once(command, watch)
    return most, timing


def _megabytes(pid, file, field):
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6
