"""`graphlabel.memory`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_args

from msgspec.structs import asdict

from trace_tools.analyse.choices import MemorySort
from trace_tools.analyse.memory import MemoryData, MemoryOptions, measure_memory
from trace_tools.analyse.memory.eager import eager_owners, fullest_device
from trace_tools.analyse.memory.results import MemoryRow
from trace_tools.api.request import Request
from trace_tools.api.results import Printable
from trace_tools.attribute.load import Labelling
from trace_tools.attribute.options import Options, hidden_names
from trace_tools.attribute.sources.label_map import LabelMapSource
from trace_tools.model.trace import Role, Trace
from trace_tools.read import open_trace, read_traces
from trace_tools.read.memory_events import MemoryEvents, read_memory_events
from trace_tools.render import data
from trace_tools.render.document import Document
from trace_tools.render.memory import memory_document, memory_stacks
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath, TraceFile, unchanged

if TYPE_CHECKING:
    import pandas

_HOW_TO_RECORD = (
    "Capture with graphlabel.capture(memory=True), `graphlabel run --memory` or GRAPHLABEL_MEMORY=1. "
    "For eager code, profile with profile_memory=True"
)
#: The warnings of reading that can mean lost memory events. The others are about GPU events.
_DAMAGE = ("truncated", "repaired_json", "unreadable_event")


class _FlatRow(MemoryRow, frozen=True, gc=False):
    """A row of the CSV. Those of eager code have no graph and no pool."""

    graph: str | None
    pool: int | None


class Memory(Printable, MemoryData, frozen=True, dict=True):
    """Who holds the memory. It prints as a table, and its attributes are the fields of the memory JSON."""

    options: MemoryOptions
    #: Sentences on how the file was taken, for the foot of the table.
    notes: tuple[str, ...] = ()
    options_without_effect: tuple[str, ...] = ()

    @property
    def labels(self) -> list[MemoryRow]:
        """The rows of all graphs and then those of eager code, each with its `graph` and `pool`."""
        rows = [_FlatRow(**asdict(row), graph=each.name, pool=each.pool) for each in self.graphs for row in each.labels]
        eager = self.eager.labels if self.eager else ()
        return [*rows, *(_FlatRow(**asdict(row), graph=None, pool=None) for row in eager)]

    def to_dict(self) -> dict[str, Any]:
        """The memory JSON, as `graphlabel memory --format json` prints it."""
        fields = {name: data.builtins(getattr(self, name)) for name in MemoryData.__struct_fields__}
        return {"format": "graphlabel.memory", "version": 1} | {k: v for k, v in fields.items() if v is not None}

    def to_pandas(self) -> pandas.DataFrame:
        """A row per graph and label, with the columns of the CSV. Needs pandas."""
        return data.data_frame(self.labels)

    def _document(self) -> Document:
        return memory_document(self, self.options, self.notes)

    def _folded(self) -> str:
        return memory_stacks(self, self.options)


def memory(
    file: StrPath,
    *,
    graph: str | Sequence[str] = (),
    device: int | None = None,
    hide: str | Sequence[str] = (),
    modules: bool | None = None,
    auto: bool = False,
    fold: bool = False,
    depth: int | None = None,
    top: int | None = None,
    match: str | Sequence[str] = (),
    sort: MemorySort = "peak",
    all_rows: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Memory:
    """What CUDA graphs reserve, and which labels hold it. The result prints as a table.

    `file` is a saved label map or a trace. Its graphs must have been captured with `memory=True`. A trace that was
    recorded with `profile_memory=True` gives the same figures for eager code. Each keyword is the option of
    `graphlabel memory` with that name (`all_rows` is `--all`).

    Raises `InputError` for an option that cannot be used, or if the file has no record of memory.
    """
    if sort not in get_args(MemorySort):
        raise InputError("sort", f"{sort!r} is not a choice", f"Pass one of {', '.join(get_args(MemorySort))}")
    shared = {name: value for name, value in locals().items() if name not in ("sort", "device")}
    request = Request.of(shared)
    labelling = request.labelling.options
    options = MemoryOptions(
        request.measure.filter.graph, device, hidden_names(labelling), request.measure.fold, sort, request.view
    )
    with open_trace(file, progress) as opened, unchanged(opened):
        maps = LabelMapSource()
        if maps.accepts(opened.head()):
            result = Memory(**asdict(measure_memory(maps.load(opened), None, options, Counter(), "")), options=options)
            is_too_old = False
        else:
            traces = read_traces(opened)
            events = read_memory_events(opened, traces[0])
            result = _of_trace(
                traces[0], events, labelling, options, or_cpu=not any(g.memory for g in traces[0].graphs)
            )
            is_too_old = len(events.time) > 0 and events.allocated.max() < 0
    if result.pools or result.eager:
        return result
    if is_too_old:
        cause = "its memory events have no addresses, so they do not tell what is alive"
        raise InputError(opened.name, cause, "Record it again with torch 1.10 or later")
    where = "" if device is None else f" on device {device}"
    raise InputError(opened.name, f"it has no record of GPU memory{where}", _HOW_TO_RECORD)


def memory_of_trace(file: TraceFile, trace: Trace, labelling: Options) -> Memory | None:
    """The first screen's result for a trace that is read already from `file`, or None if it has no record of memory."""
    view = Request.of({"auto": True}).view
    options = MemoryOptions((), None, hidden_names(labelling), True, "peak", view)
    result = _of_trace(trace, read_memory_events(file, trace), labelling, options, or_cpu=False)
    return result if result.pools or result.eager else None


def _of_trace(trace: Trace, events: MemoryEvents, labelling: Options, options: MemoryOptions, or_cpu: bool) -> Memory:
    notes = [f"The file merges several processes, and this is process {trace.process}."] if trace.merged else []
    eager = None
    if (own := fullest_device(events, options.device, or_cpu)) is not None:
        modules = labelling.modules
        if modules is None and trace.annotated is not None:
            modules = trace.annotated.modules or None
        if modules is None and len(trace.cpu[Role.MODULE]) and not len(trace.cpu[Role.LABEL]) and options.view.auto:
            modules = True
            notes.append("The profiler's nn.Module events are taken as labels, unless you pass --no-modules.")
        eager = eager_owners(trace, own, Labelling.of(hide=labelling.hide, modules=modules).options)
        if len(eager.owners) == 1:
            notes.append("For module names, profile with with_stack=True or after graphlabel.install().")
    damage = Counter({code: trace.warnings[code] for code in _DAMAGE})
    measured = measure_memory(trace.graphs, eager, options, damage, trace.note)
    return Memory(**asdict(measured), options=options, notes=tuple(notes))
