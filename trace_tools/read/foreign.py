"""Files that people take for a trace: what each one is, and what to pass instead."""

from __future__ import annotations

import re

from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile

RECORD = "Pass a trace written by graphlabel.profile(), torch.profiler's export_chrome_trace() or `nsys profile`"

_SNAPSHOT = "Open it at pytorch.org/memory_viz. " + RECORD
_KINDS = (
    (rb"\ANVR\0", "a Nsight Compute report", RECORD),
    (rb"\A\x80[\x02-\x05].{0,200}(?:segments|device_traces)", "a PyTorch memory snapshot", _SNAPSHOT),
    (rb"\A\x80[\x02-\x05]", "a pickle", "If it holds the labels of mark_kernels, pass it with --labels. " + RECORD),
    (rb"\APK\x03\x04", "a zip archive", "Unpack it, and pass the trace inside"),
    (rb"\A.{257}ustar", "a tar archive", "Unpack it, and pass the trace inside"),
    (rb"\ABZh\d|\A\xfd7zXZ\0", "compressed with bzip2 or xz", "Unpack it first: only gzip and zstd are read directly"),
    (rb"\A(?:\xff\xfe|\xfe\xff)", "UTF-16 text", "Save it as UTF-8"),
    (rb"\Aversion https://git-lfs", "a Git LFS pointer", "Fetch the file itself with `git lfs pull`"),
)  # fmt: skip
_JSON_KINDS = (
    (rb'"format"\s*:\s*"graphlabel\.labels"', "a label map", "Pass it with --labels, beside the trace that it labels"),
    (rb'"format"\s*:\s*"graphlabel\.', "a result of graphlabel's", "Pass the trace that it was made from"),
    (rb'"schema"\s*:.*?"nodes"\s*:|"ctrl_deps"\s*:', "a PyTorch execution trace, which holds no GPU times", RECORD),
    (rb'"(?:segments|device_traces)"\s*:', "a PyTorch memory snapshot", RECORD),
)  # fmt: skip

#: By the code of its warning, words that only the trace of such a device holds.
_DEVICES = {
    "ascend_device": (b'"Task Type"', b'"Ascend Hardware"'),
    "mtia_device": (b'"mtia_runtime"', b'"mtia_ccp_events"', b'"mtia_insight"'),
}


def unreadable_device(file: TraceFile) -> str | None:
    """For a trace without GPU events: the code of the warning that names its device, if that is why."""
    text = b""
    for block in file.blocks():
        text = text[-32:] + block
        for code, words in _DEVICES.items():
            if any(word in text for word in words):
                return code
    return None


def recognise(name: str, head: bytes) -> InputError | None:
    """The error for a file that begins with `head`, if it is of a known kind that is no trace."""
    is_json = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    if is_json and re.search(rb'"(?:traceEvents|schemaVersion|deviceProperties)"', head):
        return None
    for pattern, kind, remedy in _JSON_KINDS if is_json else _KINDS:
        if re.search(pattern, head[:4096], re.DOTALL):
            return InputError(name, f"this is {kind}, not a trace that graphlabel can read", remedy)
    return None
