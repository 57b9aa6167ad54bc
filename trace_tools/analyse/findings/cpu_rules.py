"""The rules about the time in which the GPU runs nothing. `findings/__init__.py` has the table of all rules."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from trace_tools.analyse.elapsed import activities
from trace_tools.analyse.elapsed.activities import CpuOwner, activity_of, callers, short_name
from trace_tools.analyse.findings.evidence import REGION
from trace_tools.analyse.findings.observations import Candidate, Observations, figure, number
from trace_tools.model.paths import Path
from trace_tools.util.words import duration, listed, share

#: Fewer eager kernels than this beside a replay are its inputs and outputs, and no work for a graph of their own.
_MANY_EAGER = 10


def data_loader(seen: Observations) -> Iterator[Candidate]:
    if owner := seen.cpu.get(activities.LOADER):
        if _is_mostly(owner.paths, r"_SingleProcessDataLoaderIter|utils/data/_utils/fetch\.py"):
            fact, advice = ", which loads in the main process", "Give it workers, with num_workers."
        elif _is_mostly(owner.paths, r"dataloader\.py\(\d+\): __iter__"):
            fact, advice = ", as it starts its workers", "Keep them, with persistent_workers=True."
        else:
            fact, advice = "", "Give it more workers, or make its samples cheaper to load."
        yield _cpu_finding(seen, owner, f"for the DataLoader{fact}", advice)


def compilation(seen: Observations) -> Iterator[Candidate]:
    if owner := seen.cpu.get(activities.COMPILATION):
        advice: str | None = "Run a few steps before the profile begins."
        if seen.step_count > 2:  # warm-up has been set aside, so this is none
            is_dynamo = _is_mostly(owner.paths, "dynamo")
            advice = "Run with TORCH_LOGS=recompiles to see what changes between calls." if is_dynamo else None
        yield _cpu_finding(seen, owner, f"for compilation{_in(owner.path[:-1])}", advice)


def rerecorded(seen: Observations) -> Iterator[Candidate]:
    if not (owner := seen.cpu.get(activities.CAPTURE)):
        return
    name, did = max(_regions(seen).items(), key=lambda pair: pair[1]["recorded"], default=("", Counter()))
    if did["recorded"] < 2:
        yield _cpu_finding(seen, owner, f"while graphs are recorded{_in(owner.path[:-1])}", None)
        return
    # Outside the recording's own range, torch also waits for the GPU, empties its cache, and runs a new shape eagerly.
    if 3 * did["recorded"] >= did["calls"]:
        paths = _under(seen, name)
        owner = owner._replace(time=paths.total(), paths=paths)
    doing = f"for {name}, which records a graph in {did['recorded']} of its {did['calls']} calls"
    if 2 * did["new_shape"] >= did["recorded"]:
        yield _cpu_finding(seen, owner, f"{doing}, as it meets new shapes", "Pad its inputs to a few sizes.")
    else:
        advice = "Keep its parameters and buffers at fixed addresses: change them in place."
        yield _cpu_finding(seen, owner, f"{doing}, though no shape is new", advice)


def garbage_collection(seen: Observations) -> Iterator[Candidate]:
    if owner := seen.cpu.get(activities.GARBAGE):
        if _is_mostly(owner.paths, "function collect>"):
            doing, advice = f"for garbage collection, by gc.collect(){_in(owner.path[:-1])}", "Call it less often."
        else:
            doing, advice = "for garbage collection", "Call gc.freeze() after set-up, so that less is searched."
        yield _cpu_finding(seen, owner, doing, advice)


def allocator(seen: Observations) -> Iterator[Candidate]:
    if not (owner := seen.cpu.get(activities.ALLOCATOR)):
        return
    calls: Counter[str] = Counter()
    for path, time in owner.paths.items():
        calls[next(part for part in path if activity_of((part,)))] += time
    ((call, time),) = calls.most_common(1)
    if "emptyCache" in call:
        yield _cpu_finding(seen, owner, f"for empty_cache(){_in(owner.path[:-1])}", _KEEP_THE_CACHE)
        return
    frees = sum(count for path, count in seen.account.sync_calls.items() if path[-1:] == (call,))
    doing = f"while memory is allocated and freed, {duration(time)} of it in "
    doing += number(frees, f"{call} call") if frees else call
    if not seen.uses_torch:
        advice = "Allocate once, and use the memory again."
    elif "Host" in call:
        advice = "Pin a buffer once and use it again, or pin in the DataLoader with pin_memory=True."
    elif not any("Free" in name for name in calls):
        advice = "torch's cache of memory is still growing. If that settles, profile later steps."
    elif _is_mostly(owner.paths, "aten::|autograd::"):
        advice = (
            "torch's allocator is not keeping its memory. See whether PYTORCH_NO_CUDA_MEMORY_CACHING is set, or "
            "memory is so short that it must free and retry."
        )
    else:
        advice = f"If that is empty_cache(): {_KEEP_THE_CACHE[0].lower()}{_KEEP_THE_CACHE[1:]}"
    yield _cpu_finding(seen, owner, doing, advice)


_KEEP_THE_CACHE = "Leave it out of the loop, since each step must get the same memory back from the driver."


def module_loading(seen: Observations) -> Iterator[Candidate]:
    if owner := seen.cpu.get(activities.MODULE_LOADING):
        advice = "That happens once for each kernel: run the same work before the profile begins."
        yield _cpu_finding(seen, owner, f"while CUDA loads kernels for their first call{_in(owner.path[:-1])}", advice)


def output(seen: Observations) -> Iterator[Candidate]:
    if owner := seen.cpu.get(activities.OUTPUT):
        advice = "Write less often, or from another thread."
        yield _cpu_finding(seen, owner, f"for logging and file output{_in(owner.path[:-1])}", advice)


def profiler_overhead(seen: Observations) -> Iterator[Candidate]:
    if owner := seen.cpu.get(activities.PROFILER):
        yield _cpu_finding(seen, owner, "for the profiler itself, which a run without it does not", None)


def cpu_pauses(seen: Observations) -> Iterator[Candidate]:
    """We know no remedy for such code. So if only a synchronisation keeps it out of the GPU's shadow, we name that."""
    for owner in () if _could_all_be_hidden(seen) else activities.cpu_owners(seen.account):
        if owner.name == activities.COPY_CALLS:
            yield _cpu_finding(seen, owner, f"while the CPU is inside copy calls{_in(owner.path[:-1])}", None)
        elif owner.name == activities.UNRECORDED:
            yield _cpu_finding(seen, owner, "for the CPU, in pauses of which the trace says nothing", _record(seen))
        elif (
            owner.path in seen.account.launching
            and not activity_of(owner.path)
            and activities.is_op_or_call("".join(owner.path[-1:]))
        ):
            where = owner.name + _in(owner.path[:-1], ", under")
            doing = f"while the CPU is stuck in {where}, for far longer than a launch takes"
            advice = "A first call sets things up: if it is one, run the same work before the profile begins."
            yield _cpu_finding(seen, owner, doing, advice if seen.step_count < 3 else None)
        elif owner.name != activities.LAUNCHING and not activity_of(owner.path):
            inner = activities.main_callee(owner)
            is_opaque = not inner and not re.match(r"aten::|(cuda|cu|hip)[A-Z]|.*\): ", owner.path[-1])
            where = owner.name + _in(owner.path[:-1], ", under") + (f", mostly in {inner}" if inner else "")
            yield _cpu_finding(seen, owner, f"while the CPU is in {where}", _record(seen) if is_opaque else None)


