"""Faults, how they get from a program's processes to the command, and the text that people read."""

from __future__ import annotations

import contextlib
import linecache
import mmap
import os
import struct
import textwrap
import threading
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from trace_tools.util.errors import InputError
from trace_tools.util.text import printable
from trace_tools.util.words import counted

FORMAT = "graphlabel.check"

FaultCode = Literal[
    "sync",
    "pageable_copy",
    "unjoined_stream",
    "other_thread",
    "freed_input",
    "frozen_value",
    "cpu_op",
    "overwritten_output",
    "graph_skipped",
    "graph_split",
    "rerecorded",
]

_CANNOT_BE_SEEN = (
    "Not checked: code that did not run, a Python branch that the capture froze, an input that was rebound while its "
    "old tensor lives on, memory that a kernel reaches without torch or Triton, and the order in which graphs that "
    "share a pool replay."
)
_WARM_UP = "With reduce-overhead, a region is first recorded in its second call."
_COUNTS = struct.Struct("2q")


class Site(NamedTuple):
    """A line of the user's code, and the label path and the class of the module that were running there."""

    file: str
    line: int
    path: tuple[str, ...] = ()
    module: str | None = None
    #: The line of the user's own code that led here.
    caller: Site | None = None


class RelatedPlace(msgspec.Struct):
    role: str
    file: str
    line: int
    source: str
    path: list[str]


class Fault(msgspec.Struct):
    code: FaultCode
    certain: bool
    file: str
    line: int
    source: str
    path: list[str]
    module: str | None
    message: str
    remedy: str
    related: list[RelatedPlace]
    #: How often it was met, as in each layer of a model. Of several processes, it is the highest count.
    count: int = 1


class CheckReport(msgspec.Struct):
    format: str = FORMAT
    version: int = 1
    faults: list[Fault] = []
    graphs: int = 0
    replays: int = 0
    #: Those that tried to make a graph.
    processes: int = 0
    #: What kept the check from seeing all of the program.
    notes: list[str] = []

    @property
    def has_certain_fault(self) -> bool:
        return any(fault.certain for fault in self.faults)

    @property
    def saw_a_graph(self) -> bool:
        """A region that `reduce-overhead` refused to record counts too."""
        return bool(self.graphs or self.faults)


class Findings:
    """What one process has found. With a folder it writes there as it goes, since it may be killed at any time."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._faults: dict[Hashable, Fault] = {}
        self._notes: list[str] = []
        self._graphs = self._replays = 0
        self._lock = threading.RLock()
        self._file: Path | None = None
        self._counts: mmap.mmap | None = None

    def add(
        self,
        code: FaultCode,
        site: Site,
        message: str,
        remedy: str,
        *,
        certain: bool,
        related: Iterable[tuple[str, Site | None]] = (),
        replaces: Hashable = None,
    ) -> None:
        """A line has one entry for each code. `replaces` names an entry whose verdict may change as the run goes on."""
        key = replaces or (code, site.file, site.line)
        with self._lock:
            earlier = None if replaces else self._faults.get(key)
            if earlier is not None and earlier.certain >= certain:
                earlier.count += earlier.certain == certain
                if code == "sync" and remedy not in earlier.remedy:  # As in `torch.where(masks[index])`.
                    earlier.message += f" Also: {message.partition('. ')[0].rstrip('.')}."
                    earlier.remedy += f" {remedy}"
                return
            places = _related_places([("called", site.caller), *related], site)
            where = (site.file, site.line, _source(site), list(site.path), site.module)
            fault = Fault(code, certain, *where, message, remedy, places)
            if self._faults.get(key) != fault:
                self._faults[key] = fault
                self.save()

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self._notes:
                self._notes.append(text)
                self.save()

    def count(self, *, graphs: int = 0, replays: int = 0) -> None:
        with self._lock:
            self._graphs += graphs
            self._replays += replays
            if self._counts is not None:
                _COUNTS.pack_into(self._counts, 0, self._graphs, self._replays)
            elif graphs:
                self.save()

    def report(self) -> CheckReport:
        with self._lock:
            faults, notes = list(self._faults.values()), list(self._notes)
            return merged([CheckReport(faults=faults, graphs=self._graphs, replays=self._replays, notes=notes)])

    def save_if_begun(self) -> None:
        """Brings the faults' counts up to date. A process that has had nothing to say leaves no file."""
        if self._file is not None:
            self.save()

    def save(self) -> None:
        """The counts change with every replay, so they have a small file of their own, which is mapped into memory."""
        if self._folder is None:
            return
        # The folder is gone if this process has outlived the command.
        with self._lock, contextlib.suppress(FileNotFoundError):
            if self._file is None:
                self._file = Path(self._folder, f"{os.getpid()}-{os.urandom(4).hex()}.json")
                with open(self._file.with_suffix(".counts"), "w+b", buffering=0) as file:
                    file.write(_COUNTS.pack(self._graphs, self._replays))
                    self._counts = mmap.mmap(file.fileno(), _COUNTS.size)
            partial = self._file.with_suffix(".partial")
            partial.write_bytes(msgspec.json.encode(self.report()))
            partial.replace(self._file)


