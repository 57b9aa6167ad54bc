"""Made-up inputs that grow in something other than their number of events. Each maker returns our arguments."""

from tests.support import cpu, gpu, graph, launch, write_map, write_trace

START = 1_000_000


def unmarked_graphs(folder, count):
    """Graphs that differ in their first kernel alone, replayed twice each, with no marker and no node id."""
    graphs, events = [], []
    for number in range(count):
        kernels = [f"first{number}", *(f"kernel{position}" for position in range(9))]
        graphs.append(graph(f"graph{number}", [(kernel, f"label{number}") for kernel in kernels]))
        for correlation in (1 + number, 1 + number + count):
            now = START + 100 * correlation
            events.append(launch(correlation, now, "cudaGraphLaunch"))
            events += [gpu(kernel, correlation, now + 5 + 7 * position, 6) for position, kernel in enumerate(kernels)]
    trace, labels = write_trace(folder / "graphs.json", events), write_map(folder / "labels.json", *graphs)
    return ["summarize", trace, "--labels", labels]


def steps_with_own_labels(folder, count):
    events = []
    for step in range(count):
        events += [cpu(f"ProfilerStep#{step}", START + 20 * step, 19), *_labelled_kernel(f"request {step}", step)]
    return ["summarize", write_trace(folder / "steps.json", events), "--per-step"]


def ranks_with_own_labels(folder, count):
    for rank in range(count):
        events = [event for number in range(50) for event in _labelled_kernel(f"rank {rank} part {number}", number)]
        write_trace(folder / f"rank{rank}.json", events, distributedInfo={"rank": rank})
    return ["summarize", folder, "--jobs", 1]


def _labelled_kernel(label, number):
    now = START + 20 * number
    return [cpu(label, now + 1, 6), launch(number + 1, now + 2), gpu("kernel", number + 1, now + 5, 6)]


#: What grows, its maker, and its usual size.
INPUTS = [
    ("Graphs without markers or ids", unmarked_graphs, 200),
    ("Steps with a label of their own", steps_with_own_labels, 6000),
    ("Ranks with 50 labels of their own", ranks_with_own_labels, 100),
]
