"""How the null device misbehaves. Each setting is an environment variable: `copies` is NULL_DEVICE_COPIES.

`environment(copies="kernel")` sets one for a new process, and `settings.copies = "kernel"` for this one.
"""

import os

#: The names. The first value in a comment is the default.
NAMES = {
    # The machine. Set these two for a new process only: its libraries remember the answers.
    "driver",  # 13010, the driver's CUDA version. With 0, torch works, but cuda-bindings finds no driver.
    "devices",  # 1, up to 8.
    # The driver's answers about a graph. See also gpu.fail_after.
    "node_order",  # "creation", "reversed" or "last two swapped".
    "walks_to_count",  # 1: counting takes time in proportion to the nodes, as with a real driver. With 0 it is free.
    "prunes_edges",  # 0. With 1, a stream that waits drops each dependency that another of its dependencies implies.
    # What the profiler makes of a replay.
    "ids",  # "full", as torch writes them; "low", with no graph id in the node id; or "none", as before torch 2.12.
    "copies",  # "event", "kernel", "two events" with one node id, or "two nodes" with two.
    "memsets",  # "event" or "kernel".
    "demangle_limit",  # Kineto's own. Names longer than this stay mangled.
    # (). The positions of the GPU records that are lost. As in CUPTI, they count from when the profiler is prepared, so
    # (0, 1, 2) falls on the spare kernels that graphlabel launches then. Negative ones count from the trace's end.
    "lost",
    "lost_launches",  # 0. How many of a trace's first launches have no launch event.
    "hide_rng_fills",  # 0. With 1, a trace lacks the two kernels that set the random generator before a replay.
    # For whoever works on the null device.
    "log",  # None. A file, which gets a line for each stub that is called, each spoilt capture and each illegal call.
}


def variables(**values):
    """The environment variables for these settings."""
    if unknown := values.keys() - NAMES:
        raise TypeError(f"the null device has no setting {min(unknown)!r}")
    return {_variable(name): _text(value) for name, value in values.items()}


def _variable(name):
    return f"NULL_DEVICE_{name.upper()}"


def _text(value):
    if isinstance(value, tuple | list | range):
        return " ".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)


class _ThisProcess:
    def __setattr__(self, name, value):
        os.environ.update(variables(**{name: value}))

    def snapshot(self):
        return {name: os.environ.get(name) for name in map(_variable, NAMES)}

    def restore(self, snapshot):
        for name, value in snapshot.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


settings = _ThisProcess()
