"""The summary's figures, worked out slowly and plainly from their definitions. No numpy, and none of the product."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor

FIELDS = [
    "events",
    "self_events",
    "time_ns",
    "self_ns",
    "backward_ns",
    "busy_ns",
    "exposed_ns",
    "gap_ns",
    "outside_graph_ns",
    "critical_ns",
    "critical_unknown_ns",
    "comm_ns",
    "exposed_comm_ns",
    "tiny_events",
    "tiny_ns",
]
PARTS = ["compute_ns", "communication_ns", "copy_ns", "idle_ns"]
REASONS = ["launch_ns", "sync_ns", "replay_ns", "stall_ns", "queued_ns", "blocked_ns", "unknown_ns", "peer_ns"]
MICROSECOND, MILLISECOND = 1000, 1_000_000


@dataclass(eq=False)
class Call:
    start: int
    end: int
    thread: int


@dataclass(eq=False)
class Event:
    start: int
    end: int
    name: str
    is_kernel: bool
    device: object
    path: tuple
    backward: bool = False
    replay: int | None = None
    step: int | None = None
    #: The node and its graph's list of dependencies, where they are known.
    node: int | None = None
    deps: list | None = None
    selected: bool = True
    stream: object = 7
    #: The call that launched it, where idle time is to be explained and the call was recorded.
    launch: Call | None = None
    #: When the range of its step begins and ends, if a range marks it.
    step_range: tuple | None = None

    @property
    def time(self):
        return self.end - self.start

    @property
    def is_comm(self):
        return self.name.removeprefix("void ").startswith(("nccl", "rccl", "vllm::cross_device_reduce"))

    @property
    def above(self):
        return [self.path[:depth] for depth in range(len(self.path) + 1)] if self.selected else []


def grouped(events, key):
    groups = defaultdict(list)
    for event in events:
        if getattr(event, key) is not None:
            groups[getattr(event, key)].append(event)
    return groups


def moments(events):
    """Each stretch of time in which the same events ran: its start, its end and those events."""
    begin, finish = grouped(events, "start"), grouped(events, "end")
    times, running = sorted({*begin, *finish}), set()
    for now, then in zip(times, times[1:], strict=False):
        running = (running | set(begin[now])) - set(finish[now])
        yield now, then, running


def gaps(replay):
    ordered = sorted(replay, key=lambda event: (event.start, event.time))
    reach = ordered[0].end
    for event in ordered[1:]:
        yield event, max(event.start - reach, 0)
        reach = max(reach, event.end)


def critical_path(replay):
    """Tries every node as the end of the path, and every dependency as the one before it."""
    best = []
    for node, deps in enumerate(replay[0].deps):
        before = max((best[dep] for dep in deps), key=lambda path: path[0], default=(0, []))
        own = [event for event in replay if event.node == node]
        best.append((before[0] + sum(event.time for event in own), before[1] + own))
    return max(best, key=lambda path: path[0])[1]


def ran_in_turn(replay):
    """On one stream, a kernel may start up to a microsecond before the one ahead of it ends."""
    ordered = sorted(replay, key=lambda event: (event.start, event.time))
    return all(
        b.start >= a.end or (b.stream == a.stream and b.start >= a.end - 1000 and b.end > a.end)
        for a, b in zip(ordered, ordered[1:], strict=False)
    )


def label_figures(events):
    rows = defaultdict(Counter, {(): Counter()})

    def add(event, **figures):
        for path in event.above:
            rows[path].update(figures)

    for event in events:
        time, tiny = event.time, event.is_kernel and not event.is_comm and event.time < 5000
        add(event, events=1, time_ns=time, backward_ns=time * event.backward, comm_ns=time * event.is_comm)
        add(event, outside_graph_ns=time * (event.replay is None), tiny_events=int(tiny), tiny_ns=time * tiny)
        if event.selected:
            rows[event.path].update(self_events=1, self_ns=time)
    for replay in grouped(events, "replay").values():
        for event, gap in gaps(replay):
            add(event, gap_ns=gap)
        known = all(event.deps is not None for event in replay)
        field = "critical_ns" if known or ran_in_turn(replay) else "critical_unknown_ns"
        for event in critical_path(replay) if known else replay:
            add(event, **{field: event.time})
    for on_device in grouped(events, "device").values():
        for now, then, running in moments(on_device):
            hidden = any(event.is_kernel and not event.is_comm for event in running)
            for path, count in Counter(path for event in running for path in event.above).items():
                rows[path]["busy_ns"] += then - now
                rows[path]["exposed_ns"] += (then - now) * (count == len(running))
            for path in {path for event in running if event.is_comm and not hidden for path in event.above}:
                rows[path]["exposed_comm_ns"] += then - now
    return {path: {field: row[field] for field in FIELDS} for path, row in rows.items()}


def spread(times, count=0):
    """`times` is by step or replay number. Zeros bring them up to `count`."""
    values = [0] * (count - len(times)) + sorted(times.values())
    return {
        "count": len(values),
        "mean_ns": floor(Fraction(sum(values), len(values)) + Fraction(1, 2)),
        "median_ns": floor(statistics.median(map(Fraction, values)) + Fraction(1, 2)),
        "p95_ns": values[ceil(Fraction(95, 100) * len(values)) - 1],
        "min_ns": values[0],
        "max_ns": values[-1],
        "stdev_ns": round(statistics.stdev(values)) if len(values) > 1 else 0,
        "slowest": min(number for number, time in times.items() if time == values[-1]),
    }


def spreads(events, key, partial):
    """A step that lacks a label counts as 0 for it, while such a replay does not count."""
    units = grouped([event for event in events if event.selected], key)
    spoilt = {getattr(event, key) for event in events if event.replay in partial}
    whole = {number: unit for number, unit in units.items() if number not in spoilt}
    times = defaultdict(Counter)
    for number, unit in whole.items():
        for event in unit:
            for path in event.above:
                times[path][number] += event.time
    return {path: spread(found, len(whole) if key == "step" else 0) for path, found in times.items()}


def used_devices(events):
    """The events of each device, but for one with under a fiftieth of the busiest one's selected work."""
    devices = list(grouped(events, "device").values())
    work = [sum(event.time for event in on_device if event.selected) for on_device in devices]
    return [on_device for on_device, own in zip(devices, work, strict=True) if not own or 50 * own >= max(work)]


