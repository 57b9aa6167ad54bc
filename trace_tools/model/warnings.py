"""Warnings. Each kind of loss has a code, a count and an explanation. The codes are public: see the reference."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

#: Warnings about reading a trace.
READING = {
    "truncated": (
        "file",
        "cut off before the end. Everything up to the cut counts; copy or record it again for the rest.",
    ),
    "repaired_json": ("record", "not valid JSON, and repaired. `graphlabel annotate` writes a valid copy."),
    "unreadable_event": ("record", "damaged beyond repair, and left out. Record the trace again if that matters."),
    "impossible_event": (
        "record",
        "left out for an impossible time: 0, a negative duration, or one far longer than the trace.",
    ),
    "overlong_event": (
        "GPU event",
        "left out: still running after many later ones on the same stream had ended, so the recorded end is wrong.",
    ),
    "whole_graph": (
        "replay",
        "timed as a whole, so no kernel or label inside shows. Record with `nsys profile --cuda-graph-trace=node`.",
    ),
    "no_cuda_rows": ("recording", "without any kernel, copy or memset. Record with `nsys profile --trace=cuda,nvtx`."),
    "ascend_device": ("trace", "of an Ascend NPU, whose device events graphlabel cannot read. Use MindStudio Insight."),
    "mtia_device": ("trace", "of an MTIA accelerator, whose device events graphlabel cannot read."),
    "no_gpu_events": ("trace", "without any kernel, copy or memset. Profile with ProfilerActivity.CUDA."),
}

#: Warnings about giving events their labels.
LABELS = {
    "missing_launch": (
        "GPU event",
        "whose launch is not in the trace, so the ranges around it are unknown. "
        "To keep out earlier work, synchronize before the profiler starts.",
    ),
    "shared_correlation": (
        "GPU event",
        "left unlabelled because several launches share a correlation id, and nothing tells which made what. "
        "If this file merges processes, pass each one's trace as a file of its own.",
    ),
    "unlabelled_graph": (
        "replay",
        "of a graph that has no label map. Use `graphlabel run` or graphlabel.capture(), "
        "or give --labels a label map or a trace of the same step run eagerly.",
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
        "missing some records. The rest count in totals, but not in per-replay figures. If it is the first, "
        "synchronize before the profiler starts, and give that a warm-up step. Otherwise profile fewer steps.",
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

#: Warnings about `graphlabel run`.
RUN = {
    "nothing_to_profile": (
        "run",
        "in which no process replayed a CUDA graph (with --eager: called a model), so there is no trace. "
        "For a program with no graphs, pass --eager.",
    ),
    "window_not_reached": (
        "trace",
        "not written: the process ended before its window began. Lower --skip. A window does not begin inside "
        "backward() nor, on older versions of torch, outside the main thread.",
    ),
    "window_short": (
        "trace",
        "holding less than --replays asks for: the process ended, or started a profiler of its own. "
        "What the trace holds is complete. Lower --skip or --replays.",
    ),
    "window_lost": (
        "trace",
        "not written: the process was killed inside its window or outlived the program. "
        "Lower --replays, so that the window ends sooner.",
    ),
    "trace_unwritable": (
        "trace",
        "recorded but not written, for the reason that its process printed. Check that the folder of -o and the "
        "temporary folder (TMPDIR) are writable and have room.",
    ),
    "window_failed": (
        "trace",
        "not written, because profiling failed with the error that its process printed. To report it, run again with "
        "GRAPHLABEL_DEBUG=1.",
    ),
    "turned_off": (
        "run",
        "with GRAPHLABEL=0 in the environment, so nothing is labelled, whatever the options say. Unset it.",
    ),
    "own_profiler": (
        "trace",
        "not written, because the program was running a profiler of its own. If that is the PyTorch profiler, "
        "its traces carry the labels: leave out -o, and pass them to `graphlabel summarize`.",
    ),
}

#: Warnings about the figures of a summary.
FIGURES = {
    "origin_unknown": (
        "GPU event",
        "with no recorded op or source line. Capture with ops=True; for the source lines of eager kernels, "
        "profile with with_stack=True.",
    ),
    "no_shapes": (
        "GPU event",
        "with no recorded shapes, so with no FLOPs or bytes. Profile with record_shapes=True. For replays, capture "
        "with ops=True (GRAPHLABEL_OPS=1 in vLLM or SGLang), or pass --labels a trace of the capture that has shapes.",
    ),
    "no_nvtx_shapes": (
        "GPU event",
        "of a Nsight recording with no recorded shapes, so with no FLOPs or bytes. Run eager code inside "
        "torch.autograd.profiler.emit_nvtx(record_shapes=True). For replays, capture with ops=True (GRAPHLABEL_OPS=1 "
        "in vLLM or SGLang).",
    ),
    "unknown_peak": (
        "GPU event",
        "with rates but no ideal time, as the card's peak, or its peak for that dtype, is not known. "
        "Pass --peak-flops and --peak-bandwidth, as in 989e12 and 3.35e12.",
    ),
}

#: Warnings about choosing and writing files.
FILES = {
    "coarse_times": (
        "trace",
        "with times too large for Perfetto to read exactly from JSON. So that it drops nothing, a span that holds "
        "others may end a little late. Write .pftrace for exact times.",
    ),
    "unreadable_file": ("file", "left out, while the others count."),
    "cpu_only_file": ("trace", "with no GPU work, such as a server's frontend, left out:"),
    "duplicate_trace": ("trace", "left out, so that no work counts twice:"),
    "other_job": ("trace", "of another job than the rest, left out:"),
    "other_run": (
        "trace",
        "of a different run than the rest left out, as a mean would be true of neither. To compare two runs, use "
        "graphlabel diff.",
    ),
    "incomplete_rank": ("trace", "cut off, so that a rank seems to work and wait less than it did:"),
    "no_rank": ("trace", "with no rank left out, as the others are the ranks of one job:"),
    "rank_taken": (
        "trace",
        "with the rank of another process that ran at the same time, as in a second replica of a server. "
        "Each got a number that was free:",
    ),
}

#: Warnings about steps.
STEPS = {
    "unlike_steps": (
        "trace",
        "with another kind of step than the rest (a ProfilerStep, a replay or the whole trace), so per-step figures "
        "do not compare. Call the profiler's step() in every run, or pass --step-label.",
    ),
    "unlike_batches": (
        "trace",
        "with no engine step of the same kind, batch size and tokens in common, so no change can be stated. Profile "
        "both runs with the same requests.",
    ),
    "unmatched_steps": (
        "engine step",
        "left out, since the other run has none of the same kind, batch size and tokens. --by step shows every step.",
    ),
    "outside_steps": (
        "GPU event",
        "launched outside every step, and so missing from the figures per step. That is right for a program's set-up. "
        "For other work, call the profiler's step() after each step, or pass --step-label with a range around it.",
    ),
    "lost_events": (
        "launch call",
        "for a kernel or a graph with no GPU events: the profiler lost those records. Totals lack that work, and a "
        "step that it was in counts in no figure per step. Profile fewer steps, after a warm-up step.",
    ),
}

#: Warnings of `graphlabel memory`.
MEMORY = {
    "memory_not_recorded": (
        "graph",
        "captured without memory=True, and so missing from these figures. graphlabel.install(memory=True) records all.",
    ),
    "memory_events_missing": (
        "gap",
        "in the profiler's memory events, where the allocator's total moved with no event, as on a thread that is not "
        "profiled. The peak is right, but what those allocations hold counts as older than the trace.",
    ),
}

#: code -> (what is counted, what happened to those and what to do about it)
KINDS: dict[str, tuple[str, str]] = READING | LABELS | RUN | FIGURES | FILES | STEPS


@dataclass(frozen=True)
class TraceWarning:
    code: str
    count: int
    message: str


def notices(counts: Counter[str], kinds: dict[str, tuple[str, str]] = KINDS) -> tuple[TraceWarning, ...]:
    """The warnings for `counts`, in the order of `kinds`."""
    return tuple(
        TraceWarning(code, count, f"{count:,} {unit}{'' if count == 1 else 's'} {text}")
        for code, (unit, text) in kinds.items()
        if (count := int(counts[code]))
    )
