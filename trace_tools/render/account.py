"""The account of a step as people read it: a sentence on its idle time, and the tables of `--idle`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from trace_tools.analyse.elapsed.account import Account, at_or_below
from trace_tools.analyse.elapsed.activities import LAUNCHING, cpu_owners, readable, short_name
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_name
from trace_tools.model.paths import Path, join
from trace_tools.render.document import Block, Document, Row, Text, TextTable
from trace_tools.util.words import duration, listed, share

PART_NAMES = {"compute_ns": "compute", "communication_ns": "communication", "copy_ns": "copies", "idle_ns": "idle"}
IDLE_REASONS = {
    "launch_ns": "waiting for the CPU's next launch",
    "sync_ns": "after synchronisations",
    "replay_ns": "in short gaps inside replays",
    "stall_ns": "stalled inside replays",
    "queued_ns": "between kernels that were already queued",
    "blocked_ns": "with work launched but not running",
    "unknown_ns": "before work whose launch is not recorded",
    "peer_ns": "waiting for another device",
}
#: A sentence leaves out what has less than this share of the idle time, and the tree likewise unless `--all` is given.
_LEAST_IN_A_SENTENCE, _LEAST_IN_THE_TREE = 0.1, 0.02
#: A path that passes this share of its time on to one child shares a row with it.
_NEARLY_ALL = 0.95
_MOST_ROWS, _MOST_SYNCS = 30, 6


def idle_sentence(account: Account) -> str:
    """As in `49 ms waiting for the CPU (the DataLoader 33 ms and launching work 15 ms), 2 ms between kernels…`."""
    whole = account.cpu.total() + account.idle.total()
    parts = [(time, f"{duration(time)} {IDLE_REASONS[reason]}") for reason, time in account.idle.items()]
    owners = [owner for owner in cpu_owners(account)[:3] if owner.time >= _LEAST_IN_A_SENTENCE * whole]
    doing = listed([f"{owner.name} {duration(owner.time)}" for owner in owners])
    if len(owners) == 1 and duration(owners[0].time) == duration(account.cpu.total()):
        doing = owners[0].name
    waiting = f"{duration(account.cpu.total())} waiting for the CPU" + (f" ({doing})" if doing else "")
    parts.append((account.cpu.total(), waiting))
    return ", ".join(text for time, text in sorted(parts, reverse=True)[:3] if time >= _LEAST_IN_A_SENTENCE * whole)


def account_sections(summary: SummaryData) -> Document:
    """Of the step that the headline is about and, where its idle time is larger still, of one other kind of step."""
    info = summary.steps
    if not info.main.elapsed:
        return []
    sections = [account_table(summary), cpu_tree(summary), sync_table(summary)]
    others = [info.noun(kind) for kind in info.kinds if kind is not info.main and not info.cycle]
    for noun in sorted(others, key=lambda noun: -summary.accounts[noun].cpu.total())[
        : None if summary.view.all_rows else 1
    ]:
        if summary.accounts[noun].cpu.total() > summary.account.cpu.total() or summary.view.all_rows:
            sections.append(cpu_tree(summary, noun))
    return [section for section in sections if section]


def account_table(summary: SummaryData) -> list[Block]:
    """Every owner of the step. The rows at the top level add up to it."""
    account, breakdown = summary.account, summary.steps.main.breakdown
    if not breakdown:
        return []

    def row(name: str, time: float, depth: int = 0, path: Path = ()) -> Row:
        return Row(name, (duration(time), share(time, account.elapsed)), depth, full_name=join(path))

    rows = [row(name, getattr(breakdown, part)) for part, name in PART_NAMES.items() if part != "idle_ns"]
    rows = [each for each in rows if each.cells[0] != "0"]
    if account.cpu:
        rows.append(row("idle, waiting for the CPU", account.cpu.total()))
        owners = cpu_owners(account)
        rows += [row(owner.name, owner.time, 1, owner.path) for owner in owners if owner.time > account.elapsed / 1000]
    rows += [row(f"idle {IDLE_REASONS[reason]}", time) for reason, time in account.idle.most_common()]
    blocks: list[Block] = [TextTable((f"The account of {_one(summary.steps.noun())}", "Time", "Share"), rows)]
    if any(each.name == LAUNCHING for each in rows):
        blocks.append(Text("Launching work includes the Python between launches. The profiler slows it.", "dim"))
    return blocks


def cpu_tree(summary: SummaryData, noun: str | None = None) -> list[Block]:
    """What the CPU does while the GPU waits for it, in the steps that `noun` names: by default, the headline's."""
    noun = noun or summary.steps.noun()
    account = summary.accounts[noun]
    totals = at_or_below(_tidied(account.cpu, summary))
    if not account.cpu:
        return []
    least = 0 if summary.view.all_rows else _LEAST_IN_THE_TREE * totals[()]
    if not summary.view.all_rows and len(rows := list(_tree_rows(totals, least))) > _MOST_ROWS:
        least = sorted(totals[path] for _, _, path in rows)[-_MOST_ROWS]
    shown = [
        Row(name, (duration(totals[path]), share(totals[path], account.elapsed)), depth, full_name=join(path))
        for name, depth, path in _tree_rows(totals, least)
    ]
    if (unrecorded := account.cpu[()]) and unrecorded >= least:
        shown.append(Row("(nothing recorded)", (duration(unrecorded), share(unrecorded, account.elapsed)), style="dim"))
    return [TextTable((f"What the CPU does while the GPU waits, in {_one(noun)}", "Time", "Share"), shown)]