def step_windows(events, partial):
    """Each (step, device) with an elapsed time: the step, the device's events, and when that time starts and ends."""
    chosen = grouped([event for event in events if event.selected], "step")
    whole = chosen.keys() - {event.step for event in events if event.replay in partial}
    only, *more = grouped(events, "step").values() or [None]
    for on_device in used_devices(events):
        steps = grouped(on_device, "step")
        begins = sorted((min(event.start for event in step), number) for number, step in steps.items())
        counts = [number in whole and any(event.selected for event in steps[number]) for _, number in begins]
        for place, (begin, number) in enumerate(begins):
            if counts[place] and place + 1 < len(begins):
                yield number, on_device, begin, begins[place + 1][0]
            elif counts[place] and not more and only[0].step_range:
                times = [*only[0].step_range, *(time for event in only for time in (event.start, event.end))]
                yield number, on_device, min(times), max(times)
            elif counts[place] and sum(counts) == 1:
                yield number, on_device, begin, max(event.end for event in steps[number])


def within(stretches, begin, end):
    """The `moments` of a device, cut to a window. Nothing runs before its first event or after its last."""
    first, last = (stretches[0][0], stretches[-1][1]) if stretches else (begin, begin)
    for now, then, running in [(begin, first, set()), *stretches, (last, end, set())]:
        if max(now, begin) < min(then, end):
            yield max(now, begin), min(then, end), running


def first_of(together):
    """Of events that start together, one of the earliest launch; of a replay's, the shortest, as in `gaps`."""
    first = together[0]
    return first if first.replay is None else min(grouped(together, "replay")[first.replay], key=lambda e: e.time)


