"""How the simulator behaves. `environment(**settings)` sets these for a process; a test may change most of them."""

import json
import os
from dataclasses import dataclass

from . import VARIABLE


@dataclass
class Settings:
    #: The driver's CUDA version, or 0 for no driver. Fixed at start-up, because the bindings cache their lookups.
    driver: int = 13010
    #: Run a captured backward on a second thread, as CUDA does.
    backward_thread: bool = True
    #: A replay does the captured arithmetic again, on the CPU.
    replays_compute: bool = True

    # What the profiler makes of a replay.
    #: "full", "low" (no graph id in the node id) or "none" (torch before 2.12).
    ids: str = "full"
    #: Longer names stay mangled.
    demangle_limit: int = 8192
    #: "event", "kernel" or "two events".
    copies: str = "event"
    #: "event" or "kernel".
    memsets: str = "event"
    #: `replay()` launches two fill kernels for the random generator first.
    rng_fills: bool = False
    #: Positions, among all the GPU events of a trace, of those that are lost. Negative ones count from the end.
    lost: tuple = ()
    #: How many of a trace's first launches have no launch event.
    lost_launches: int = 0
    #: The profile has no CPU activity, so no markers.
    cuda_only: bool = False


settings = Settings(**json.loads(os.environ.get(VARIABLE, "{}")))