def sync_table(summary: SummaryData) -> list[Block]:
    account = summary.account
    calls, blocked, idle = (
        _by_caller(_tidied(amounts, summary))
        for amounts in (account.sync_calls, account.sync_blocked, account.sync_idle)
    )
    places = sorted(calls, key=lambda path: (-idle[path], -blocked[path], path))
    rows = [
        Row(
            " › ".join(path) or "(nothing recorded)",
            (f"{calls[path]:,.1f}".removesuffix(".0"), duration(blocked[path]), duration(idle[path])),
        )
        for path in places[: None if summary.view.all_rows else _MOST_SYNCS]
    ]
    headings = (f"Synchronisations in {_one(summary.steps.noun())}", "Calls", "CPU waits", "Then idle")
    return [TextTable(headings, rows)] if rows else []


def _one(noun: str) -> str:
    return "the trace" if noun == "trace" else f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _tidied(amounts: Counter[Path], summary: SummaryData) -> Counter[Path]:
    """Without the frames of Python and torch unless `--all` is given, and under `--fold` with numbered names merged."""
    tidied: Counter[Path] = Counter()
    for path, amount in amounts.items():
        path = path if summary.view.all_rows else readable(path)
        tidied[tuple(name if ".py(" in name or not summary.options.fold else fold_name(name) for name in path)] += (
            amount
        )
    return tidied


def _tree_rows(totals: Counter[Path], least: float) -> Iterator[tuple[str, int, Path]]:
    """A name, a depth and a path for each row. A chain of calls that only pass their time on is one row."""
    children: dict[Path, list[Path]] = defaultdict(list)
    for path, time in sorted(totals.items(), key=lambda pair: (pair[1], pair[0])):
        if path and time >= least:
            children[path[:-1]].append(path)
    waiting = [(path, 0) for path in children[()]]
    while waiting:
        top, depth = waiting.pop()
        end = top
        while children[end] and totals[children[end][-1]] >= _NEARLY_ALL * totals[top] and least:
            end = children[end][-1]
        between = " › … › " if len(end) > len(top) + 1 else " › "
        yield short_name(top[-1]) + (between + short_name(end[-1]) if end != top else ""), depth, top
        waiting += [(path, depth + 1) for path in children[end]]


def _by_caller(amounts: Counter[Path]) -> Counter[Path]:
    """Each synchronisation goes by the code that caused it, the op that this called, and the call that waits."""
    merged: Counter[Path] = Counter()
    for path, amount in amounts.items():
        first_op = next((depth for depth, part in enumerate(path) if part.startswith("aten::")), len(path) - 1)
        kept = path[max(first_op - 1, 0) : first_op + 1] + path[first_op + 1 :][-1:]
        merged[tuple(map(short_name, kept))] += amount
    return merged
