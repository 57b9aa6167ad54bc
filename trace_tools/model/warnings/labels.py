"""Warnings about giving events their labels."""

KINDS = {
    "missing_launch": (
        "GPU event",
        "launched before the trace began, or with no CPU side recorded, so the ranges around the launch are unknown. "
        "Synchronize before the profiler starts. With PyTorch's, profile with ProfilerActivity.CPU too.",
    ),
    "shared_correlation": (
        "GPU event",
        "left unlabelled because several launches share a correlation id, and nothing tells which made what. "
        "If this file merges processes, pass each one's trace as a file of its own.",
    ),
    "unlabelled_graph": (
        "replay",
        "of a graph that has no label map. Capture it with graphlabel.capture(), run the program with "
        "`graphlabel run`, or pass --labels with a label map or with a trace of the same step run eagerly.",
    ),
    "map_mismatch": (
        "replay",
        "matching no graph in the label map, so given no label from it. The map is of other code or other shapes, "
        "or too many records were lost. Save the map in the run that is profiled.",
    ),
    "borrow_mismatch": (
        "replay",
        "matching nothing in the trace that --labels names, so given no label from it. That trace is of other code, "
        "or too many records were lost. Pass an eager run of the same step, or a profile of this graph's capture.",
    ),
    "borrow_limit": (
        "replay",
        "too costly to align with the trace that --labels names, so given no label from it. "
        "Pass a trace of a single step, or one that marks its steps with the profiler's step().",
    ),
    "borrow_unconfirmed": (
        "replay",
        "seen only once, and either shorter than the capture, or short or repetitive enough to be the rest of a longer "
        "graph. If records were lost, times are too low, and labels from an eager run may be a neighbouring layer's. "
        "Profile two or more steps.",
    ),
    "nothing_to_borrow": (
        "replay",
        "matching launches that have no ranges around them. Record the eager run or the capture with "
        "with_stack=True, which names the modules, or put record_function ranges in the code.",
    ),
    "damaged_lender": (
        "trace",
        "named by --labels with records cut off or unreadable, so some ranges may be missing from the borrowed labels. "
        "Copy or record it again.",
    ),
    "pickle_mismatch": (
        "replay",
        "matching no graph in the mark_kernels pickle, so given no label from it. A pickle holds only node ids: "
        "the trace needs them too (torch 2.12+), and must come from the same run.",
    ),
    "partial_replay": (
        "replay",
        "missing some records. The rest count in totals, but not in per-replay figures. The profiler drops records "
        "as it starts and when its buffers fill: give it a warm-up step, and profile fewer steps.",
    ),
    "ambiguous_graph": (
        "replay",
        "fitting several graphs, with no replay marker to tell which. To get markers, replay through "
        "CUDAGraph.replay() on the thread that is profiled, with ProfilerActivity.CPU enabled.",
    ),
    "ambiguous_label": (
        "GPU event",
        "fitting several labels, and given their deepest common ancestor. A label map with node ids settles this: "
        "capture with graphlabel on torch 2.12+ and a driver for CUDA 13.1+.",
    ),
    "search_limit": (
        "replay",
        "with too many look-alike parallel kernels to try every assignment. The labels given are right, "
        "but some may be shallower than the evidence allows.",
    ),
}
