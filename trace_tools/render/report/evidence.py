"""Where a finding's own figure stands on a page, for its link "Show me".

A finding's `show` names the table that has its figure, and its message has that figure first. Two rows may have the
same figure by chance, so the rows that the finding names come first. A few figures are in none of the terminal's
tables, and this file makes the tables that have those.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from trace_tools.analyse.elapsed.activities import readable, short_name
from trace_tools.analyse.findings.evidence import WorkKind
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.results import Finding
from trace_tools.analyse.sort_filter import children
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_path
from trace_tools.model.categories import COMMUNICATION
from trace_tools.model.kernel_names import brief_name
from trace_tools.model.paths import ROOT
from trace_tools.render.document import Block, Row, Style, Text, TextTable
from trace_tools.render.report.page import Json
from trace_tools.render.report.trees import PageTree, PageTrees
from trace_tools.util.words import amount, duration, share

#: A time or a percentage, unless it only defines something, as in "kernels of under 5 µs".
_FIGURE = re.compile(r"(?<![\w.])(?<!of under )(?<!of over )[<+-]?\d[\d,]*(?:\.\d+)?(?: (?:ns|µs|ms|s)\b|%)")
#: The parts of a page with tables on waiting, and on the GPU's work.
_IDLE_PARTS, _WORK_PARTS = (
    ("about-ranks", "account", "gpu-account", "rank-table", "waits"),
    ("own-limit", "gpu-account"),
)
#: These findings give a ratio or a time per call, which they take over the whole trace.
_OF_THE_WHOLE_TRACE = ("roofline_gain", "slow_instance")
#: A kernel has a row in the table of the GPU's work from this share of a step on.
_LEAST_KERNEL = 0.03
_MOST_PLACES = 6

#: The text of a cell, and the view that marks it.
_Cells = Iterator[tuple[str, Json]]


def evidence(finding: Finding, trees: PageTrees, parts: Mapping[str, list[Json]]) -> Json | None:
    """The view that marks the first figure of the finding's message, if the page has it."""
    if "--idle" in finding.show or finding.code == "straggler":
        cells = cells_of_parts(parts, _IDLE_PARTS, finding.message)
    else:
        cells = itertools.chain(_in_trees(finding, trees), cells_of_parts(parts, _WORK_PARTS, finding.message))
    # A share of the limit is rounded in its own way, so the roofline's finding may have to go by its gain.
    figures = _FIGURE.findall(finding.message)[: 2 if finding.code == "roofline_gain" else 1]
    return first_found(" ".join(figures), list(cells))


def first_found(sentence: str, cells: Sequence[tuple[str, Json]]) -> Json | None:
    """The view that marks the first of a sentence's figures that is among `cells`."""
    return next((view for figure in _FIGURE.findall(sentence) for text, view in cells if text == figure), None)


def _in_trees(finding: Finding, trees: PageTrees) -> _Cells:
    by = dict(itertools.pairwise(finding.show)).get("--by", "label")
    if by == "label":
        rows = [*trees.find(finding.path), *itertools.islice(trees.find(()), 1)]
    else:
        tops = ((tree, row) for tree in trees.trees if tree.by == by for row in tree.rows if len(row.path) == 1)
        named = ((tree, row) for tree, row in tops if _named(brief_name(row.path[0]), finding.message) > 0.5)
        rows = [(tree, tree.place[row.path]) for tree, row in named]
    for tree, row in rows:
        if tree.basis == trees.trees[0].basis or finding.code in _OF_THE_WHOLE_TRACE:
            yield from _in_a_row(tree, row, finding.show)


def _in_a_row(tree: PageTree, row: int, show: tuple[str, ...]) -> _Cells:
    for columns in sorted(tree.column_sets, key=lambda each: f"--{each.key}" not in show):
        if not columns.flat and (columns.key == "time" or f"--{columns.key}" in show):
            for column in columns.columns:
                if row != ROOT or column.heading != "Share":
                    yield column.of_label(tree.rows[row]), tree.view(row, columns.key, column.heading)


def cells_of_parts(parts: Mapping[str, list[Json]], wanted: Iterable[str], message: str = "") -> _Cells:
    """The rows that `message` names come first."""
    rows = [
        (row, f"{part}.{block}.{place}")
        for part in wanted
        for block, table in enumerate(parts[part])
        for place, row in enumerate(table.get("rows", ()))
    ]
    for row, prefix in sorted(rows, key=lambda each: -_named(each[0]["name"], message)):
        for cell, text in enumerate(row["cells"]):
            yield text, {"mark": f"{prefix}.{cell}"}


