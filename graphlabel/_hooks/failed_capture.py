"""Notes on torch's own exception, when a capture fails."""

from __future__ import annotations

import re
import shlex
import sys

import torch

from graphlabel._capture.recorder import Recorder
from graphlabel._core.frames import ancestry
from graphlabel._torch_private import runtime
from trace_tools.util.text import printable


def add_note(error: BaseException, text: str) -> None:
    """Python prints a note below the exception's message. Before 3.11 it has none, so the message itself grows."""
    text = f"graphlabel: {text}"
    if hasattr(error, "add_note"):
        if text not in getattr(error, "__notes__", ()):
            error.add_note(text)
    elif len(error.args) == 1 and isinstance(error.args[0], str) and text not in error.args[0]:
        error.args = (f"{error.args[0]}\n{text}",)


@runtime.untraced
def explain(error: BaseException | None, recorder: Recorder) -> None:
    """Says where a capture was when it failed, and how to find the other faults.

    Other errors get no note, such as a wrong shape or a lack of memory, which would be the same without a capture.
    """
    if not isinstance(error, RuntimeError) or isinstance(error, torch.cuda.OutOfMemoryError):
        return
    if not re.search("captur", str(error).partition("\n")[0], re.IGNORECASE):
        return
    frames = ancestry(recorder.frame_of_failure(error))
    path = "/".join(reversed([frame.name for frame in frames if frame.name is not None]))
    where = f"the capture failed in {printable(path)}" if path else "the capture failed"
    main = getattr(sys.modules.get("__main__"), "__spec__", None)
    program = ["-m", main.name.removesuffix(".__main__")] if main else sys.argv[:1]
    command = shlex.join(program) if program not in ([], [""], ["-c"]) else "PROGRAM"
    add_note(error, f"{where}. CUDA names only the first fault. To list them all, run: graphlabel check {command}")