def graph_split(seen: Observations) -> Iterator[Candidate]:
    for name, did in _regions(seen).items():
        if 2 * did["split"] > did["calls"]:
            paths = _under(seen, name)
            text = f"The GPU waits {seen.amount(paths.total())} in {name}, whose graph is split by eager work."
            advice = "Run once with TORCH_LOGS=cudagraphs and an empty compile cache to see which op splits it."
            yield Candidate(paths.total(), text, advice, claims=dict(paths.items()))


def graph_skipped(seen: Observations) -> Iterator[Candidate]:
    regions = _regions(seen)
    for name, did in regions.items():
        if did["calls"] > 2 and not did["replayed"] and not did["recorded"] and not did["new_shape"]:
            paths = Counter({path: time for path, time in _under(seen, name).items() if not activity_of(path)})
            text = (
                f"The GPU waits {seen.amount(paths.total())} in {name}, which launches its kernels one by one: "
                f"none of its {did['calls']} calls replays a graph."
            )
            advice = 'Compile with mode="reduce-overhead". If you do, TORCH_LOGS=cudagraphs says why it was skipped.'
            if any(other["replayed"] for other in regions.values()):
                advice = "Other regions do. TORCH_LOGS=cudagraphs says why this one was skipped."
            yield Candidate(paths.total(), text, advice, claims=dict(paths.items()))


