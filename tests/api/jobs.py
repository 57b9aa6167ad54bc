"""Made-up ranks, and work that other processes must be able to import."""

import os

from tests.analyse.made_up import eager


def rank(folder, number, work, wait, steps=2, **header):
    step = [("fwd/attn", work), ("fwd/mlp", 50), ("sync", wait, "ncclDevKernel_AllReduce")]
    return eager(folder / f"rank{number}.json", [step] * steps, **header)


def time_or_death(labelled):
    """Ends the process that reads a file beside which lies a `.always` or a `.once`."""
    file = labelled.trace.origin
    if os.path.exists(file + ".once"):
        os.rename(file + ".once", file + ".happened")
        os._exit(1)
    if os.path.exists(file + ".always"):
        os._exit(1)
    return int(labelled.trace.gpu.duration.sum())
