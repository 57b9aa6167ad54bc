"""Made-up graphs and replays of them whose true nodes are known, and a brute-force matcher."""

from tests.support import cpu, gpu, graph, launch, write_map, write_trace
from trace_tools.attribute.load import Labelling, load


def random_nodes(rng, size, streams, names, *, distinct_branches=False, copies=0.0, others=0.0):
    """Nodes as stream capture makes them: each follows its stream's last, and sometimes waits for another stream."""
    nodes, last = [], {}
    for index in range(size):
        stream = rng.randrange(streams)
        deps = {last[stream]} if stream in last else set()
        if last and rng.random() < 0.25:
            deps.add(rng.choice(list(last.values())))
        last[stream] = index
        roll = rng.random()
        kind = "other" if roll < others else rng.choice(["memcpy", "memset"]) if roll < others + copies else "kernel"
        name = f"k{rng.randrange(names)}" + (f"_on_{stream}" if distinct_branches else "")
        label = "/".join(f"{part}{rng.randrange(2)}" for part in "abc"[: rng.randrange(4)])
        fields = {"kind": kind, "deps": sorted(deps), "id": None, "bytes": None if kind == "kernel" else 4 + index}
        nodes.append((name if kind == "kernel" else None, label, fields))
    return nodes


def random_replay(rng, nodes, *, ties=False, drop=0.0, doubles=0.0):
    """`(start, node, category, name, args)` for each event of one legal schedule."""
    events, done = [], []
    for index, (name, _, fields) in enumerate(nodes):
        start = max((done[dep] for dep in fields["deps"]), default=0)
        kind = fields["kind"]
        for _ in range(0 if kind == "other" else 2 if kind != "kernel" and rng.random() < doubles else 1):
            start += rng.randrange(3) if ties else rng.randrange(1, 20) + (len(events) + 1) / 1000
            if kind == "kernel":
                events.append((start, index, "kernel", name, {}))
            elif rng.random() < 0.3:
                events.append((start, index, "kernel", f"{kind}32_post", {}))
            else:
                events.append((start, index, f"gpu_{kind}", kind.title(), {"bytes": fields["bytes"]}))
        done.append(start)
    losses = rng.choice(["start", "end", "anywhere"])
    events.sort(key=lambda event: event[0])
    lost = sum(rng.random() < drop for _ in events)
    if losses == "anywhere":
        return sorted(rng.sample(events, len(events) - lost), key=lambda event: event[0])
    return events[lost:] if losses == "start" else events[: len(events) - lost]


def label_replay(folder, graphs, events, marker=None):
    """The path and source that each of `events` gets, and the warnings. An event's duration identifies it."""
    trace = [launch(5, 10, "cudaGraphLaunch")] + (
        [cpu(f"graphlabel.replay:{marker}", 9, 5, "cpu_op")] if marker else []
    )
    for number, (start, _, category, name, args) in enumerate(events):
        trace.append(gpu(name, 5, round(100 + start, 3), number + 1, category, args=args))
    maps = write_map(folder / "labels.json", *(graph(key, nodes) for key, nodes in graphs.items()))
    with load(write_trace(folder / "trace.json", trace), Labelling.of(maps)) as (_, labelled):
        order = labelled.trace.gpu.duration.argsort()
        return [labelled.paths.parts[p] for p in labelled.path[order]], labelled.evidence[order], labelled.warnings


def path_of(node):
    return tuple(node[1].split("/")) if node[1] else ()


def every_assignment(nodes, events):
    """For each event of a graph of kernels, every node that some legal assignment gives it."""
    ancestors = []
    for _, _, fields in nodes:
        ancestors.append({a for dep in fields["deps"] for a in ancestors[dep] | {dep}})
    found = [set() for _ in events]

    def extend(chosen):
        if len(chosen) == len(events):
            for nodes_of_event, node in zip(found, chosen, strict=True):
                nodes_of_event.add(node)
            return
        start, _, _, name, _ = events[len(chosen)]
        for node in range(len(nodes)):
            too_late = any(node in ancestors[c] and events[i][0] < start for i, c in enumerate(chosen))
            if nodes[node][0] == name and node not in chosen and not too_late:
                extend([*chosen, node])

    extend([])
    return found
