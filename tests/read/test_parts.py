"""A file read in parts, by several processes, gives what it gives in one piece."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.read.test_dialects import as_pairs
from tests.read.test_fuzz import events
from tests.support import ROOT, shared

# Parts are only forked from a process with no threads and no torch, which the test process is not.
PROGRAM = """
import dataclasses, os, sys
import numpy as np
from trace_tools import read
from trace_tools.model.trace import Role
from trace_tools.read.kineto import Collected, parts
from trace_tools.util import files

def plain(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value

def content():
    trace = read.read_traces(files.TraceFile("t", sys.argv[1]), positions=True)[0]
    result = plain(trace)
    # The two may number names differently, and keep different ops that made no autograd node.
    del result["cpu"][Role.FORWARD]
    result["cpu"][Role.OP]["inputs"] = [trace.op_inputs[n] for n in result["cpu"][Role.OP]["inputs"]]
    result["calls"]["kernel"] = [n >= 0 and trace.names[n] for n in result["calls"]["kernel"]]
    for table in (result["calls"], *result["cpu"].values()):
        table["name"] = [trace.names[n] for n in table["name"]]
        table["thread"] = [trace.threads[n] for n in table["thread"]]
    return {key: value for key, value in result.items() if key not in ("names", "threads", "op_inputs", "part_starts")}

files.BLOCK = int(sys.argv[2])
whole = content()
absorbed, absorb = [], Collected.absorb
Collected.absorb = lambda self, later: absorbed.append(absorb(self, later))
parts.MIN_PART, os.sched_getaffinity = 1, lambda pid: range(4)
assert content() == whole
print(len(absorbed))
"""


def parts_joined(path, block=1000):
    done = subprocess.run([sys.executable, "-c", PROGRAM, path, str(block)], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    return int(done.stdout)


def test_a_real_trace_plain_and_compressed(tmp_path):
    packed = shared("traces/tl_h100_qwen.json.gz")
    (tmp_path / "t.json").write_bytes(gzip.decompress(packed.read_bytes()))
    assert parts_joined(tmp_path / "t.json", 1 << 18) == parts_joined(packed, 1 << 16) == 3


EVENTS = list(events())
LOOKALIKES = [{"ph": "X", "cat": "kernel", "name": "no event", "ts": 5, "dur": 1}] * 900
CASES = {
    "bare array": (json.dumps(EVENTS), 3),
    "keys after the events": (json.dumps({"traceEvents": EVENTS, "traceName": "t"}), 3),
    "repairs": (json.dumps(EVENTS).replace('"bytes": 4', '"bytes": inf'), 3),
    "cut off": (json.dumps(EVENTS)[:-200], 3),
    "cut inside an event": (json.dumps([EVENTS[0] | {"args": {"x": LOOKALIKES}}, *EVENTS]), 0),
    "cut inside another list": (json.dumps({"traceEvents": EVENTS, "samples": LOOKALIKES}), 0),
    "pairs": (json.dumps(as_pairs(EVENTS)), 0),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_files(tmp_path, case):
    text, joined = CASES[case]
    (tmp_path / "t.json").write_text(text)
    assert parts_joined(tmp_path / "t.json") == joined