def synchronisation(seen: Observations) -> Iterator[Candidate]:
    """Without them the CPU could run ahead by the time that it waits in them, and the GPU would wait that much less.

    That needs a next step. In a lone one, only the idle time that begins in a synchronisation is at stake.
    """
    account, places = seen.account, _draining_syncs(seen)
    if not places.total():
        return
    waiting = account.cpu.total()
    stake = min(places.total(), waiting if seen.step_count > 1 else account.sync_idle.total())
    place = _worst_sync(seen)
    call, advice = _blocking_call(seen, place)
    count = sum(account.sync_calls[path] for path in places)
    calls = f"{call}{_in(_outside_ops(place))}"
    if len(places) > 1 or count > 1.05:
        calls = f"{number(count, 'synchronisation')}, {'most of all in' if len(places) > 1 else 'all in'} {calls}"
    text = (
        f"The GPU waits {seen.amount(waiting)} for the CPU, which cannot run ahead: it first waits "
        f"{duration(places.total())} for the GPU in {calls}."
    )
    owner = max(seen.cpu.values(), key=lambda owner: owner.time)
    if owner.path and 2 * owner.time > waiting and owner.name != activities.SYNC_CALLS:
        text += f" Then it spends {duration(owner.time)} in {owner.name}."
    if duration(stake) != duration(waiting):
        text += (
            f" Up to {duration(stake)} is to gain."
            if seen.step_count > 1
            else f" {duration(stake)} of its wait begins there."
        )
    yield Candidate(stake, text, advice, path=seen.place_of("idle_sync_ns")[0], claims=dict(account.cpu.items()))


def _draining_syncs(seen: Observations) -> Counter[Path]:
    """How long the CPU waits in each of the synchronisations that leave the GPU idle."""
    return Counter({path: seen.account.sync_blocked[path] for path in seen.account.sync_idle})


def _worst_sync(seen: Observations) -> Path:
    places, account = _draining_syncs(seen), seen.account
    return max(places, key=lambda path: min(places[path], account.cpu.total()) + account.sync_idle[path])


def _could_all_be_hidden(seen: Observations) -> bool:
    return seen.step_count > 1 and _draining_syncs(seen).total() >= seen.account.cpu.total() > 0


def _blocking_call(seen: Observations, place: Path) -> tuple[str, str | None]:
    """What to call a synchronisation, and what to do about it."""
    text = "\n".join(place)
    if "emptyCache" in text:
        return "empty_cache()", _KEEP_THE_CACHE
    if seen.step_count > 1 and any(times.from_engine for times, _ in seen.files):
        advice = "Let the engine prepare a step while the one before runs: vLLM's async scheduling, SGLang's overlap."
        return place[-1], advice
    if op := re.search(r"aten::(nonzero|masked_select|_?unique\w*|repeat_interleave|bincount)\b", text):
        return op[0], "The size of its result depends on the data. Keep shapes fixed, as with a mask and torch.where."
    if "aten::_local_scalar_dense" in text or "aten::item" in text:
        call = "a tensor's use as a condition" if "aten::is_nonzero" in text else ".item()"
        return call, "Keep the value on the GPU, and read it less often or a step later."
    if "aten::copy_" in text:
        copies = {work.name for work in seen.events if work.op == "aten::copy_" and re.search("HtoD|DtoH", work.name)}
        if copies and all("HtoD" in name for name in copies):
            pin = "Pin the source, and pass" if any("Pageable" in name for name in copies) else "Pass"
            return "a blocking copy to the GPU", f"{pin} non_blocking=True."
        if copies and all("DtoH" in name for name in copies):
            return "a blocking copy to the CPU", "Copy into pinned memory with non_blocking=True, and read it later."
        return "a blocking copy", None
    if not place or "Free" in place[-1]:
        return place[-1] if place else "a synchronising call", None
    return place[-1], "Launch the next work before waiting, or wait less often."


def eager_launches(seen: Observations) -> Iterator[Candidate]:
    if not any(work.is_replayed for work in seen.events):
        yield from _what_a_graph_would_save(seen, "kernel", "A CUDA graph")


def outside_graphs(seen: Observations) -> Iterator[Candidate]:
    if any(work.is_replayed for work in seen.events) and _has_eager_launches(seen):
        yield from _what_a_graph_would_save(seen, "eager kernel", "Capturing these too")


