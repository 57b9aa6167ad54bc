"""`graphlabel doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from trace_tools.util.text import printable

_SOURCES = {
    "id": "captured labels, matched by node id",
    "structure": "captured labels, matched by kernel name and order",
    "annotation": "labels from torch's mark_kernels",
    "borrowed": "labels from an eager run, through --labels",
    "range": "the ranges around each launch",
}


@click.command()
@click.option(
    "--format", "format_", type=click.Choice(["table", "json"]), default="table", help="Use json for a bug report."
)
@click.option("--strict", is_flag=True, help="Exit with 1 on any problem, and not only on a failed self-test.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=120,
    metavar="SECONDS",
    help="Give up on a torch or a GPU that hangs. The default is 120.",
)
def doctor(format_: str, strict: bool, timeout: int) -> None:
    """Show what this machine supports, and test labels on its GPU."""
    import json
    import os

    from graphlabel._doctor.diagnosis import report
    from graphlabel._doctor.probe import gather

    found = report(gather(timeout), os.environ)
    click.echo(json.dumps(found, indent=2) if format_ == "json" else "\n".join(table_lines(found)))
    if found["self_test"]["status"] == "failed" or (strict and found["problems"]):
        raise SystemExit(1)


def table_lines(found: dict[str, Any]) -> Iterator[str]:
    for name, value in _versions(found):
        yield _wrapped(f"{name:<15}", value)

    yield "\nLabel sources for traces recorded here"
    for source, meaning in _SOURCES.items():
        yield _wrapped(f"  {source:<13}{'yes' if found['sources'][source] else 'no':<5}", meaning)

    test = found["self_test"]
    yield "\n" + _wrapped(
        "", f"Self-test {test['status']}" + ("" if test["status"] == "failed" else f": {test['detail']}")
    )
    if test["simulated"]:
        yield _wrapped("  ", test["simulated"])
    if test["labels"]:
        yield f"  {'label':<13}{'cycles':>10}{'events':>8}{'mean µs':>10}"
    for spin in test["labels"]:
        mean = "-" if spin["mean_ns"] is None else f"{spin['mean_ns'] / 1000:,.1f}"
        verdict = "ok" if spin["ok"] else "WRONG"
        yield f"  {spin['label']:<13}{spin['cycles']:>10,}{spin['events']:>8}{mean:>10}  {verdict}"

    for problem in found["problems"]:
        yield "\n" + _wrapped(
            "", f"{'Note' if problem['minor'] else 'Problem'} [{problem['code']}]: {problem['message']}"
        )
        yield _wrapped("  ", problem["remedy"])
    if not found["problems"]:
        yield "\nNo problems found."


def _versions(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from collections import Counter

    torch, driver, cupti = found["torch"], found["driver"], found["cupti"]
    build = f"CUDA {torch['cuda']}" if torch["cuda"] else f"ROCm {torch['rocm']}" if torch["rocm"] else "the CPU"
    yield "graphlabel", f"{found['graphlabel']}, Python {found['python']}, {found['platform']}"
    missing = "cannot be used" if torch["error"] else "not installed"
    yield "torch", f"{torch['version']}, built for {build}" if torch["version"] else missing
    yield "GPUs", ", ".join(f"{count} x {name}" for name, count in Counter(torch["gpus"]).items()) or "none found"
    known = [driver["release"], driver["cuda"] and f"for CUDA {driver['cuda']}"]
    yield "driver", ", ".join(filter(None, known)) or ("unknown" if found["bindings"]["error"] else "none found")
    yield "cuda-bindings", found["bindings"]["version"] or "cannot be imported"
    known = [cupti["version"], cupti["library"], cupti["api_version"] and f"API version {cupti['api_version']}"]
    yield "CUPTI", ", ".join(filter(None, known)) or "none found"


def _wrapped(start: str, text: str) -> str:
    import shutil
    import textwrap

    width = max(min(shutil.get_terminal_size().columns, 100), 40)
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=start,
        subsequent_indent=" " * max(len(start), 2),
        break_on_hyphens=False,
        break_long_words=False,
    )
