"""Warnings about `graphlabel run`."""

KINDS = {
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
