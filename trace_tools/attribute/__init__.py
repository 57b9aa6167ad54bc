"""Attribution: gives every GPU event of a trace its label path. docs/internals/attribution.md has the rules.

A path has two halves. `timeline/` finds the ranges that were open around each launch. For a replay, one of `sources/`
then finds the scopes that each event's node was captured in.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np

from trace_tools.attribute.inferred import NO_BLOCKS, Blocks, find_blocks
from trace_tools.attribute.label_files import LabelFiles
from trace_tools.attribute.options import Options, hidden_names
from trace_tools.attribute.replays import Replays, collect_replays, in_order, is_one_event_for_a_graph, replay_markers
from trace_tools.attribute.sources import SOURCES
from trace_tools.attribute.sources.contract import TraceToLabel, Verdicts
from trace_tools.attribute.sources.match import LabelEvidence, Scopes, scope_paths
from trace_tools.attribute.steps import Steps
from trace_tools.attribute.steps.find import find_steps
from trace_tools.attribute.timeline import implicit
from trace_tools.attribute.timeline.implicit import ImplicitLabels
from trace_tools.attribute.timeline.launch_ranges import LaunchRanges, find_launch_ranges
from trace_tools.attribute.timeline.launches import Launches, find_launches
from trace_tools.attribute.timeline.ranges import Range, labelling_ranges
from trace_tools.model.labelmap import Graph
from trace_tools.model.paths import ROOT, Paths, matcher
from trace_tools.model.trace import Role, Trace
from trace_tools.model.warnings import KINDS
from trace_tools.util.arrays import Bools, Ints, ints, take

NO_LAUNCH = "(launch not recorded)"

T = TypeVar("T")


@dataclass(frozen=True)
class LabelledTrace:
    """A trace with its labels. `path`, `evidence`, `backward` and `from_graph` have a row per GPU event."""

    trace: Trace
    launches: Launches
    launch_ranges: LaunchRanges
    replays: Replays
    steps: Steps
    paths: Paths
    path: Ints
    #: Values of `LabelEvidence`.
    evidence: Ints
    backward: Bools
    #: Whether the event was replayed and has a proven label from inside its graph, not just those around the replay.
    from_graph: Bools
    #: The label map that an annotated copy must carry in order to give these labels again.
    graphs: tuple[Graph, ...]
    #: What counted as a label besides ranges. An annotated copy must note that too.
    implicit_labels: ImplicitLabels
    #: As given, with `modules` settled.
    options: Options
    warnings: Counter[str]
    #: A sentence for each option that found nothing to act on.
    options_without_effect: tuple[str, ...] = ()
    blocks: Blocks = NO_BLOCKS
    _known: dict[object, Any] = field(default_factory=dict, init=False)

    def once(self, work: Callable[..., T], *arguments: Hashable) -> T:
        """`work(self, *arguments)`, worked out only once, as a report measures several trees. Do not change it."""
        if (work, arguments) not in self._known:
            self._known[work, arguments] = work(self, *arguments)
        result: T = self._known[work, arguments]
        return result


def attribute(trace: Trace, label_files: LabelFiles, options: Options) -> LabelledTrace:
    implicit_labels = max(label_files.implicit, implicit.stored_in(trace))
    if implicit_labels is ImplicitLabels.OPS:
        trace = implicit.with_ops_as_modules(trace)
    warnings = trace.warnings.copy()
    launches = find_launches(trace, warnings)
    order = in_order(trace, launches)
    verdicts = _ask_sources(TraceToLabel(trace, launches, replay_markers(trace, launches), options), label_files, order)
    replays = collect_replays(trace, launches, order, verdicts.matches)

    stored = [match.scopes.graph for match in dict.fromkeys(replays.match) if match and match.scopes.graph.pinned]
    options_without_effect = [
        *_note_on_modules(options, trace, label_files),
        *_notes_on_domains(options, trace, label_files),
    ]
    if options.modules is None:
        options = options._replace(modules=bool(implicit_labels) or _has_just_borrowed(trace, stored))
    uses_modules = options.modules and len(trace.cpu[Role.MODULE]) > 0
    implicit_labels = max(implicit_labels, ImplicitLabels.MODULES) if uses_modules else ImplicitLabels.NONE

    paths, is_hidden = Paths(), hidden_names(options)
    launch_ranges = find_launch_ranges(trace, launches.thread, launches.time, paths, options, is_hidden)
    if not is_hidden(NO_LAUNCH):
        _stand_in_for_lost_launches(launch_ranges, launches, replays)
    path, evidence, backward, from_graph = _label_events(launches, launch_ranges, replays, paths)

    warnings += verdicts.warnings
    for match in filter(None, replays.match):
        warnings.update(match.warnings)
    warnings["partial_replay"] += int(replays.partial.sum())
    steps = find_steps(trace, launches, replays, launch_ranges.backward, options)
    warnings["lost_events"] += steps.lost_launches
    warnings["ambiguous_label"] += int(np.count_nonzero(evidence == LabelEvidence.AMBIGUOUS))
    graphs = (*verdicts.graphs, *stored)
    options_without_effect += _notes_on_hiding(options, _label_names(trace, launches, graphs, verdicts, options))
    if label_files.were_given and not from_graph.any():
        why = _why_no_labels(trace, replays, +warnings, options)
        options_without_effect.append(f"--labels gave no labels: {why}.")
    labelled = LabelledTrace(
        trace=trace,
        launches=launches,
        launch_ranges=launch_ranges,
        replays=replays,
        steps=steps,
        paths=paths,
        path=path,
        evidence=evidence,
        backward=backward,
        from_graph=from_graph,
        graphs=graphs,
        implicit_labels=implicit_labels,
        options=options,
        warnings=+warnings,
        options_without_effect=tuple(options_without_effect),
    )
    return _with_blocks(labelled) if options.repeats else labelled


def _has_just_borrowed(trace: Trace, stored: Sequence[Graph]) -> bool:
    """Whether labels were borrowed in this run, from a capture in the trace itself, not by an earlier `annotate`."""
    earlier = {graph.key for graph in trace.graphs}
    return any(graph.pinned and graph.pinned.source == "borrowed" and graph.key not in earlier for graph in stored)


def _label_names(
    trace: Trace, launches: Launches, graphs: Sequence[Graph], verdicts: Verdicts, options: Options
) -> Iterator[str]:
    """Every name that could be part of a path, had nothing been hidden."""
    _, ranges = labelling_ranges(trace, bool(options.modules))
    yield from (range_.name for range_ in ranges.values())
    yield from (scope.name for graph in graphs for scope in graph.scopes)
    yield from verdicts.names_considered
    if (launches.call < 0).any():
        yield NO_LAUNCH


def _with_blocks(labelled: LabelledTrace) -> LabelledTrace:
    trace, launches, options = labelled.trace, labelled.launches, labelled.options
    steps = labelled.steps
    if not steps.are_ranges:
        steps = steps._replace(of_launch=np.full(len(launches), -1))
    if not steps.from_engine:
        steps = steps._replace(kinds=("",) * len(steps.number))
    entry = labelled.launch_ranges.entry
    blocks = find_blocks(trace, launches, labelled.replays, steps, entry, labelled.paths, labelled.path, options.auto)
    if blocks:
        labelled.evidence[blocks.of_event >= 0] = LabelEvidence.INFERRED
    return replace(labelled, blocks=blocks)


def _ask_sources(subject: TraceToLabel, label_files: LabelFiles, replays: list[int]) -> Verdicts:
    """Each source in turn, about the replays that are left. One that none can label is counted in one warning."""
    whole_graphs = set(np.flatnonzero(is_one_event_for_a_graph(subject.trace, subject.launches)).tolist())
    total, rank = Verdicts(), {code: rank for rank, code in enumerate(KINDS)}
    for source, loaded in zip(SOURCES, label_files.loaded, strict=True):
        left = [launch for launch in replays if launch not in total.matches]
        if not source.labels_whole_graphs:
            left = [launch for launch in left if launch not in whole_graphs]
        verdicts = source.label(subject, loaded, left)
        total.matches |= verdicts.matches
        total.warnings += verdicts.warnings
        total.graphs += verdicts.graphs
        total.names_considered |= verdicts.names_considered
        for launch, code in verdicts.failures.items():
            total.failures[launch] = min(code, total.failures.get(launch, code), key=rank.__getitem__)
    # The reader has warned of whole graphs already.
    unlabelled = set(replays) - total.matches.keys() - whole_graphs
    total.warnings.update(total.failures.get(launch, "unlabelled_graph") for launch in unlabelled)
    return total


def _stand_in_for_lost_launches(launch_ranges: LaunchRanges, launches: Launches, replays: Replays) -> None:
    """Puts a replay whose launch is not in the trace under `NO_LAUNCH`, if other replays of its graph are in ranges.

    At the top level, it would seem to have been launched outside every range.
    """
    in_ranges = np.isin(replays.graph, replays.graph[launch_ranges.entry[replays.launch] >= 0])
    for launch in replays.launch[in_ranges & (launches.call[replays.launch] < 0)].tolist():
        launch_ranges.entry[launch] = launch_ranges.entries.add(-1, Range(NO_LAUNCH, None), 0)


def _label_events(
    launches: Launches, launch_ranges: LaunchRanges, replays: Replays, paths: Paths
) -> tuple[Ints, Ints, Bools, Bools]:
    """Each event's `path`, `evidence`, `backward` and `from_graph`."""
    around = take(ints(launch_ranges.entries.path), launch_ranges.entry, ROOT).astype(np.int32)
    by_range = np.where((around != ROOT) & (launches.call >= 0), LabelEvidence.RANGE, LabelEvidence.NONE).astype(
        np.int8
    )
    path, evidence = launches.per_event(around), launches.per_event(by_range)
    backward = np.repeat(launch_ranges.backward, launches.count)
    from_graph = np.zeros(len(path), bool)
    path_of_scope: dict[tuple[Scopes, int], Ints] = {}
    for launch, match in zip(replays.launch.tolist(), replays.match, strict=True):
        if match:
            rows, prefix = launches.rows(launch), int(around[launch])
            if (match.scopes, prefix) not in path_of_scope:
                path_of_scope[match.scopes, prefix] = scope_paths(match.scopes, prefix, paths)
            path[rows] = path_of_scope[match.scopes, prefix][match.scope]
            np.copyto(evidence[rows], match.evidence, where=match.evidence != LabelEvidence.NONE.value)
            backward[rows] |= match.backward
            from_graph[rows] = path[rows] != prefix
    return path, evidence, backward, from_graph


