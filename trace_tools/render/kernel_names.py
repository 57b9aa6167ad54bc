"""Kernel names without the templates, namespaces and parameters that make them unreadable."""

from __future__ import annotations

import functools
import re

# PyTorch and CUTLASS run most ops through a few generic kernels, whose template arguments say what they do.
_GENERIC = re.compile(r"elementwise_kernel|^reduce_kernel|multi_tensor_apply_kernel|^Kernel2?$|^(device_)?kernel$")
_WRAPPERS = re.compile(r"^(gpu_kernel|gpu_index|[AB]?(Un|Bin)aryFunctor|ReduceOp|func_wrapper|.*ListMetadata|enable_)")
_TELLING = re.compile(r"(?i)functor|kernel|ops?$|_impl|_cuda|^cutlass_|gemm|gemv|flash")


@functools.lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """`void at::native::foo<4, Bar<float>>(int, float*)` is `foo`, or `Bar (foo)` where `foo` says too little."""
    text = name[:4096].replace("(anonymous namespace)::", "")
    if not re.search(r"::|<|\w\(|^void ", text):
        return name
    # A return type may have template arguments of its own.
    text = re.sub(r"^std::enable_if<.*?>::type ", "", text)
    head = re.split(r"[<(]", text, maxsplit=1)[0]
    function = re.split(r"::| ", head.strip())[-1]
    if not function:
        return name
    if _GENERIC.search(function):
        words: list[str] = re.findall(r"[A-Za-z_]\w*\b(?!::)", text[len(head) :])
        if detail := next((word for word in words if _TELLING.search(word) and not _WRAPPERS.match(word)), None):
            if function.lower() in ("kernel", "kernel2", "device_kernel"):
                return detail
            return (
                f"{detail} ({function.removesuffix('_kernel').removeprefix('vectorized_').removeprefix('unrolled_')})"
            )
    return function
