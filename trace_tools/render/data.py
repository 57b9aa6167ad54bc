"""Results for programs: JSON, CSV, data frames and folded stacks."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from trace_tools.analyse.compare.results import DiffData
from trace_tools.analyse.metrics import wanted_metrics
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.paths import Path, join
from trace_tools.util.text import printable
from trace_tools.util.words import NO_LABEL

if TYPE_CHECKING:
    import pandas


def builtins(value: object) -> Any:
    """As `json.loads` would give it, with lists for tuples, and plain text for a `BlockName`."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str.__str__))
    except UnicodeEncodeError:  # a file's name may hold bytes that are no text
        return json.loads(json.dumps(msgspec.to_builtins(value, enc_hook=str.__str__)))


def summary_dict(summary: SummaryData) -> dict[str, Any]:
    optional = {"ranks": builtins(summary.ranks), "simulated": summary.simulated, **builtins(summary.facts)}
    # A figure that was asked for and is unknown is null, while one that was not asked for is left out.
    asked = dict.fromkeys(["path", *(name for metric in wanted_metrics(summary.options) for name in metric.fields())])
    return {
        "format": "graphlabel.summary",
        "version": 1,
        "labels": [asked | row for row in builtins(summary.labels)],
        "graphs": builtins(summary.graphs),
        "sources": dict(summary.sources),
        "warnings": builtins(summary.warnings),
        "by": summary.options.by,
        "labelled_ns": summary.labelled_ns,
        "labelled_in_graph_ns": summary.labelled_in_graph_ns,
        "devices": list(summary.devices),
        "applied": list(summary.applied),
        "steps": builtins(summary.steps),
        "categories": builtins(summary.categories),
        "blocks": builtins(summary.blocks),
        "findings": builtins(summary.findings),
    } | {key: value for key, value in optional.items() if value}


def diff_dict(diff: DiffData) -> dict[str, Any]:
    fields = [field.name for field in dataclasses.fields(diff)]
    fields = fields[: fields.index("warnings") + 1]
    return {"format": "graphlabel.diff", "version": 1} | {name: builtins(getattr(diff, name)) for name in fields}


def json_text(result: dict[str, Any]) -> str:
    """A row a line: compact, and still fit for grep and diff. All ASCII, so that a terminal shows it safely."""

    def value(item: object) -> str:
        if isinstance(item, list) and item:
            return "[\n  " + ",\n  ".join(map(json.dumps, item)) + "\n ]"
        return json.dumps(item)

    return "{\n " + ",\n ".join(f"{json.dumps(key)}: {value(item)}" for key, item in result.items()) + "\n}"


def flat_records(rows: Sequence[msgspec.Struct]) -> list[dict[str, Any]]:
    """Rows without nesting: a path is joined, `per_step.mean_ns` is `per_step_mean_ns`, and a kernel is a row.

    Of the kernels that came or went in a diff, only the number is left.
    """
    records = []
    for row in builtins(rows):
        place = {"path": join(row["path"]), "depth": len(row.pop("path"))}
        kernels = row.pop("kernels", ())
        row |= {"renamed_from": join(row["renamed_from"])} if "renamed_from" in row else {}
        records.append(place | _flattened(row))
        records += [place | {"kernel": kernel.pop("name")} | _flattened(kernel) for kernel in kernels]
    return records


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            record |= {f"{key}_{k}": join(v) if isinstance(v, list) else v for k, v in value.items()}
        else:
            record[key] = len(value) if isinstance(value, list) else value
    return record


def _column_names(records: Sequence[dict[str, Any]]) -> list[str]:
    return list({key: None for record in records for key in record})


def csv_text(rows: Sequence[msgspec.Struct]) -> str:
    records = flat_records(rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, _column_names(records), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: inert(v) if isinstance(v, str) else v for key, v in r.items()} for r in records)
    return text.getvalue().removesuffix("\n")


def inert(text: str) -> str:
    """A spreadsheet takes a cell that begins with an apostrophe for text, never for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text


def data_frame(rows: Sequence[msgspec.Struct]) -> pandas.DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_pandas() needs pandas: pip install 'graphlabel[pandas]'") from error
    records = flat_records(rows)
    keys = _column_names(records)
    # pandas.array keeps integers exact where some are missing; a plain column would turn them into floats.
    return pandas.DataFrame({key: pandas.array([record.get(key) for record in records]) for key in keys})


def folded_text(summary: SummaryData) -> str:
    """`a;b;c nanoseconds` a line. The time of rows that an option cut goes to their nearest ancestor."""
    rows = summary.labels
    shown = {row.path: row.time_ns for row in rows}
    for row in rows[1:]:
        parent = row.path[:-1]
        while parent not in shown:
            parent = parent[:-1]
        shown[parent] -= row.time_ns
    lines: list[tuple[Path, int]] = []
    for row in rows:
        path = row.path or (NO_LABEL,)
        kernels = [((*path, kernel.name), kernel.time_ns) for kernel in row.kernels or ()]
        lines += [(path, shown[row.path] - sum(time for _, time in kernels)), *kernels]
    return "\n".join(f"{folded_stack(path)} {time}" for path, time in lines if time)


def folded_stack(path: Iterable[str]) -> str:
    return ";".join(printable(part.replace("%", "%25").replace(";", "%3B")) for part in path)
