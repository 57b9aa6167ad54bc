"""Our worker processes beside the caller's threads, pools, signals and pipes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.analyse.made_up import paper
from tests.api.jobs import rank
from tests.support import COMMAND, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes through /proc")

BESIDE_A_THREAD = """
import importlib._bootstrap, sys, threading, graphlabel

def first_import():
    with importlib._bootstrap._ModuleLockManager("isal"):  # as a thread does while its first summarize unpacks a file
        importing.set()
        finished.wait()

importing, finished = threading.Event(), threading.Event()
threading.Thread(target=first_import, daemon=True).start()
importing.wait()
print(graphlabel.summarize(sys.argv[1], jobs=2).labels[0].events)
"""

IN_A_POOL = """
import multiprocessing, sys, graphlabel

def events(folder):
    return graphlabel.summarize(folder, jobs=2).labels[0].events

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(events, [sys.argv[1]]))
"""


@pytest.mark.parametrize("program", [BESIDE_A_THREAD, IN_A_POOL], ids=["beside a thread", "in a pool"])
def test_several_files_from_any_program(tmp_path, program):
    subprocess.run(["gzip", *(rank(tmp_path, number, 100, 5) for number in range(2))], check=True)
    with started([sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE) as process:
        assert process.communicate(timeout=60)[0] == b"12\n"


THREADS_AFTERWARDS = """
import os, sys
from cli.main import main

main(sys.argv[1:], standalone_mode=False)
print(len(os.listdir("/proc/self/task")))
"""


def test_the_command_needs_no_more_memory_on_a_machine_with_more_cores(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    command = [sys.executable, "-c", THREADS_AFTERWARDS, "summarize", rank(tmp_path, 0, 100, 5)]
    assert subprocess.check_output(command).endswith(b"\n1\n")


@contextlib.contextmanager
def started(command, **options):
    """Whatever the test's outcome, the command's processes end with it."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_and_their_files_end_with_the_command(tmp_path, number):
    (temporary := tmp_path / "tmp").mkdir()
    pipes = [tmp_path / "a.json", tmp_path / "b.json"]
    with contextlib.ExitStack() as stack:
        for pipe in pipes:  # these never end, so the workers are in the midst of their work
            os.mkfifo(pipe)
            stack.callback(os.close, os.open(pipe, os.O_RDWR))
        command = [COMMAND, "summarize", *pipes, "--jobs", "2"]
        process = stack.enter_context(started(command, env=os.environ | {"TMPDIR": str(temporary)}))
        eventually(lambda: len(list(temporary.glob("*/trace"))) == 2)
        workers = [path.name for path in Path("/proc").glob("[0-9]*") if parent_of(path) == process.pid]
        process.send_signal(number)
        eventually(lambda: process.poll() is not None and not any(map(is_running, workers)))
        assert len(workers) == 2 and not list(temporary.iterdir())


def parent_of(path):
    with contextlib.suppress(OSError):
        return int((path / "stat").read_text().rpartition(") ")[2].split()[1])


@pytest.mark.parametrize(
    "command", [["summarize", "-"], ["report", "-", "-o", "out.html"], ["diff", "-", "other.json"]]
)
def test_the_copy_of_standard_input_goes_after_sigterm(tmp_path, command):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with started([COMMAND, *command], stdin=subprocess.PIPE, env=environment, cwd=tmp_path) as process:
        eventually(lambda: list(tmp_path.glob("*/trace")))
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM and not list(tmp_path.iterdir())


@pytest.mark.parametrize("jobs", [1, 2])
def test_labels_from_a_pipe_serve_every_file(tmp_path, jobs):
    trace, labels = paper(tmp_path)
    (tmp_path / "second.json").write_bytes(trace.read_bytes())
    arguments = ("summarize", tmp_path, "--jobs", jobs, "--format", "json", "--labels")
    from_pipe = json.loads(run(*arguments, "/dev/stdin", input=labels.read_text()).stdout)
    assert from_pipe == json.loads(run(*arguments, labels).stdout) and len(from_pipe["ranks"]["files"]) == 2
