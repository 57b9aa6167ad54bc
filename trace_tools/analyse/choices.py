"""The values that options can take. The command line imports this file for its help, so it imports nothing."""

from __future__ import annotations

from typing import Literal

#: `group_by.GROUPINGS` has the tree of each.
By = Literal["label", "graph", "step", "phase", "kernel", "category", "op", "source", "shape"]
Sort = Literal["time", "self", "backward", "calls", "name", "start", "busy", "exposed", "gap", "critical"]
MemorySort = Literal["peak", "kept", "grew", "allocated", "name"]
Gate = Literal["time", "elapsed"]
#: Steps, replays or devices, as in `"3-5"`, `3` or `range(3, 6)`.
NumbersLike = str | int | range
