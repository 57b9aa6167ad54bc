"""The few things most worth a look, ranked by the GPU time at stake."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ..attribute import NO_LAUNCH
from ..model.paths import ROOT, Path
from ..util.words import Brief, counted, duration, share
from .fold import fold_name
from .metrics import LabelRow
from .results import Finding, GraphRow, Ranks

MOST = 3
#: Less than this share of the GPU time is not worth a finding.
_LEAST = 0.02
#: Fusion pays from about this many tiny kernels per call.
_MANY = 4


def findings(
    rows: Sequence[LabelRow], graphs: Sequence[GraphRow], ranks: Ranks | None, of_labels: bool
) -> tuple[Finding, ...]:
    """`rows` are all the rows, the root first. Their paths are label paths only if `of_labels`."""
    root = rows[ROOT]
    rows = rows if of_labels else rows[:1]
    folded: dict[Path, Path] = {(): ()}
    for row in sorted(rows[1:], key=lambda row: len(row.path)):
        folded[row.path] = (*folded[row.path[:-1]], fold_name(row.path[-1]))
    named = Brief(folded)
    candidates = [
        *_communication(rows, named),
        *_tiny(rows, folded, named),
        *_idle(root, graphs),
        *_outside(rows, named),
        *_outlier(rows, named),
    ]
    worthwhile = sorted((f for f in candidates if f.time_ns >= _LEAST * root.time_ns > 0), key=lambda f: -f.time_ns)
    # The critical path always has a largest part, so it only fills a free place.
    return (*_straggler(ranks, named), *worthwhile, *_critical(rows, folded, named))[:MOST]


def _own(rows: Sequence[LabelRow], field: str, folded: dict[Path, Path]) -> Counter[Path]:
    """A field at exactly each path, with the instances of a label added up."""
    own: Counter[Path] = Counter()
    for row in rows:
        if value := getattr(row, field):
            own[folded[row.path]] += value
            if row.path:
                own[folded[row.path[:-1]]] -= value
    del own[()], own[NO_LAUNCH,]
    return +own


def _name(path: Path, rows: Sequence[LabelRow], folded: dict[Path, Path]) -> Path:
    """A folded path with one instance goes by that instance's name."""
    instances = [row.path for row in rows if folded[row.path] == path]
    return tuple(parts[0] if len(set(parts)) == 1 else star for star, *parts in zip(path, *instances, strict=True))


def _mostly_in(rows: Sequence[LabelRow], field: str, named: Brief) -> tuple[Path, str]:
    """The deepest label with over half of a figure, and a clause that says so."""
    half = getattr(rows[ROOT], field) / 2
    path = max((row.path for row in rows if getattr(row, field) > half), key=len)
    return path, f", mostly in {named(path)}" if path else ""


def _communication(rows: Sequence[LabelRow], named: Brief) -> Iterator[Finding]:
    root = rows[ROOT]
    if time := root.exposed_comm_ns:
        path, where = _mostly_in(rows, "exposed_comm_ns", named)
        amount = f"{duration(time)} of communication ({share(time, root.busy_ns)} of busy time)"
        yield Finding("exposed_communication", path, time, f"{amount} is not hidden by compute{where}.")


def _tiny(rows: Sequence[LabelRow], folded: dict[Path, Path], named: Brief) -> Iterator[Finding]:
    events, times = _own(rows, "tiny_events", folded), _own(rows, "tiny_ns", folded)
    calls: Counter[Path] = Counter()
    for row in rows:
        calls[folded[row.path]] += row.calls
    for path, time in times.most_common():
        if events[path] >= _MANY * calls[path] > 0:
            name = _name(path, rows, folded)
            each = f"{events[path] / calls[path]:,.0f} kernels under 5 µs per call"
            amount = f"{duration(time)} in all ({share(time, rows[ROOT].time_ns)} of GPU time)"
            yield Finding("tiny_kernels", name, time, f"{named(name)} runs {each}, {amount}: a candidate for fusion.")
            return


def _idle(root: LabelRow, graphs: Sequence[GraphRow]) -> Iterator[Finding]:
    if time := sum(graph.idle_before_ns for graph in graphs):
        text = f"The GPU is idle for {duration(time)} between replays, and busy for {duration(root.busy_ns)} in all."
        yield Finding("idle_between_replays", (), time, text)
    if time := root.gap_ns:
        text = f"Gaps inside replays take {duration(time)}, against {duration(root.busy_ns)} of busy time."
        yield Finding("gaps_in_replays", (), time, text)


def _outside(rows: Sequence[LabelRow], named: Brief) -> Iterator[Finding]:
    root = rows[ROOT]
    if 0 < (time := root.outside_graph_ns) < root.time_ns:
        path, where = _mostly_in(rows, "outside_graph_ns", named)
        text = f"{duration(time)} ({share(time, root.time_ns)} of GPU time) runs outside graphs{where}."
        yield Finding("outside_graphs", path, time, text)


def _outlier(rows: Sequence[LabelRow], named: Brief) -> Iterator[Finding]:
    found = []
    for row in rows:
        if (odd := row.outlier) and row.instances:
            text = f"{named(odd.path)} takes {duration(odd.call_ns)} per call, its siblings {duration(odd.others_ns)}."
            excess = (odd.call_ns - odd.others_ns) * row.calls // row.instances
            found.append(Finding("slow_instance", odd.path, excess, text))
    yield from sorted(found, key=lambda finding: (-finding.time_ns, -len(finding.path)))[:1]


def _critical(rows: Sequence[LabelRow], folded: dict[Path, Path], named: Brief) -> Iterator[Finding]:
    for path, time in _own(rows, "critical_ns", folded).most_common(1):
        if time >= _LEAST * rows[ROOT].time_ns:
            name = _name(path, rows, folded)
            amount = f"{duration(time)}, or {share(time, rows[ROOT].critical_ns)}"
            yield Finding(
                "critical_path", name, time, f"{named(name)} is the largest part of the critical path: {amount}."
            )


def _straggler(ranks: Ranks | None, named: Brief) -> Iterator[Finding]:
    if ranks and (slow := ranks.straggler):
        amount = f"{duration(slow.excess_ns)} per {ranks.unit}"
        others = (
            "the other" if len(ranks.files) == 2 else f"the median of the other {counted(len(ranks.files) - 1, 'rank')}"
        )
        if slow.reason == "work":
            text = f"computes {amount} longer than {others}" + (f", mostly in {named(slow.path)}" if slow.path else "")
        else:
            text = f"does no more GPU work, but waits {amount} less in collectives than {others}, so it arrives last"
        yield Finding("straggler", slow.path, slow.excess_ns, f"Rank {slow.rank} is the straggler: it {text}.")
