"""Every option of the commands that read traces, declared once.

The command line builds its flags and help from this table, and `request.py` checks and sorts the values by it. The
public functions spell their keywords out, for editors and type checkers, and a test holds them to the table.
"""

from __future__ import annotations

from typing import Any, NamedTuple, get_args

from trace_tools.analyse.choices import By, Gate, Sort

_SUMMARIZE, _DIFF = ("summarize",), ("diff",)
_TABLES = ("summarize", "diff")
_ANALYSES = ("summarize", "diff", "report")
#: `open` has the options of `annotate`.
_ALL = (*_ANALYSES, "annotate")
#: `events` has the options that choose labels, and those that choose events.
_LABELS, _FILTERS = (*_ALL, "events"), (*_ANALYSES, "events")


class Option(NamedTuple):
    keyword: str
    commands: tuple[str, ...]
    help: str
    #: What stands for its value in the help. A switch has none.
    metavar: str | None = None
    default: Any = None
    repeatable: bool = False
    choices: tuple[str, ...] = ()
    #: Given for an option that takes a whole number.
    least: int | None = None
    #: Its spelling on the command line, where that is not the keyword's.
    flag: str | None = None


def _switch(keyword: str, commands: tuple[str, ...], help: str, flag: str | None = None) -> Option:
    return Option(keyword, commands, help, default=False, flag=flag)


def _repeatable(keyword: str, commands: tuple[str, ...], help: str, metavar: str, flag: str | None = None) -> Option:
    return Option(keyword, commands, help, metavar, (), repeatable=True, flag=flag)


#: Under the headings of the help.
OPTIONS: dict[str, tuple[Option, ...]] = {
    "Where do the labels come from?": (
        Option(
            "labels",
            _LABELS,
            "A label map, a mark_kernels pickle, or a trace (or folder of traces) to borrow labels from: "
            "the same step run eagerly, or a profiled capture. May be repeated.",
            "FILE",
            repeatable=True,
        ),
        _repeatable("hide", _LABELS, "Leave matching names out of every path, as in '## *'.", "PATTERN"),
        Option(
            "modules",
            _LABELS,
            "Use the trace's nn.Module events as labels. The default is to do so only when --labels names a trace.",
            flag="--modules/--no-modules",
        ),
        Option(
            "backward",
            _LABELS,
            "forward (the default) puts backward kernels under their forward code, and launch under the labels "
            "around backward().",
            "WHERE",
            "forward",
            choices=("forward", "launch"),
        ),
        _repeatable(
            "nvtx_domains",
            _LABELS,
            "In a Nsight trace, also take the ranges of this library's NVTX domain, such as NCCL or cuBLAS.",
            "NAME",
            "--nvtx-domain",
        ),
        Option(
            "engine_steps",
            _LABELS,
            "The ranges that vLLM and SGLang put around each step are steps, not labels. On by default.",
            default=True,
            flag="--engine-steps/--no-engine-steps",
        ),
        _switch("repeats", _LABELS, "Infer blocks, such as layers, where kernels with no finer labels repeat."),
    ),
    "What counts as a change?": (
        Option("threshold", _DIFF, "A smaller change is 'same'. The default is 2%.", "PERCENT"),
        Option(
            "fail_above",
            _DIFF,
            "Exit with status 1 if a label is proven to be slower by more than this, as in 5%, and with 3 if that is "
            "unclear. --match and --depth choose the labels that are checked.",
            "PERCENT",
        ),
        Option(
            "gate",
            _DIFF,
            "What --fail-above judges: time, the kernel time of each label (the default), or elapsed, "
            "the elapsed time of a step.",
            "WHAT",
            "time",
            choices=get_args(Gate),
        ),
    ),
    "Which rows?": (
        _switch(
            "auto",
            _ALL,
            "Infer repeated blocks and, in a table, fold numbered labels and give figures per step. On by default "
            "for tables, Markdown, report and open; off for data formats and annotate.",
            "--auto/--no-auto",
        ),
        Option("depth", _TABLES, "Only N levels of the tree.", "N", least=0),
        Option("top", _TABLES, "Only the first N rows under each label.", "N", least=1),
        _repeatable(
            "match",
            _TABLES,
            "Only labels whose name or path matches, as in '*attn*', with what is above and below them.",
            "PATTERN",
        ),
        _switch("all_rows", _TABLES, "Every row. By default, a long table shows only its largest.", "--all"),
        _switch("kernels", _SUMMARIZE, "The kernels under each label."),
        Option(
            "sort",
            _SUMMARIZE,
            f"One of {', '.join(get_args(Sort))}. The default is time.",
            "KEY",
            choices=get_args(Sort),
        ),
    ),
    "What does one step cost?": (
        _switch("per_step", _SUMMARIZE, "Mean, median, p95, min and max per step, and the slowest step."),
        _switch("per_replay", _SUMMARIZE, "The same per replay."),
    ),
    "Which events?": (
        _repeatable("graph", _FILTERS, "Only replays of the graphs with this name.", "PATTERN"),
        Option("steps", _FILTERS, "Only these steps, as in 3, 3-5, 3- or 1,4-6.", "RANGE"),
        Option("replays", _FILTERS, "Only these replays, numbered from 0.", "RANGE"),
        Option("device", _FILTERS, "Only these devices.", "RANGE"),
        Option(
            "step_label",
            _FILTERS,
            "The range, module, Python function, op or kernel that marks a step. By default, steps are found.",
            "PATTERN",
        ),
    ),
    "What do like things cost together?": (
        _switch("fold", _LABELS, "Merge numbered labels, so that layers.0 to layers.31 become layers.*."),
        _switch("flat", _SUMMARIZE, "A list of labels, ranked by self time."),
        Option(
            "by",
            _ALL,
            "graph, step and phase keep each graph, kind of step or phase of training apart. kernel, category, op, "
            "source and shape turn the tree over, to show the labels that call each.",
            "WHAT",
            "label",
            choices=get_args(By),
        ),
        _repeatable(
            "category", _LABELS, "Put kernels whose name matches in this category. May be repeated.", "NAME=PATTERN"
        ),
    ),
    "Where is the GPU idle?": (
        _switch(
            "idle",
            _SUMMARIZE,
            "What the CPU does while the GPU waits, the synchronisations, the labels that came late, and each graph's "
            "launch cost.",
        ),
    ),
    "What would be worth optimising?": (
        _switch(
            "critical",
            _SUMMARIZE,
            "Time on the critical path, communication that compute does not hide, and tiny kernels.",
        ),
        _switch("roofline", _ALL, "FLOPs, bytes and the distance from the hardware's limit. Needs shapes."),
        Option("peak_flops", _ALL, "The card's FLOPs per second, as in 989e12. Implies --roofline.", "RATE"),
        Option("peak_bandwidth", _ALL, "Its bytes per second, as in 3.35e12. Implies --roofline.", "RATE"),
    ),
    "How are several files read?": (
        Option(
            "jobs",
            ("summarize", "diff", "report", "events"),
            "Read N files at once. The default is one per core.",
            "N",
            least=1,
        ),
        Option(
            "scheduler",
            _ANALYSES,
            "Read them on this Dask cluster, whose workers must see the files.",
            "ADDRESS",
        ),
    ),
}

BY_KEYWORD = {option.keyword: option for options in OPTIONS.values() for option in options}
