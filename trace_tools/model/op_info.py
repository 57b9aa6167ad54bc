"""Ops and ranges, described alike whether they were seen in a capture or in a profile.

The program that is being profiled imports this too, so it needs neither numpy nor torch.
"""

from __future__ import annotations

import re
import sys
from typing import NamedTuple


class OpInfo(NamedTuple):
    """What `--by op` and Perfetto show of the innermost op behind an event. Named as the fields of a map's node."""

    op: str | None = None
    #: Of the op's tensor inputs.
    shapes: tuple[tuple[int, ...], ...] | None = None
    dtypes: tuple[str, ...] | None = None
    #: The user's code, as `file:line`.
    source: str | None = None


#: The profiler's C++ names, from GCC and from Clang, that are not just torch's name in another case.
_CPP_DTYPES = {
    "double": "float64",
    "float": "float32",
    "c10::Half": "float16",
    "signed char": "int8",
    "short": "int16",
    "short int": "int16",
    "int": "int32",
    "long": "int64",
    "long int": "int64",
    "long long": "int64",
    "long long int": "int64",
    "__int64": "int64",
    "unsigned char": "uint8",
    "unsigned short": "uint16",
    "short unsigned int": "uint16",
    "unsigned int": "uint32",
    "unsigned long": "uint64",
    "long unsigned int": "uint64",
    "c10::complex<c10::Half>": "complex32",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}


def dtype_name(dtype: object) -> str:
    """torch's own name for a dtype: `bfloat16` for `torch.bfloat16`, for `c10::BFloat16` and for `bfloat16`."""
    name = str(dtype)
    if name in _CPP_DTYPES:
        return _CPP_DTYPES[name]
    return name.removeprefix("c10::").lower() if name.startswith("c10::") else name.removeprefix("torch.")


_NOT_THE_USERS = sys.stdlib_module_names | {"torch", "triton", "graphlabel"}


def is_users_code(module: str) -> bool:
    """Whether a line of this module, such as `vllm.attention.layer`, is worth naming as the source of an op."""
    return module.partition(".")[0] not in _NOT_THE_USERS


_BOOKKEEPING = re.compile(
    "|".join(
        (
            r"ProfilerStep#\d+",
            r"## Call CompiledFxGraph .* ##",
            r"## process_group:init ##",
            r".* \(dynamo_timed\)",
            r"Torch-Compiled Region(: .*)?",
            r"TorchDynamo Cache Lookup",
            r"Pregraph bytecode",
            r"AOTDispatcher Runtime Wrapper Prologue",
            r"(graph_\w+_)?inductor_wrapper_call",
        )
    )
)


def is_bookkeeping(range_name: str) -> bool:
    """Whether torch opened this range for its own machinery. Such a range says nothing of the model, so is no label.

    Ranges that name a part of the program, such as `Optimizer.step#AdamW.step` or `FSDP::all_gather`, are labels.
    """
    return _BOOKKEEPING.fullmatch(range_name) is not None
