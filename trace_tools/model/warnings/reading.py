"""Warnings about reading a trace."""

KINDS = {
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
