"""The sentences of a diff: what was compared, what changed and why, and the outcome of a check.

The terminal, Markdown and the page all take them from here. Where both runs have a cycle, times are given per cycle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from shlex import quote

from trace_tools.analyse.compare.results import (
    DiffData,
    DiffRow,
    ElapsedChange,
    GateRow,
    RankChange,
    Reason,
    Side,
    StepsOfKind,
    TimeChange,
)
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.kernel_names import distinct_short_names
from trace_tools.model.paths import ROOT, ShortPathNamer, join
from trace_tools.render.account import IDLE_REASONS
from trace_tools.render.document import Text
from trace_tools.render.headline import choices, filter_flags
from trace_tools.render.steps import without_the_gap
from trace_tools.util.words import counted, duration, durations_alike, listed

#: The most that a sentence or a list names: of rows of a check, of ranks, and of renamed labels.
_MOST_NAMED = 5
#: One owner is "why" a step changed if its own change is within this share of the step's.
_ALL_OF_IT = 0.2
#: Less than this share of what it was, or of what it became, is "nothing".
_NOTHING = 0.005
#: With noise of over this share, a time that did not change is not called the same.
_HIDES_MUCH = 0.1
_OWNERS = {
    "wait": "waiting for other ranks",
    "transfer": "the time of the collectives' transfers",
    "outside": "GPU work that is not compared",
}


def unit_of(diff: DiffData) -> str:
    return "cycle" if diff.cycle_steps else unit_noun(diff.after.unit)


def steps_per_unit(diff: DiffData, kind: str | None = None) -> int:
    """What to multiply a time per step by. The times of one kind of step stay as they are."""
    return 1 if kind else diff.cycle_steps or 1


def change_percent(before: int | None, after: int | None) -> str:
    return f"{(after - before) / before:+.1%}" if before and after is not None else ""


def opening(diff: DiffData) -> list[Text]:
    """What the two sides are, and which of their events count."""
    lines = [Text(f"{name}: {side.file} ({_extent(side)})") for name, side in _sides(diff, "Before", "After")]
    lines += [Text(note, "yellow") for note in dict.fromkeys((diff.before.simulated, diff.after.simulated)) if note]
    if flags := filter_flags(diff.options.filter):
        lines.append(Text(f"Only the events that pass {flags}."))
    return lines + (choices(diff.options, diff.view, diff.applied) if diff.comparable else [])


def _sides(diff: DiffData, before: str = "before", after: str = "after") -> tuple[tuple[str, Side], ...]:
    return (before, diff.before), (after, diff.after)


def _extent(side: Side) -> str:
    ranks = f" on {side.ranks:,} ranks" if side.ranks > 1 else ""
    if side.unit == "trace":
        return "the whole trace" + ranks
    noun = "inferred step" if side.unit == "inferred" else side.unit
    steps = side.steps or sum(kind.steps for kind in side.left_out)
    return ("mean of " if side.steps > 1 else "") + counted(steps, noun) + ranks


def conclusion(diff: DiffData) -> Iterator[str]:
    """What became of a step and why, of its kernels, and of the job's ranks. The first sentence is the headline."""
    if not diff.comparable:
        yield from _not_comparable(diff)
        return
    for change in elapsed_changes(diff):
        yield from _elapsed(diff, change)
    root = diff.labels[ROOT]
    in_replays = diff.before.unit == diff.after.unit == "replay"
    summed = "Kernel time" + (" in a replay, without any eager work between replays," if in_replays else "")
    yield f"{summed} {_moved(diff, root, root.judged_before_ns or 0, root.judged_after_ns or 0)}."
    if not diff.elapsed:
        yield "No steps that are alike have an elapsed time on both sides, so only kernel time is compared."
    if unit_noun(diff.before.unit) != unit_noun(diff.after.unit):
        yield f"But that sets {_one(diff.before)} against {_one(diff.after)}: check that the two hold the same work."
    yield from _job(diff)


def elapsed_changes(diff: DiffData) -> list[ElapsedChange]:
    """Those that the headline is about: each kind of an engine's steps, or else the step or cycle as a whole."""
    return list(diff.kinds) if "engine_steps" in diff.applied and diff.kinds else [diff.elapsed] if diff.elapsed else []


def _one(side: Side) -> str:
    return "the whole trace" if side.unit == "trace" else f"a {unit_noun(side.unit)}"


