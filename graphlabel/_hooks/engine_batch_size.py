"""The batch size that an inference engine is capturing for, to tell its graphs apart."""

from __future__ import annotations

import sys
from types import FrameType

# SGLang's graph runners take the size as the first argument of one of these methods.
_SGLANG_METHODS = ("capture_one_shape", "capture_one_batch_size")


def batch_suffix() -> str:
    size = _vllm_batch() or _sglang_batch()
    return f" (batch {size})" if isinstance(size, int) else ""


def _vllm_batch() -> object:
    context = getattr(sys.modules.get("vllm.forward_context"), "_forward_context", None)
    return getattr(getattr(context, "batch_descriptor", None), "num_tokens", None)


def _sglang_batch() -> object:
    frame: FrameType | None = sys._getframe() if "sglang" in sys.modules else None
    while frame is not None:
        code = frame.f_code
        if code.co_name in _SGLANG_METHODS and code.co_argcount > 1:
            return frame.f_locals.get(code.co_varnames[1])
        frame = frame.f_back
    return None
