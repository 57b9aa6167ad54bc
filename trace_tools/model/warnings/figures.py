"""Warnings about the figures of a summary."""

KINDS = {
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