def _not_comparable(diff: DiffData) -> Iterator[str]:
    if not diff.before.left_out:
        yield f"The runs cannot be compared: one gives {_one(diff.before)} and the other {_one(diff.after)}."
        yield "Mark the steps of both in the same way, or name what marks them with --step-label."
        return
    yield "The steps are not alike: none has the same kind, batch size and tokens as a step of the other run."
    for name, side in _sides(diff, "Before", "After"):
        yield f"{name}: {'; '.join(map(_steps_of_kind, side.left_out))}."


def _steps_of_kind(steps: StepsOfKind) -> str:
    text = counted(steps.steps, f"{steps.kind} step".strip())
    size = (
        counted(round(steps.tokens), "token")
        if steps.tokens
        else steps.batch and counted(round(steps.batch), "request")
    )
    figures = " in ".join(filter(None, (size or "", duration(steps.elapsed_ns) if steps.elapsed_ns else "")))
    text += f" of {figures}{' on average' * (steps.steps > 1)}" if figures else ""
    return text + (f" ({duration(steps.ns_per_token)} per token)" if steps.ns_per_token else "")


def _elapsed(diff: DiffData, change: ElapsedChange) -> Iterator[str]:
    if unit_noun(diff.before.unit) != unit_noun(diff.after.unit):
        subject = "The elapsed time"
    elif diff.after.unit == "replay":
        subject = "The time from one replay to the next"
    elif change.kind:
        subject = f"{'An' if change.kind[0] in 'aeiou' else 'A'} {change.kind} step"
    else:
        subject = f"A cycle of {diff.cycle_steps} steps" if diff.cycle_steps else _one(diff.after).capitalize()
    means, judged = (change.before_ns, change.after_ns), (change.judged_before_ns, change.judged_after_ns)
    judged_change = judged[1] - judged[0]
    # A stall may hide a change in all the other steps, or even turn it round. The owners then explain the stall.
    if change.change_ns * judged_change < judged_change**2 / 2:
        yield f"{subject} {_moved(diff, change, *judged, change.kind)}, leaving out a step or two that stood out."
    else:
        why = _why(diff, change) if change.verdict in ("slower", "faster") else ""
        yield f"{subject} {_moved(diff, change, *means, change.kind)}{why}."
        if change.change_ns * judged_change > 1.5 * judged_change**2:
            yield f"Without a step or two that stood out, that is {change_percent(*judged)}."
    gaps = (("before", change.before_lone_gap), ("after", change.after_lone_gap))
    if parts := [f"{side}, it is {without_the_gap(gap)}" for side, gap in gaps if gap]:
        yield f"But a lone gap, in which nothing ran, weighs on that: {'; '.join(parts)}."


def _moved(diff: DiffData, change: TimeChange | DiffRow, before: int, after: int, kind: str | None = None) -> str:
    old, new = durations_alike(*(time * steps_per_unit(diff, kind) for time in (before, after)))
    percent = f" ({text})" if (text := change_percent(before, after)) else ""
    if change.verdict == "same" and (change.noise_ns or 0) > _HIDES_MUCH * before > 0:
        noise = (change.noise_ns or 0) / before
        return f"is {old} before and {new} after, though noise could hide a change of {noise:.0%}"
    if change.verdict == "same":
        return f"is the same, within {diff.threshold_percent:g}%: {old} before and {new} after"
    if change.verdict == "unclear":
        return f"went from {old} to {new}{percent}, which is unclear: the noise of these steps could explain it"
    return f"{'rose' if after > before else 'fell'} from {old} to {new}{percent}"


def _why(diff: DiffData, change: ElapsedChange) -> str:
    *named, rest = change.reasons
    if not named:
        return ", with no large part of that in any one place"
    scale = steps_per_unit(diff, change.kind)

    def moved(reason: Reason) -> str:
        least = _NOTHING * max(reason.before_ns, reason.after_ns)
        old, new = ("nothing" if ns < least else duration(ns * scale) for ns in (reason.before_ns, reason.after_ns))
        return f"{reason_name(diff, reason)} {'rose' if reason.change_ns > 0 else 'fell'} from {old} to {new}"

    if abs(named[0].change_ns - change.change_ns) <= _ALL_OF_IT * abs(change.change_ns):
        return f", because {moved(named[0])}"
    helping = [moved(reason) for reason in named if reason.change_ns * change.change_ns > 0][:2]
    against = [moved(reason) for reason in named if reason.change_ns * change.change_ns < 0][:1]
    share = sum(reason.change_ns for reason in named[: len(helping)]) / change.change_ns
    because = "because" if share >= 1 - _ALL_OF_IT else "mostly because" if share > 0.5 else "partly because"
    return (f", {because} {listed(helping)}" if helping else "") + "".join(f", though {text}" for text in against)


