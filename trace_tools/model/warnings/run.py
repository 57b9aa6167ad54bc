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
        "not written: the process was killed inside its window or outlived the program, or its profiler failed. "
        "Lower --replays, so that the window ends sooner.",
    ),
    "own_profiler": (
        "trace",
        "not written, because the program was running a profiler of its own. If that is the PyTorch profiler, "
        "its traces carry the labels: leave out -o, and pass them to `graphlabel summarize`.",
    ),
}
