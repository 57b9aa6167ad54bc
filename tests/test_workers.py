"""Worker processes."""

import subprocess
import sys

MISSES_THE_FIRST_SIGNALS = """
import signal
from trace_tools.util.fork import Worker

def work(item):
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, lambda *_: signal.signal(signal.SIGTERM, handler))
    signal.alarm(1)

worker = Worker(work)
worker.send(0)
worker.receive()
worker.close()
"""


def test_a_worker_ends_although_it_missed_a_signal():
    """It really misses one that comes just before it begins to wait, which no test can bring about."""
    subprocess.run([sys.executable, "-c", MISSES_THE_FIRST_SIGNALS], check=True, timeout=60)


IS_ENDED_INSIDE_A_DESTRUCTOR = """
import signal
from trace_tools.util import fork

class Swallows:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

fork._SECONDS_TO_UNWIND = 1
worker = fork.Worker(lambda item: bool(Swallows()))
worker.send(0)
worker.receive()
worker.close()
"""


def test_a_worker_ends_although_python_dropped_the_exception_that_should_end_it():
    done = subprocess.run([sys.executable, "-c", IS_ENDED_INSIDE_A_DESTRUCTOR], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