def _has_eager_launches(seen: Observations) -> bool:
    """Whether they, and not the replays, are what the GPU mostly waits for."""
    main, launching = seen.steps.main, seen.cpu.get(activities.LAUNCHING)
    is_many = seen.count(seen.work(lambda work: work.is_kernel and not work.is_replayed)) >= _MANY_EAGER
    return is_many and 2 * (main.graph_saving_ns or 0) >= (launching.time if launching else 0)


def _what_a_graph_would_save(seen: Observations, noun: str, remedy: str) -> Iterator[Candidate]:
    owner = seen.cpu.get(activities.LAUNCHING) or CpuOwner("", 0, (), Counter())
    queued = seen.account.idle["queued_ns"]
    kernels = number(seen.count(seen.work(lambda work: work.is_kernel and not work.is_replayed)), noun)
    path, where = seen.place_of("graph_saving_ns", "before work in")
    if owner.time >= queued:
        text = f"The GPU waits {seen.amount(owner.time)} while the CPU launches {kernels}{where}."
    else:
        text = f"The gaps between {kernels} that were launched in time add up to {seen.amount(queued)}{where}."
    text += f" {remedy} could save up to {duration(owner.time + queued)}, less without the profiler."
    # A wait for the whole device or for an event stands between two pieces of work, where a graph can end.
    syncs: Counter[str] = Counter()
    for place, count in seen.account.sync_calls.items():
        if any(part.startswith("aten::") for part in place) and not activity_of(place[:-1]) and "Free" not in place[-1]:
            op = next(part for part in place if part.startswith("aten::"))
            syncs[op + _in(_outside_ops(place))] += count
    advice = "Capture them"
    advice += ', with torch.cuda.graph or torch.compile(mode="reduce-overhead").' if seen.uses_torch else " in a graph."
    if syncs.total() >= 0.5:
        largest = [
            f"{figure(count)} by {place}" if len(syncs) > 1 else f"by {place}" for place, count in syncs.most_common(2)
        ]
        others = ["others"] * (len(syncs) > 2)
        text += f" In its way: {number(syncs.total(), 'synchronisation')}, {listed(largest + others)}."
        advice = "Keep such calls outside, and capture the rest."
    claims = [*owner.paths.items(), (("idle", "queued_ns"), round(queued))]
    yield Candidate(owner.time + queued, text, advice, path=path, claims=dict(claims))


def idle_between_replays(seen: Observations) -> Iterator[Candidate]:
    if not any(work.is_replayed for work in seen.events):
        return
    names = [activities.GRAPH_LAUNCH] + [activities.LAUNCHING] * (not _has_eager_launches(seen))
    owners = [seen.cpu[name] for name in names if name in seen.cpu]
    if not owners:
        return
    largest, stake = max(owners, key=lambda owner: owner.time), sum(owner.time for owner in owners)
    if largest.name == activities.GRAPH_LAUNCH:
        text = f"The GPU waits {seen.amount(largest.time)} inside the calls that launch its replays."
        advice = "Launch each replay while the one before it still runs."
        if seen.work(lambda work: work.is_replayed).total() < largest.time:
            advice = "The graph runs for less time than its launch takes: put more work into it."
    else:
        text = f"The GPU waits {seen.amount(largest.time)} for the CPU's code between replays."
        advice = "Put more of the work into one graph, or do less on the CPU between replays."
    claims, once = [pair for owner in owners for pair in owner.paths.items()], _if_in_one_step(seen, largest)
    yield Candidate(stake, text + once, advice if seen.step_count > 1 and not once else None, claims=dict(claims))


def devices_take_turns(seen: Observations) -> Iterator[Candidate]:
    time = seen.account.idle["peer_ns"]
    text = f"Each of the {seen.steps.devices} devices waits {seen.amount(time)} while another works, on average."
    work, advice = seen.wall.total() * seen.steps.devices, None
    if work < 1.1 * seen.step_ns:
        text += f" They take turns: all their work adds up to {duration(work)} of the {duration(seen.step_ns)}."
        advice = "Split the batch into micro-batches that follow each other, or split each layer."
    yield Candidate(time, text, advice)


