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