def reason_name(diff: DiffData, reason: Reason, in_a_table: bool = False) -> str:
    """As the subject of a sentence, or as the name of a row."""
    if reason.owner == "gpu":
        label = ShortPathNamer([reason.path, *(row.path for row in diff.labels)])(reason.path) if reason.path else ""
        if diff.by == "kernel" and reason.path:
            return distinct_short_names(reason.path[:1])[reason.path[0]]
        kernel = distinct_short_names([reason.name])[reason.name] if reason.name else ""
        return " in ".join(filter(None, (kernel, label))) or "the GPU's work as a whole"
    if reason.owner == "cpu":
        waited_for = reason.name if reason.name.startswith("the ") else f"the CPU ({reason.name})"
        return f"{'waiting' if in_a_table else 'the wait'} for {waited_for}"
    if reason.owner == "idle":
        return f"idle {'' if in_a_table else 'time '}{IDLE_REASONS[reason.name]}"
    return _OWNERS.get(reason.owner, "everything else")


def _job(diff: DiffData) -> Iterator[str]:
    """Whether one rank changed or all did, and whether waiting changed or the transfers."""
    if not (job := diff.job):
        return
    for verdict, word in (("slower", "more"), ("faster", "less")):
        ranks = sorted((rank for rank in job.ranks if rank.verdict == verdict), key=lambda rank: -abs(rank.change_ns))
        if len(ranks) == len(job.ranks) > 0:
            least, most = (change_percent(rank.before_ns, rank.after_ns) for rank in (ranks[-1], ranks[0]))
            extent = most if least == most else f"{least} to {most}"
            yield f"The whole job is {verdict}: all {len(ranks):,} ranks compute for {word} time ({extent})."
        elif ranks:
            yield f"{_ranks_named(ranks)} {verdict}, of {len(job.ranks):,}: {_work_of(diff, ranks)}."
    if job.transfer and job.wait and {job.transfer.verdict, job.wait.verdict} & {"slower", "faster"}:
        wait, transfer = (_moved(diff, part, part.before_ns, part.after_ns) for part in (job.wait, job.transfer))
        yield f"In collectives, waiting for other ranks {wait}. The time of their transfers {transfer}."


def _ranks_named(ranks: Sequence[RankChange]) -> str:
    if len(ranks) == 1:
        return f"Only rank {ranks[0].rank} is"
    more = [f"{len(ranks) - _MOST_NAMED:,} more"] if len(ranks) > _MOST_NAMED else []
    return f"Ranks {listed([*(str(rank.rank) for rank in ranks[:_MOST_NAMED]), *more])} are"


def _work_of(diff: DiffData, ranks: Sequence[RankChange]) -> str:
    rank = ranks[0]
    whose = "its work" if len(ranks) == 1 else f"the work of rank {rank.rank}"
    where = f", mostly in {join(rank.path)}" if rank.path else ""
    return f"{whose} {_moved(diff, rank, rank.judged_before_ns, rank.judged_after_ns)}{where}"


def circumstances(diff: DiffData) -> list[Text]:
    """What else differs between the runs, what was left out, and which labels were taken for each other."""
    lines = [
        Text(f"The {each.what} differs: {each.before} before, and {each.after} after.", "yellow")
        for each in diff.differences
    ]
    for name, side in _sides(diff):
        parts = [f"{_steps_of_kind(steps)}, unlike any of the other run" for steps in side.left_out if diff.comparable]
        if warm_up := side.warm_up:
            causes = f", with {listed(warm_up.causes[:2])}" if warm_up.causes else ""
            parts.insert(0, f"{counted(warm_up.count, 'step')} of warm-up ({duration(warm_up.elapsed_ns)}{causes})")
        lines += [Text(f"Left out {name}: {'; '.join(parts)}.")] if parts else []
    prompts = [each.kind for each in diff.kinds if each.kind in ("prefill", "mixed") and each.verdict != "same"]
    if prompts and "engine_steps" in diff.applied and not diff.tokens_are_stated:
        lines.append(Text("The engine does not state its tokens: check that both runs had the same prompts.", "yellow"))
    renamed = [f"{join(row.renamed_from)} is now {join(row.path)}" for row in diff.labels if row.renamed_from]
    if renamed and diff.comparable:
        more = f", and {len(renamed) - 2:,} more were renamed" if len(renamed) > 2 else ""
        lines.append(
            Text(f"Compared under their new names, as they run the same kernels: {', '.join(renamed[:2])}{more}.")
        )
    return lines + [Text(text) for text in islice(_wrappers(diff), int(diff.by == "label" and diff.comparable))]