def _source(site: Site) -> str:
    return linecache.getline(site.file, site.line).strip()


def _related_places(related: Iterable[tuple[str, Site | None]], main: Site) -> list[RelatedPlace]:
    """A line with several roles is listed once, under the last of them."""
    places = {
        site[:2]: RelatedPlace(role, site.file, site.line, _source(site), list(site.path))
        for role, site in related
        if site is not None and site[:2] != main[:2]
    }
    return list(places.values())


def refuse_unfit_output(path: str) -> None:
    """Refuses, before the program has run for an hour, what could not be written after it, or must not be."""
    file = Path(path).absolute()
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK | os.X_OK):
        raise InputError(path, "cannot be written", "Name a file in a folder that exists and is writable")
    if file.is_file():
        with file.open("rb") as earlier:
            start = earlier.read(100)
        if start and f'"{FORMAT}"'.encode() not in start:
            raise InputError(path, "the file exists, and is not an earlier report", "Choose another name")


def collect(folder: str) -> CheckReport:
    """What all the processes of a run have saved."""
    reports = []
    for file in sorted(Path(folder).glob("*.json")):
        reports.append(msgspec.json.decode(file.read_bytes(), type=CheckReport))
        reports[-1].graphs, reports[-1].replays = _COUNTS.unpack(file.with_suffix(".counts").read_bytes())
    return merged(reports)


def merged(reports: list[CheckReport]) -> CheckReport:
    """Certain faults come first, and otherwise the order is that in which they were found."""
    faults: dict[tuple[str, str, int], Fault] = {}
    for fault in (fault for report in reports for fault in report.faults):
        key = fault.code, fault.file, fault.line
        faults[key] = max(faults.get(key, fault), fault, key=lambda each: (each.certain, each.count))
    # An op on the CPU says nothing new about a line that is known to be at fault.
    for _, file, line in [key for key, fault in faults.items() if fault.certain]:
        faults.pop(("cpu_op", file, line), None)
    return CheckReport(
        faults=sorted(faults.values(), key=lambda fault: not fault.certain),
        graphs=sum(report.graphs for report in reports),
        replays=sum(report.replays for report in reports),
        processes=sum(report.saw_a_graph for report in reports),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
    )


def as_text(report: CheckReport, width: int = 100) -> str:
    def wrapped(text: str, indent: str = "") -> str:
        lines = textwrap.wrap(printable(text), width - len(indent), break_on_hyphens=False, break_long_words=False)
        return "\n".join(indent + line for line in lines)

    paragraphs = []
    for fault in report.faults:
        lines = [printable(_heading(fault)), *([f"    {printable(fault.source)}"] if fault.source else [])]
        lines += [wrapped(fault.message, "  "), wrapped(f"Remedy: {fault.remedy}", "  ")]
        for place in fault.related:
            source = f": {place.source}" if place.source else ""
            lines.append(printable(f"  {place.role} at {short_name(place.file)}:{place.line}{source}"))
        paragraphs.append("\n".join(lines))
    ending = [_verdict(report), *report.notes, *([_CANNOT_BE_SEEN] if report.graphs else [])]
    return "\n\n".join([*paragraphs, "\n".join(map(wrapped, ending))])


def _heading(fault: Fault) -> str:
    """As in `fault [sync] model.py:12 in layers.0/router (Router), 80 times`."""
    path = "/".join(fault.path)
    inside = f"{path} ({fault.module})" if path and fault.module else path or fault.module
    return (
        f"{'fault' if fault.certain else 'hint'} [{fault.code}] {short_name(fault.file)}:{fault.line}"
        + (f" in {inside}" if inside else "")
        + (f", {fault.count:,} times" if fault.count > 1 else "")
    )


def short_name(file: str) -> str:
    """From the package's name for a library, and from the current folder for what lies below that."""
    return file.rpartition(f"site-packages{os.sep}")[2].removeprefix(os.path.join(os.getcwd(), ""))


def _verdict(report: CheckReport) -> str:
    if not report.saw_a_graph:
        return "graphlabel check: no CUDA graph was made, so nothing was checked. " + _WARM_UP
    certain = sum(fault.certain for fault in report.faults)
    found = counted(certain, "certain fault") if certain else "no certain fault"
    hints = f" and {counted(len(report.faults) - certain, 'hint')}" if len(report.faults) > certain else ""
    processes = f" of {report.processes} processes" if report.processes > 1 else ""
    seen = f"{counted(report.graphs, 'graph')} and {counted(report.replays, 'replay')}{processes}"
    is_half_done = report.graphs and not report.replays and not certain
    unreplayed = " No graph was replayed, so only captures were checked." if is_half_done else ""
    return f"graphlabel check: {found}{hints}, in {seen}.{unreplayed}"