def elapsed_figures(events, partial):
    """The spread of elapsed time, the exact means of its parts, and the idle time that each path's events end."""
    windows, idle, known = defaultdict(list), Counter(), {}
    for number, on_device, begin, end in step_windows(events, partial):
        if id(on_device) not in known:
            known[id(on_device)] = on_device, list(moments(on_device)), grouped(on_device, "start")
        _, stretches, starting = known[id(on_device)]
        parts = Counter()
        for now, then, running in within(stretches, begin, end):
            kernels = [event for event in running if event.is_kernel]
            if any(not event.is_comm for event in kernels):
                parts["compute_ns"] += then - now
            else:
                parts["communication_ns" if kernels else "copy_ns" if running else "idle_ns"] += then - now
            if not running:
                later = [time for time in starting if time >= then] if then not in starting else [then]
                idle.update(dict.fromkeys(first_of(starting[min(later)]).above if later else [()], then - now))
        assert parts.total() == end - begin
        windows[number].append(parts)
    if not windows:
        return None, None, idle

    def mean(step, *names):
        return Fraction(sum(parts[name] for parts in step for name in names), len(step))

    elapsed = {number: floor(mean(step, *PARTS) + Fraction(1, 2)) for number, step in windows.items()}
    breakdown = {name: sum(mean(step, name) for step in windows.values()) / len(windows) for name in PARTS}
    return spread(elapsed), breakdown, idle


def why_idle(event, device, since, until, events, waits):
    """The reason for each microsecond of a gap that `event` ends, or that a lone step's range does if that is None.

    `waits` are the calls that wait for the GPU. Everything must begin and end on a whole microsecond.
    """
    times = range(since, until, MICROSECOND)
    others = [e for on_device in used_devices(events) for e in on_device if e.device != device]
    beside = {time for time in times if any(e.start <= time < e.end for e in others)}

    def is_waiting(thread, time):
        return any(w.thread == thread and w.start <= time < w.end for w in waits)

    if event is None:
        reasons = {time: "sync_ns" if is_waiting(main_thread(events), time) else "launch_ns" for time in times}
        return reasons | dict.fromkeys(beside, "peer_ns")
    call, ready = event.launch, since
    if event.replay is not None and any(e.replay == event.replay and e.start < event.start for e in events):
        reason = "replay_ns" if until - since <= 50 * MICROSECOND else "stall_ns"
    elif call is None:
        reason = "unknown_ns"
    elif call.end <= since:
        reason = "queued_ns" if until - since <= MILLISECOND else "blocked_ns"
    else:
        waited = any(w.thread == call.thread and w.start < since <= w.end + 5 * MICROSECOND for w in waits)
        reason, ready = "sync_ns" if waited else "launch_ns", min(call.end, until)
    reasons = dict.fromkeys(times, reason)
    if reason in ("sync_ns", "launch_ns") and until - ready > MILLISECOND:
        reasons |= {time: "blocked_ns" for time in times if time >= ready}
    mostly_beside = 2 * MICROSECOND * sum(time >= ready for time in beside) >= until - ready
    is_held_back = until - ready > 10 * MICROSECOND and mostly_beside and reason not in ("replay_ns", "unknown_ns")
    for time in beside:
        if is_held_back or (reasons[time] in ("sync_ns", "launch_ns") and is_waiting(call.thread, time)):
            reasons[time] = "peer_ns"
    return reasons


def main_thread(events):
    """Thread 1 marks the steps, and so is the main one if it launches anything."""
    return min(event.launch.thread for event in events if event.launch)


def idle_figures(events, waits):
    """The exact mean per step of each reason and of what a graph could save; the longest gap; each path's share."""
    windows, charged, longest = defaultdict(list), defaultdict(Counter), 0
    for number, on_device, begin, end in step_windows(events, ()):
        parts = Counter()
        for now, then, running in within(list(moments(on_device)), begin, end):
            if not running:
                start = min((event.start for event in on_device if event.start >= then), default=None)
                event = start and first_of([event for event in on_device if event.start == start])
                reasons = Counter(why_idle(event, on_device[0].device, now, then, events, waits).values())
                gap = Counter({reason: count * MICROSECOND for reason, count in reasons.items()})
                gap["graph_saving_ns"] = (gap["launch_ns"] + gap["queued_ns"]) * bool(event and event.replay is None)
                gap["long_waits_ns"] = gap["graph_saving_ns"] * (gap["graph_saving_ns"] > MILLISECOND)
                gap["stalls"] = int(gap["stall_ns"] > 0)
                parts.update(gap)
                longest = max(longest, then - now)
                for path in event.above if event else [()]:
                    charged[path].update(gap)
        windows[number].append(parts)
    means = Counter()
    for step in windows.values():
        for parts in step:
            means.update({name: Fraction(time, len(step) * len(windows)) for name, time in parts.items()})
    return means, longest, charged