def _wrappers(diff: DiffData) -> Iterator[str]:
    """A range that only one trace has around its work makes all of that work seem to have come, or gone."""
    top = {row.path[0]: row.verdict for row in diff.labels if len(row.path) == 1}
    opposite = {"added": "removed", "removed": "added"}
    below = (row.path for row in diff.labels if len(row.path) == 2 and top.get(row.path[0]) in opposite)
    for outer in dict.fromkeys(outer for outer, inner in below if top.get(inner) == opposite[top[outer]]):
        yield f"Only one trace has {outer} around its labels, so they differ. To compare them: --hide {quote(outer)}"


def check_lines(diff: DiffData) -> Iterator[Text]:
    if not (check := diff.check):
        return
    limit = f"more than {diff.fail_above_percent:g}% slower"
    failed, unclear = ([row for row in check.rows if row.verdict == verdict] for verdict in ("failed", "unclear"))
    # A label is slower through those below it, which say more.
    rows = failed or unclear
    parents = {row.path[:depth] for row in rows for depth in range(len(row.path))}
    deepest = [row for row in rows if row.path not in parents or row.rank is not None or row.kind]
    if check.outcome == "passed":
        yield Text(f"Passed: {_what_passed(diff, limit)}", "green")
    elif failed:
        what = "a step's elapsed time is" if diff.gate == "elapsed" else _rows_are(len(deepest))
        yield Text(f"Failed: {what} {limit}.", "red")
    elif unclear:
        what = "a step's elapsed time is" if diff.gate == "elapsed" else _rows_are(len(deepest))
        settle = f"About {check.steps_needed:,} steps on each side would settle it."
        yield Text(f"Could not tell: {what} {limit}, but not beyond the noise. {settle}", "yellow")
    for obstacle in check.obstacles:
        yield Text(f"{'Also,' if check.rows else 'Could not tell:'} {obstacle}.", "yellow")
    yield from (Text(_checked_row(diff, row), bullet=True) for row in deepest[:_MOST_NAMED])
    if len(deepest) > _MOST_NAMED:
        yield Text(f"and {len(deepest) - _MOST_NAMED:,} more", bullet=True)


def _rows_are(count: int) -> str:
    return f"{counted(count, 'row')} {'is' if count == 1 else 'are'}"


def _what_passed(diff: DiffData, limit: str) -> str:
    if diff.gate == "elapsed":
        return f"a step's elapsed time is not {limit}."
    over = 1 + (diff.fail_above_percent or 0) / 100
    looks_slower = [
        row
        for row in diff.labels
        if diff.view.depth is None or len(row.path) <= diff.view.depth
        if row.verdict in ("unclear", "slower") and (row.judged_after_ns or 0) > over * (row.judged_before_ns or 0)
    ]
    text = (
        f"no {'label that matches' if diff.view.match else 'label'} is {'proven to be ' * bool(looks_slower)}{limit}."
    )
    if looks_slower and not diff.view.match:
        text += f" {_rows_are(len(looks_slower))} over it, but too small to count or only through a lone stall."
    if any(change.verdict == "slower" for change in elapsed_changes(diff)):
        text += " Elapsed time rose, but only --gate elapsed judges that."
    return text


def _checked_row(diff: DiffData, row: GateRow) -> str:
    if row.rank is not None:
        name = f"the work of rank {row.rank}"
    else:
        name = f"{row.kind} steps" if row.kind else join(row.path) or f"the whole {unit_of(diff)}"
    before, after = durations_alike(*(ns * steps_per_unit(diff, row.kind) for ns in (row.before_ns, row.after_ns)))
    noise = (
        f" ({change_percent(row.before_ns, row.after_ns)} ±{row.noise_ns / row.before_ns:.1%})" if row.before_ns else ""
    )
    return f"{name}: {before} to {after}{noise}"
