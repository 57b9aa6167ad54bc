"""Times whole processes, and their memory with that of every process that they start."""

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


def median(command, rounds):
    runs = [once(command) for _ in range(rounds)]
    return Timing(statistics.median(r.wall for r in runs), statistics.median(r.cpu for r in runs), runs[0].output)


def peak_megabytes(command):
    """The highest sum of the resident high-water marks of the processes that are alive together, and the run."""
    peak = 0

    def high_water(pid):
        try:
            status = Path(f"/proc/{pid}/status").read_text()
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return int(status.split("VmHWM:")[1].split()[0]) + sum(map(high_water, children))
        except (OSError, IndexError):  # it has just ended
            return 0

    def watch(pid):
        nonlocal peak
        peak = max(peak, high_water(pid))

    timing = once(command, watch)
    return peak * 1024 / 1e6, timing