def check_idle(summary, events, waits):
    """For a trace whose replays are all whole."""
    means, longest, charged = idle_figures(events, waits)
    steps = summary["steps"]
    found = steps["idle"] | {name: steps[name] for name in ("graph_saving_ns", "long_waits_ns")}
    assert {name: (time, float(means[name])) for name, time in found.items() if abs(time - means[name]) > 0.501} == {}
    assert steps["longest_gap_ns"] == longest
    for row in summary["labels"]:
        fields = ("idle_launch_ns", "idle_sync_ns", "graph_saving_ns", "stalls", "stall_ns")
        expected = charged[tuple(row["path"])]
        assert {name: row[name] for name in fields} == {name: expected[name.removeprefix("idle_")] for name in fields}


def check_elapsed(summary, events, partial):
    steps = summary["steps"]
    elapsed, breakdown, idle = elapsed_figures(events, () if steps["unit"] == "trace" else partial)
    assert steps["elapsed"] == elapsed
    assert +Counter({tuple(row["path"]): row["idle_ns"] for row in summary["labels"]}) == idle
    if elapsed:
        assert all(abs(steps["breakdown"][name] - breakdown[name]) <= 0.501 for name in PARTS)
        assert abs(sum(steps["breakdown"].values()) - elapsed["mean_ns"]) <= 3
        assert abs(sum(steps["idle"].values()) - breakdown["idle_ns"]) <= 4
        for_cpu = steps["idle"]["launch_ns"] + steps["idle"]["sync_ns"]
        assert sum(row["time_ns"] for row in steps["cpu"]) == for_cpu
        assert steps["graph_saving_ns"] <= steps["breakdown"]["idle_ns"]


def graph_figures(events, names, partial, calls):
    """`names` is each replay's graph, and `calls` the start and duration of its launch, where that was recorded."""
    rows, durations, reach = defaultdict(Counter), defaultdict(dict), {}
    on_devices = grouped(events, "device").items()
    idle = {device: [(a, b) for a, b, running in moments(ran) if not running] for device, ran in on_devices}
    for number, replay in sorted(grouped(events, "replay").items()):
        start, end, device = min(e.start for e in replay), max(e.end for e in replay), replay[0].device
        since, reach[device] = reach.get(device, start), max(reach.get(device, end), end)
        if not replay[0].selected:
            continue
        called, took = calls.get(number, (start, 0))
        rows[names[number]].update(
            replays=1,
            partial_replays=int(number in partial),
            events=len(replay),
            time_ns=sum(event.time for event in replay),
            launches=int(number in calls),
            launch_cpu_ns=took,
            launch_wait_ns=max(start - called, 0),
            gap_ns=sum(gap for _, gap in gaps(replay)),
            idle_before_ns=sum(b - a for a, b in idle[device] if since <= a and b <= start),
        )
        if number not in partial:
            durations[names[number]][number] = end - start
    return {
        name: {**row, "duration": spread(durations[name]) if durations[name] else None} for name, row in rows.items()
    }


def check(summary, events, names, partial, calls):
    """`summary` is the JSON, with figures per step and per replay."""
    rows = {tuple(row["path"]): row for row in summary["labels"]}
    assert {path: {field: row[field] for field in FIELDS} for path, row in rows.items()} == label_figures(events)
    for key in ("step", "replay"):
        ignored = () if key == "step" and summary["steps"]["unit"] == "trace" else partial
        found = {path: row[f"per_{key}"] for path, row in rows.items() if f"per_{key}" in row}
        assert found == spreads(events, key, ignored)
    graphs = {row["name"]: {key: value for key, value in row.items() if key != "name"} for row in summary["graphs"]}
    assert graphs == graph_figures(events, names, partial, calls)

    check_elapsed(summary, events, partial)

    root = rows[()]
    assert sum(row["time_ns"] for row in summary["categories"]) == root["time_ns"]
    assert sum(row["time_ns"] for row in summary["categories"] if row["name"] == "communication") == root["comm_ns"]
    assert sum(row["self_ns"] for row in rows.values()) == root["time_ns"]
    assert sum(summary["sources"].values()) == root["events"]
    assert all(row["exposed_ns"] <= row["busy_ns"] <= row["time_ns"] for row in rows.values())
