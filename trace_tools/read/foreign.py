"""Files that people take for a trace, such as another profiler's: what each one is, and what to pass instead."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile

RECORD = "Pass a trace written by graphlabel.profile(), torch.profiler's export_chrome_trace() or `nsys profile`"

_ON_AMD = "On an AMD GPU, record with torch.profiler and pass the file of its export_chrome_trace()"
_WITH_NSYS = "Record the program with `nsys profile --cuda-graph-trace=node`, and pass that report"
_FOR_XLA = "Open it in XProf. For graphlabel, record with `nsys profile --cuda-graph-trace=node`"
_SNAPSHOT = "Open it at pytorch.org/memory_viz. " + RECORD


class _OtherFile(NamedTuple):
    #: A regular expression that only such a file matches.
    sign: bytes
    what: str
    remedy: str = RECORD

    def error(self, name: str) -> InputError:
        return InputError(name, f"this is {self.what}, not a trace that graphlabel can read", self.remedy)


#: These signs are matched at the start of a file. The first that matches names it.
_NOT_JSON = (
    _OtherFile(rb"NVR\0", "a Nsight Compute report", _WITH_NSYS),
    # An XSpace message is a list of planes. A plane has an optional id, and then its name.
    _OtherFile(
        rb"\n.{1,5}(?:\x08.{1,10})?\x12.(?:/host:|/device:|Task Environment)",
        "an XPlane profile of JAX, TensorFlow or PyTorch/XLA",
        _FOR_XLA,
    ),
    _OtherFile(rb"\n.*?COMPUTE AGENT \[", "the Perfetto output of rocprofv3", _ON_AMD),
    _OtherFile(rb'[^\n]{0,200}"(?:Agent_Id|Correlation_Id)",', "a CSV file of rocprofv3", _ON_AMD),
    _OtherFile(rb'"?Index"?,"?KernelName"?,', "a CSV file of rocprof", _ON_AMD),
    # The list of what the samples count comes first. Each entry is two small numbers.
    _OtherFile(rb"(?:\n\x04\x08.\x10.)+[\x12\x1a\x22\x2a\x32]", "a pprof profile"),
    _OtherFile(rb".{12,40}brain\.Event", "a TensorBoard event file"),
    _OtherFile(rb"PERFILE2", "a recording of Linux perf"),
    _OtherFile(rb"[{\xfb][)\xa9]\x03", "a profile of Python's cProfile"),
    _OtherFile(rb"\x80[\x02-\x05].{0,200}(?:segments|device_traces)", "a PyTorch memory snapshot", _SNAPSHOT),
    _OtherFile(
        rb"\x80[\x02-\x05]", "a pickle", "If it holds the labels of mark_kernels, pass it with --labels. " + RECORD
    ),
    _OtherFile(rb"PK\x03\x04", "a zip archive", "Unpack it, and pass the trace inside"),
    _OtherFile(rb".{257}ustar", "a tar archive", "Unpack it, and pass the trace inside"),
    _OtherFile(
        rb"BZh\d|\xfd7zXZ\0", "compressed with bzip2 or xz", "Unpack it first: only gzip and zstd are read directly"
    ),
    _OtherFile(rb"\xff\xfe|\xfe\xff", "UTF-16 text", "Save it as UTF-8"),
    _OtherFile(rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file itself with `git lfs pull`"),
)
#: These are searched for in the first 4 kB of a JSON object that shows no sign of being a trace.
_JSON = (
    _OtherFile(
        rb'"format"\s*:\s*"graphlabel\.labels"', "a label map", "Pass it with --labels, beside the trace that it labels"
    ),
    _OtherFile(rb'"format"\s*:\s*"graphlabel\.', "a result of graphlabel's", "Pass the trace that it was made from"),
    _OtherFile(rb'"rocprofiler-sdk-tool"\s*:', "the JSON output of rocprofv3", _ON_AMD),
    _OtherFile(rb"speedscope\.app/file-format", "a speedscope profile, as py-spy writes"),
    _OtherFile(rb'"schema"\s*:.*?"nodes"\s*:|"ctrl_deps"\s*:', "a PyTorch execution trace, which holds no GPU times"),
    _OtherFile(rb'"(?:segments|device_traces)"\s*:', "a PyTorch memory snapshot"),
)
#: These profilers write Chrome's JSON too, but with categories of their own, so that no GPU event is found in it.
_CHROME_JSON = (
    _OtherFile(rb'"name":\s*"/(?:host:CPU|device:[GT]PU:\d)', "the trace-viewer JSON of JAX or TensorFlow", _FOR_XLA),
    _OtherFile(rb'"BeginNs":', "the JSON output of rocprof", _ON_AMD),
    _OtherFile(rb'"viztracer_metadata":', "a VizTracer trace of Python calls"),
)
#: These are matched at the start of the name of each table of an SQLite database.
_DATABASES = (
    _OtherFile(rb"_?rocpd_", "a rocpd database, as rocprofv3 writes", _ON_AMD),
    _OtherFile(rb"CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL$", "a recording of nvprof", _WITH_NSYS),
)

#: For the code of each warning about a device, words that only PyTorch's trace of such a device holds.
_DEVICES = {
    "ascend_device": (b'"Task Type"', b'"Ascend Hardware"'),
    "mtia_device": (b'"mtia_runtime"', b'"mtia_ccp_events"', b'"mtia_insight"'),
}


def recognise(name: str, head: bytes) -> InputError | None:
    """The error for a file that begins with `head`, if it is of a known kind that is no trace."""
    if not re.match(rb'(?:\xef\xbb\xbf)?\s*\{\s*"', head):
        return next((kind.error(name) for kind in _NOT_JSON if re.match(kind.sign, head, re.DOTALL)), None)
    if re.search(rb'"(?:traceEvents|schemaVersion|deviceProperties)"', head):
        return None
    return next((kind.error(name) for kind in _JSON if re.search(kind.sign, head[:4096], re.DOTALL)), None)


def recognise_database(name: str, tables: Collection[str]) -> InputError | None:
    """The error for an SQLite database with these tables, if another profiler wrote it."""
    found = (kind for kind in _DATABASES for table in tables if re.match(kind.sign, table.encode()))
    return next((kind.error(name) for kind in found), None)


def why_no_gpu_events(file: TraceFile, is_pytorchs: bool) -> str:
    """The code of the warning for a trace in which no GPU event was found. Raises if another profiler wrote it."""
    text = b""
    for block in file.blocks():
        text = text[-64:] + block  # a word may lie across two blocks
        for code, words in _DEVICES.items():
            if any(word in text for word in words):
                return code
        for kind in () if is_pytorchs else _CHROME_JSON:
            if re.search(kind.sign, text):
                raise kind.error(file.name)
    return "no_gpu_events"
