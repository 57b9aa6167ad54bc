"""The batch size that an inference engine is capturing for, to tell its graphs apart."""

from __future__ import annotations

import sys
from types import FrameType

from graphlabel._torch_private import engines


def batch_suffix() -> str:
    size = engines.size_in_forward_context(sys.modules.get("vllm.forward_context"))
    # vLLM begins to capture a full graph before it sets its forward context, and SGLang has none.
    frame: FrameType | None = sys._getframe() if "vllm" in sys.modules or "sglang" in sys.modules else None
    while frame is not None and size is None:
        size, frame = engines.size_being_captured(frame), frame.f_back
    return f" (batch {size})" if isinstance(size, int) else ""
