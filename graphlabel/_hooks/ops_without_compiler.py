"""`ops=True` on a machine that cannot build the op observer."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler
from graphlabel._torch_private.op_mode import DYNAMO_IGNORES_MODES, OpMode


class _ThreadsMode(threading.local):
    mode: OpMode | None = None
    is_set_aside = False


_own = _ThreadsMode()


@contextlib.contextmanager
def watching(mode: OpMode) -> Iterator[None]:
    outer, _own.mode = _own.mode, mode
    mode.start()
    try:
        with contextlib.nullcontext() if DYNAMO_IGNORES_MODES else _STEP_ASIDE.held():
            yield
    finally:
        mode.stop()
        _own.mode, _own.is_set_aside = outer, False


def _switch_dynamo(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Stops watching ops for as long as Dynamo watches frames, or it would compile them again."""

    def switch(callback: Any) -> Any:
        previous = original(None)
        if (mode := _own.mode) is not None:
            if callback is not None:
                _own.is_set_aside |= mode.stop()
            elif _own.is_set_aside:
                _own.is_set_aside = False
                mode.start()
        original(callback)
        return previous

    return switch


_STEP_ASIDE = Patches("ops around compiled code", {compiler.SWITCH_DYNAMO: _switch_dynamo})
