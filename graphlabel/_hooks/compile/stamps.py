"""The label paths that an FX node carries through compilation, in the custom metadata that torch copies along."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch

_KEY = "graphlabel"

#: A name, its meta, and where it comes from. A "root" is a module whose place in the model is not known.
Step = tuple[str, "dict[str, Any] | None", Literal["label", "module", "root"]]
Path = Sequence[Step]


def write(node: torch.fx.Node, paths: Sequence[Path]) -> None:
    """A node has several paths once it has replaced several nodes."""
    node.meta["custom"] = {**node.meta.get("custom", {}), _KEY: json.dumps(paths)}


def text(node: torch.fx.Node) -> str | None:
    stamp: str | None = node.meta.get("custom", {}).get(_KEY)
    return stamp


def read(nodes: Iterable[torch.fx.Node]) -> list[Path]:
    """The distinct paths of the nodes that compute something. One with no stamp could be from anywhere."""
    stamps = {text(node) or "[[]]" for node in nodes if _computes(node)}
    return [json.loads(path) for path in sorted({json.dumps(path) for stamp in stamps for path in json.loads(stamp)})]


def _computes(node: torch.fx.Node) -> bool:
    """Inputs and views cost nothing, and are shared between labels."""
    is_view = getattr(node.target, "is_view", False)
    return node.op == "call_function" and not is_view and getattr(node.target, "__name__", None) != "getitem"
