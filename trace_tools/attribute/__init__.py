"""Attribution: gives every GPU event of a trace its label path."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ..model import markers
from ..model.labelmap import Graph
from ..model.paths import ROOT, Paths, matcher
from ..model.trace import Role, Trace
from ..read import read_trace
from ..util.arrays import Bools, Ints, ints, take
from ..util.files import TraceFile
from .compose import scope_paths
from .options import Options
from .replays import Replays, collect_replays, in_order
from .sources.borrowed import from_lenders
from .sources.evidence import Evidence, LabelSource
from .sources.label_files import LabelFiles
from .sources.label_map import captured_graphs, from_maps
from .sources.mark_kernels.source import from_mark_kernels
from .sources.match import Match, Scopes, Source
from .sources.stored import from_pins
from .timeline import implicit
from .timeline.launch_ranges import LaunchRanges, surround
from .timeline.launches import Launches, find_launches
from .timeline.nesting import innermost
from .timeline.ranges import Range

#: In order of precedence: a replay gets its labels from the first that has any for it.
SOURCES: tuple[LabelSource, ...] = (from_maps, from_pins, from_mark_kernels, from_lenders)

NO_LAUNCH = "(launch not recorded)"

_LOSSES = ("truncated", "unreadable_event")


@dataclass(frozen=True)
class LabelledTrace:
    """A trace with its labels. `path`, `source` and `backward` have a row per GPU event."""

    trace: Trace
    launches: Launches
    surroundings: LaunchRanges
    replays: Replays
    paths: Paths
    path: Ints
    source: Ints
    backward: Bools
    #: The label map that an annotated copy must carry in order to give these labels again.
    graphs: tuple[Graph, ...]
    #: As given, with `modules` settled.
    options: Options
    warnings: Counter[str]


def attribute(
    file: TraceFile, label_files: LabelFiles, options: Options, *, positions: bool = False, details: bool = False
) -> LabelledTrace:
    details = details or label_files.ops_as_modules
    trace = read_trace(file, positions=positions, details=details)
    if ops_as_modules := label_files.ops_as_modules or implicit.OPS in trace.graphs:
        trace = implicit.with_ops_as_modules(trace if details else read_trace(file, positions=positions, details=True))
    warnings = trace.warnings.copy()
    launches = find_launches(trace, warnings)
    order = in_order(trace, launches)
    evidence = Evidence(file, trace, launches, _markers(trace, launches), label_files, options, warnings)
    matches: dict[int, Match] = {}
    for label_source in SOURCES:
        if pending := [launch for launch in order if launch not in matches]:
            matches |= label_source(evidence, pending)
    replays = collect_replays(trace, launches, order, matches)

    pinned = [m.scopes.graph for m in dict.fromkeys(filter(None, replays.match)) if m.scopes.graph.pinned]
    if options.modules is None:
        options = replace(options, modules=_modules_by_default(trace, label_files, pinned))
    if options.modules and len(trace.cpu[Role.MODULE]):
        pinned += [implicit.MODULES, implicit.OPS] if ops_as_modules else [implicit.MODULES]
    paths = Paths()
    surroundings = surround(trace, launches.thread, launches.time, paths, options)
    if not matcher(options.hide)(NO_LAUNCH):
        _stand_in_for_lost_launches(surroundings, launches, replays)
    path, source, backward = _label_events(launches, surroundings, replays, paths)

    captured = captured_graphs(evidence)
    keys = {graph.key for graph in captured}
    map_unused = bool(keys) and not any(replays.match)
    for launch, match in zip(order, replays.match, strict=True):
        if match:
            warnings.update(match.warnings)
        else:
            has_map = evidence.markers[launch] in keys if launch in evidence.markers else map_unused
            warnings[_why_unlabelled(label_files, has_map)] += 1
    warnings["borrow_mismatch"] -= warnings["borrow_limit"]
    warnings["damaged_lender"] += sum(any(map(lender.warnings.get, _LOSSES)) for lender in label_files.lenders)
    warnings["partial_replay"] += int(replays.partial.sum())
    warnings["ambiguous_label"] += int(np.count_nonzero(source == Source.AMBIGUOUS))
    graphs = (*captured, *pinned)
    return LabelledTrace(
        trace, launches, surroundings, replays, paths, path, source, backward, graphs, options, +warnings
    )


def _modules_by_default(trace: Trace, label_files: LabelFiles, pinned: list[Graph]) -> bool:
    borrowed_now = any(g.pinned and g.pinned.source == "borrowed" and g not in trace.graphs for g in pinned)
    return bool(label_files.lenders) or borrowed_now or implicit.MODULES in trace.graphs


def _why_unlabelled(label_files: LabelFiles, has_map: bool) -> str:
    if label_files.graphs or has_map:
        return "map_mismatch"
    return "borrow_mismatch" if label_files.lenders else "pickle_mismatch" if label_files.marks else "unlabelled_graph"


def _markers(trace: Trace, launches: Launches) -> dict[int, str]:
    events = trace.cpu[Role.REPLAY]
    replays = np.flatnonzero(launches.is_replay)
    found = innermost(events, launches.thread[replays], launches.time[replays])
    keys = {name: markers.parse_replay(trace.names[name]) for name in set(events.name.tolist())}
    names = events.name[found[found >= 0]].tolist()
    return {launch: keys[name] for launch, name in zip(replays[found >= 0].tolist(), names, strict=True)}


def _stand_in_for_lost_launches(surroundings: LaunchRanges, launches: Launches, replays: Replays) -> None:
    """Keeps a replay whose ranges are unknown apart from the top level, where it would seem to have had none."""
    in_ranges = np.isin(replays.graph, replays.graph[surroundings.entry[replays.launch] >= 0])
    for launch in replays.launch[in_ranges & (launches.call[replays.launch] < 0)].tolist():
        surroundings.entry[launch] = surroundings.entries.add(-1, Range(NO_LAUNCH, None), 0)


def _label_events(
    launches: Launches, surroundings: LaunchRanges, replays: Replays, paths: Paths
) -> tuple[Ints, Ints, Bools]:
    prefix = take(ints(surroundings.entries.path), surroundings.entry, ROOT).astype(np.int32)
    by_range = np.where((prefix != ROOT) & (launches.call >= 0), Source.RANGE, Source.NONE).astype(np.int8)
    path, source = launches.per_event(prefix), launches.per_event(by_range)
    backward = np.repeat(surroundings.backward, launches.count)
    tables: dict[tuple[Scopes, int], Ints] = {}
    for launch, match in zip(replays.launch.tolist(), replays.match, strict=True):
        if match:
            key = (match.scopes, int(prefix[launch]))
            if key not in tables:
                tables[key] = scope_paths(*key, paths)
            rows = launches.rows(launch)
            path[rows] = tables[key][match.scope]
            np.copyto(source[rows], match.source, where=match.source != Source.NONE.value)
            backward[rows] |= match.backward
    return path, source, backward
