"""What a GPU event's name says of its work."""

from __future__ import annotations

import re

import numpy as np

from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Bools

#: A kernel shorter than this costs about as much to start as to run.
TINY_NS = 5_000

# Only the function's own name counts, not its template arguments. The last is vLLM's and SGLang's all-reduce.
_COMMUNICATION = re.compile(r"(?:_ZN?\d+|(?:[^<(]|\(anonymous namespace\))*?\b)(?:[nr]ccl|msccl|cross_device_reduce)")


def is_kernel(trace: Trace) -> Bools:
    """For each signature: whether it is no copy or memset."""
    return np.array([signature.kind == "kernel" for signature in trace.signatures], bool)


def is_communication(trace: Trace) -> Bools:
    """For each signature: whether it is a collective, whose time includes waiting for other ranks."""
    found = {name: bool(_COMMUNICATION.match(name)) for name in {signature.name for signature in trace.signatures}}
    return np.array([found[signature.name] for signature in trace.signatures], bool)
