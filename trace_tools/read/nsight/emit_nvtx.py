"""The names that PyTorch's `emit_nvtx` gives its ranges, such as `aten::mm, seq = 1, op_id = 6, sizes = [[2, 4], ...]`.

It wraps every op, autograd node and `record_function` alike, so only the name tells which of them a range is.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

_FIELDS = re.compile(
    r", (?:(?:stashed )?seq = (?P<seq>-?\d{1,18})(?:, op_id = \d+)?|op_id = \d+|(?=sizes = \[))"
    r"(?:(?:, )?sizes = (?P<sizes>\[[][\d, -]*\]))?(?:, input_op_ids = .*)?$"
)
_NODE = re.compile(r"(?!autograd::engine).*(?:Backward\d*|CopySlices|CopyBackwards)|torch::autograd::.*")
_OP = re.compile(
    r"(?!FSDP::)\w+::[\w.]+|autograd::engine::.*|triton_\w+|detach_?|record_param_comms"
    r"|TorchDynamo Cache Lookup|Torch-Compiled Region.*"
)
#: Ranges that torch.distributed opens with the tensors as inputs.
_COLLECTIVE = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):\w")


class NvtxName(NamedTuple):
    name: str
    is_op: bool = False
    is_node: bool = False
    #: Autograd's sequence number, which a backward node shares with its forward op.
    sequence_number: int = -1
    #: The dims of the op's inputs, as JSON.
    sizes: str = "null"


def parse(text: str) -> NvtxName:
    """Any other range's name is returned whole."""
    if not (fields := _FIELDS.search(text)):
        return NvtxName(text)
    name, sequence, sizes = text[: fields.start()], int(fields["seq"] or -1), fields["sizes"] or "null"
    is_op, is_node, may_be_op = _kind(name)
    has_tensors = bool(sizes.strip("[], nul"))
    is_op = is_op or sequence >= 0 or may_be_op and has_tensors
    return NvtxName(name, is_op, is_op and is_node, sequence, sizes)


@functools.lru_cache(1 << 12)
def _kind(name: str) -> tuple[bool, bool, bool]:
    is_op = bool(_OP.fullmatch(name)) or name.startswith("torch::autograd::")
    return is_op, bool(_NODE.fullmatch(name)), not _COLLECTIVE.match(name)