def blocked_work(seen: Observations) -> Iterator[Candidate]:
    time = seen.account.idle["blocked_ns"]
    if seen.step_ns < seen.account.elapsed:
        return  # the headline has said so, and has set the gap aside
    text = (
        f"For {duration(time)}{seen.per_step}, work had been launched and yet nothing ran. Either the trace lacks what "
        "ran then, or the GPU waited for another process."
    )
    yield Candidate(time, text)


def gaps_in_replays(seen: Observations) -> Iterator[Candidate]:
    time, kernels = seen.account.idle["replay_ns"], seen.count(seen.work(lambda work: work.is_replayed))
    text = f"Short gaps between the {number(kernels, 'node')} that are replayed add up to {seen.amount(time)}."
    yield Candidate(time, text, "Fewer and larger kernels would leave fewer gaps.")


def stalls_in_replays(seen: Observations) -> Iterator[Candidate]:
    if time := seen.account.idle["stall_ns"]:
        path, where = seen.place_of("stall_ns", "before a kernel of")
        text = f"Inside replays, stalls of over 50 µs add up to {seen.amount(time)}{where}."
        graph, advice = max(seen.graphs, key=lambda graph: graph.gap_ns), None
        if graph.launch_cpu_ns > graph.launch_wait_ns + graph.gap_ns:
            advice = (
                "The replay began before its launch call had ended, and may have caught up with it: launch earlier."
            )
        yield Candidate(time, text, advice, path=path)


def _cpu_finding(seen: Observations, owner: CpuOwner, doing: str, advice: str | None) -> Candidate:
    """`doing` goes on from `The GPU waits 3 ms per step (10%)`."""
    text = f"The GPU waits {seen.amount(owner.time)} {doing}.{_if_in_one_step(seen, owner)}"
    if _could_all_be_hidden(seen) and activity_of(place := _worst_sync(seen)) != owner.name:
        call, _ = _blocking_call(seen, place)
        text += f" It would run beside the GPU's work, but the CPU first waits for that in {call}."
    path = seen.place_of("idle_launch_ns")[0] if owner.time > seen.account.cpu.total() / 2 else ()
    return Candidate(owner.time, text, advice, path=path, claims=dict(owner.paths.items()))


def _if_in_one_step(seen: Observations, owner: CpuOwner) -> str:
    """A mean per step would hide that."""
    (times, groups), *others = seen.files
    tally = times.owners.cpu
    is_owners = np.array([path in owner.paths for path in tally.owners], bool)[tally.owner]
    of_step = np.bincount(tally.line[is_owners], tally.amount[is_owners], len(times.number))[groups.ravel()]
    if others or len(groups) < 3 or of_step.max() < 0.8 * of_step.sum():
        return ""
    part = share(of_step.max(), of_step.sum(), digits=0).replace("100%", "All")
    return f" {part} of it falls in step {times.number[groups.ravel()[of_step.argmax()]]}."


def _record(seen: Observations) -> str | None:
    if seen.overview.from_nsight:
        return "To see what it does, add NVTX ranges there, or record with --trace=cuda,nvtx,osrt."
    if any(own.has_frames for own in seen.evidence):
        return None
    return "To see what it does, put labels around that code, or give the profiler with_stack=True."


def _in(path: Path, preposition: str = " in") -> str:
    """As in ` in train.py(12): step`. Empty where the path has nothing of the user's."""
    parts = callers(path)
    # Any module has a range of that name. By itself it would be read as the model's forward pass.
    shown = parts[-2:] if parts and parts[-1] == "forward" else parts[-1:]
    return f"{preposition} {'/'.join(map(short_name, shown))}" if shown else ""


def _outside_ops(place: Path) -> Path:
    return place[: next((depth for depth, part in enumerate(place) if part.startswith("aten::")), len(place) - 1)]


def _is_mostly(paths: Counter[Path], pattern: str) -> bool:
    search = re.compile(pattern).search
    return 2 * sum(time for path, time in paths.items() if any(map(search, path))) > paths.total()


def _regions(seen: Observations) -> dict[str, Counter[str]]:
    names: Iterable[str] = dict.fromkeys(name for own in seen.evidence for name in own.regions)
    return {name: sum((own.regions.get(name, Counter()) for own in seen.evidence), Counter()) for name in names}


def _under(seen: Observations, region: str) -> Counter[Path]:
    """The wait for the CPU in a region, but not in the regions that it calls."""

    def innermost(path: Path) -> str | None:
        return next((part for part in reversed(path) if part.startswith(REGION)), None)

    return Counter({path: time for path, time in seen.account.cpu.items() if innermost(path) == region})
