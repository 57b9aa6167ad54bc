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
    "no_gpu_events": ("trace", "without any kernel, copy or memset. Profile with ProfilerActivity.CUDA."),
}
