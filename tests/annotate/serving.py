"""Runs `graphlabel open`."""

import contextlib
import os
import re
import signal
import subprocess
from types import SimpleNamespace

from tests.support import COMMAND


@contextlib.contextmanager
def serving(*arguments, browser=False, env=None):
    """Yields the process, what it printed, and its address. Ends it with Ctrl-C, unless the test has."""
    command = [COMMAND, "open", *map(str, arguments), *([] if browser else ["--no-browser"])]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would pass on SIG_IGN
    ) as process:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                line = process.stdout.readline()
                assert line, process.stderr.read()
                printed += line
            url, origin, port = re.search(r"((http://127\.0\.0\.1:(\d+))/\S+)", printed).groups()
            yield SimpleNamespace(process=process, printed=printed, url=url, origin=origin, port=int(port))
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(60)
            finally:
                process.kill()
