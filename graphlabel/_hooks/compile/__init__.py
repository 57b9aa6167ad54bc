"""Labels inside `torch.compile`. We add no node to any graph.

1. While Dynamo traces, each FX node is stamped with its path and its line of code (`dynamo`, `stamps`,
   `source_lines`). The stamps survive the compiler's rewrites (`rewrites`).
2. Whoever generates code from the graph writes each launch's stamps around it (`added_lines`): Inductor (`inductor`,
   `buffers`), FX itself (`fx_code`) or vLLM (`engine_backends`).
3. When that code runs and something is watching, the stamps become labels (`launches`).

A stamp does not say which instance of a module it is for, so one compilation serves every layer that would share it
without us (`roots`, `pieces`). Every cache of compiled code gets a key of ours, so that a hit has our lines
(`inductor`, `precompiled`, `engine_backends`).
"""

from __future__ import annotations

import contextlib
import sys

from graphlabel._core.warnings import warn_once
from graphlabel._hooks.compile import (
    added_lines,
    dynamo,
    engine_backends,
    fx_code,
    inductor,
    launches,
    precompiled,
    rewrites,
)
from graphlabel._torch_private import compiler

sys.modules[added_lines.STABLE_NAME] = launches

_HOLDER_FOR_LABELS = object()
#: The patches that carry stamps from Dynamo to the generated code. Labels, modules and source lines all need them.
_CARRY_STAMPS = (
    (dynamo.STAMPS, rewrites.PATCHES, inductor.PATCHES, fx_code.PATCHES, engine_backends.PATCHES)
    if compiler.CARRIES_METADATA
    else ()
)


def meet_label() -> None:
    """Called when Dynamo first traces a label. From then on, compiled code carries its labels."""
    for patches in (dynamo.LABELS, *_CARRY_STAMPS):
        patches.hold(_HOLDER_FOR_LABELS)
    if not compiler.CARRIES_METADATA:
        warn_once(
            "old_compiler",
            "before torch 2.10 a label inside compiled code does not reach Inductor's kernels. They get the labels "
            "around the compiled code. Upgrade torch, or put the label outside",
        )


def forget_labels() -> None:
    for patches in (dynamo.LABELS, *_CARRY_STAMPS):
        patches.release(_HOLDER_FOR_LABELS)


def following_lines() -> contextlib.ExitStack:
    """Stamps compiled code even where it has no label and no module, until the result is closed."""
    stack = contextlib.ExitStack()
    for patches in _CARRY_STAMPS:
        stack.enter_context(patches.held())
    return stack


def follow_modules(holder: object) -> None:
    for patches in (dynamo.MODULES, precompiled.PATCHES, *_CARRY_STAMPS) if _CARRY_STAMPS else ():
        patches.hold(holder)


def release_modules(holder: object) -> None:
    for patches in (dynamo.MODULES, precompiled.PATCHES, *_CARRY_STAMPS):
        patches.release(holder)
