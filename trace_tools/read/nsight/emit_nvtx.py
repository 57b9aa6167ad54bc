"""The names that PyTorch's `emit_nvtx` gives its ranges, such as `aten::mm, seq = 1, op_id = 6, sizes = [[2, 4], ...]`.

It wraps every op, autograd node and `record_function` alike, so only the name tells which of them a range is.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_FIELDS = re.compile(
    rb", (?:(?:stashed )?seq = (\d{1,18})(?:, op_id = \d+)?|op_id = \d+|(?=sizes = \[))"
    rb"(?:(?:, )?sizes = (\[[][\d, -]*\]))?(?:, input_op_ids = |$)"
)
_NODE = re.compile(r"(?!autograd::engine).*(?:Backward\d*|CopySlices|CopyBackwards)|torch::autograd::.*")
_OP = re.compile(
    r"(?!FSDP::)\w+::[\w.]+|(?:autograd::engine|torch::autograd)::.*|triton_\w+|detach_?|record_param_comms"
    r"|TorchDynamo Cache Lookup|Torch-Compiled Region.*"
)
#: Ranges that torch.distributed opens with the tensors as inputs.
_COLLECTIVE = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):\w")

#: What repeats of a range's text: its name, its sizes or None, and whether it has a sequence number. The text of a
#: range that is not from `emit_nvtx` stays whole.
Stem = tuple[bytes, bytes | None, bool] | bytes


class RangeKind(NamedTuple):
    name: str
    is_op: bool = False
    #: An autograd node, which has the sequence number of its forward op.
    is_node: bool = False
    #: The dims of the op's inputs, as JSON.
    sizes: bytes = b"null"


def split(texts: list[bytes]) -> tuple[list[Stem], list[int]]:
    """The stem of each text, and its sequence number or -1. There are millions of texts, and few stems."""
    found = list(map(_FIELDS.search, texts))
    stems: list[Stem] = [
        (text[: fields.start()], fields[2], fields[1] is not None) if fields else text
        for text, fields in zip(texts, found, strict=True)
    ]
    return stems, [int(fields[1] or -1) if fields else -1 for fields in found]


def kind_of(stem: Stem) -> RangeKind:
    if isinstance(stem, bytes):
        return RangeKind(stem.decode(errors="replace"))
    name, sizes, is_numbered = stem[0].decode(errors="replace"), stem[1] or b"null", stem[2]
    has_tensors = re.search(rb"\d", sizes) and not _COLLECTIVE.match(name)
    is_op = bool(is_numbered or has_tensors or _OP.fullmatch(name))
    return RangeKind(name, is_op, is_op and bool(_NODE.fullmatch(name)), sizes)