# Which of the options that choose labels found nothing to act on in a trace, in a sentence each.


def _note_on_modules(options: Options, trace: Trace, label_files: LabelFiles) -> Iterator[str]:
    """A sentence if `--modules` or `--no-modules` was given and there are no modules."""
    if options.modules is not None and not len(trace.cpu[Role.MODULE]) and not label_files.has_modules:
        if options.modules:
            yield "--modules found no nn.Module events: PyTorch's profiler records them with with_stack=True."
        else:
            yield "--no-modules found no nn.Module events to leave out."


def _why_no_labels(trace: Trace, replays: Replays, warnings: Counter[str], options: Options) -> str:
    if not len(replays):
        return (
            "it labels replays, and this trace has none. Give the trace of the replays first, and the other to --labels"
        )
    if any(signature.kind == "other" for signature in trace.signatures):
        return "this recording times each replay as a whole. Record it with --cuda-graph-trace=node"
    if "unlabelled_graph" in warnings:
        return "it holds no label map, no capture and no eager kernels to take them from"
    if all(replays.match):
        return "it fits the replays, but has no label inside their graphs" + " that is not hidden" * bool(options.hide)
    return "no replay fits it, as the warning says"


def _notes_on_domains(options: Options, trace: Trace, label_files: LabelFiles) -> Iterator[str]:
    domains = [name.lower() for name in (*trace.nvtx_domains, *label_files.nvtx_domains)]
    for pattern in options.nvtx_domains:
        if not any(fnmatchcase(name, pattern.lower()) for name in domains):
            yield f"--nvtx-domain {pattern!r} matches no NVTX domain of a Nsight Systems trace."


def _notes_on_hiding(options: Options, names: Iterable[str]) -> Iterator[str]:
    """A sentence for each pattern of `--hide` that matches none of `names`."""
    distinct = set(names) if options.hide else ()
    for pattern in options.hide:
        if not any(map(matcher([pattern]), distinct)):
            yield f"--hide {pattern!r} matches the whole name of no label."


def without_effect_in_all(of_each_trace: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The sentences that every trace has. An option that acts on even one trace has had an effect."""
    first, *others = of_each_trace
    return tuple(sentence for sentence in dict.fromkeys(first) if all(sentence in other for other in others))