def _named(name: str, message: str) -> float:
    """The share of a row's words that are in a message, which may word it a little differently."""
    words = re.findall(r"\w+", name.lower())
    return sum(word in message.lower() for word in words) / max(len(words), 1)


def gpu_account(report: ReportData) -> list[Block]:
    """The busy part of a step's account, by category and kernel, and then some parts that cut across those."""
    elapsed, noun = report.summary.account.elapsed, report.summary.steps.noun()

    def split(works: Iterable[WorkKind], key: Callable[[WorkKind], str]) -> list[tuple[str, list[WorkKind]]]:
        groups = defaultdict(list)
        for work in works:
            groups[key(work)].append(work)
        return sorted(groups.items(), key=lambda group: -time_of(group[1]))

    def time_of(works: Iterable[WorkKind]) -> float:
        return sum(report.wall[work] for work in works)

    def row(name: str, works: list[WorkKind], depth: int = 0, style: Style = "") -> Row:
        calls = sum(report.events[work] for work in works)
        return Row(name, (duration(time_of(works)), share(time_of(works), elapsed), amount(calls)), depth, style)

    def uncounted(name: str, time: float, depth: int = 0) -> Row:
        return Row(name, (duration(time), share(time, elapsed), ""), depth)

    rows, family = [], functools.cache(brief_name)
    for category, works in split(report.events, lambda work: work.category):
        kernels = split(works, lambda work: family(work.name))
        rows += [
            row(category, works),
            *(row(*each, 1) for each in kernels if time_of(each[1]) >= _LEAST_KERNEL * elapsed),
        ]
        if category == COMMUNICATION and (ranks := report.summary.ranks) and ranks.exposed_wait_ns is not None:
            wait = min(ranks.exposed_wait_ns, round(time_of(works)))
            rows += [
                uncounted("of that, waiting for other ranks", wait, 1),
                uncounted("transfers", time_of(works) - wait, 1),
            ]
    if earlier := report.earlier_ns:
        rows.append(uncounted("work that was launched before the profile began", earlier))
    across = {
        "kernels of under 5 µs": [work for work in report.events if work.is_tiny],
        "attention as a product, a softmax and a product": [
            work for work in report.events if work.in_unfused_attention
        ],
    }
    rows += [row(f"Of all these: {name}", works, style="dim") for name, works in across.items() if works]
    heading = "What the GPU runs" + ("" if noun == "trace" else f", per {noun}")
    note = Text("Here, time in which kernels overlap counts once, and a kernel's variants count together.", "dim")
    return [TextTable((heading, "Time", "Share", "Calls"), rows), note] if rows else []


def waits_of(finding: Finding, summary: SummaryData) -> list[Block]:
    """For a finding that adds up waits from several branches of the CPU's tree, so that no row there has its figure."""
    waits = summary.cpu_of_findings.get(finding)
    if not waits or _FIGURE.findall(finding.message)[:1] != [duration(waits.total())]:
        return []
    places: Counter[str] = Counter()
    for path, time in waits.items():
        places[" › ".join(map(short_name, readable(path)[-3:])) or "(nothing recorded)"] += time
    largest = places.most_common(_MOST_PLACES)
    if rest := len(places) - len(largest):
        largest.append((f"… {rest:,} more", places.total() - sum(time for _, time in largest)))
    lines = [("(all)", places.total()), *largest]
    rows = [
        Row(name, (duration(time), share(time, summary.account.elapsed)), min(n, 1))
        for n, (name, time) in enumerate(lines)
    ]
    return [TextTable((f"The waits of the finding “{finding.code.replace('_', ' ')}”", "Time", "Share"), rows)]


def own_limit(findings: Iterable[Finding], folded: SummaryData) -> list[Block]:
    """The roofline's finding is about a label's own kernels, and its row in the tree includes the labels below it."""
    below = children(folded.labels)
    paths = (fold_path(each.path) for each in findings if each.code == "roofline_gain" and each.path)
    rows = []
    for row in (row for path in paths for row in below[path[:-1]] if row.path == path and below[path]):
        real, ideal = (
            (getattr(row, field) or 0) - sum(getattr(child, field) or 0 for child in below[row.path])
            for field in ("rated_ns", "ideal_ns")
        )
        name = f"{row.path[-1]}, without the labels below it"
        rows.append(Row(name, (duration(real), duration(ideal), share(ideal, real, digits=0))))
    return [TextTable(("In the whole trace", "Time", "At the limit", "Of limit"), rows)] if rows else []
