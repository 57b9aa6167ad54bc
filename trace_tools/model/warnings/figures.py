"""Warnings about the figures of a summary."""

KINDS = {
    "origin_unknown": (
        "GPU event",
        "with no recorded op or source line. Capture with ops=True; for the source lines of eager kernels, "
        "profile with with_stack=True.",
    ),
}
