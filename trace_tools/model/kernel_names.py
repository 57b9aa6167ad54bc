"""Kernel names, taken apart and made short. A name may be plain, C++ with templates, or mangled."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

#: Nothing past this many characters of a name is looked at.
_LONGEST = 4096

# PyTorch, CUTLASS and Composable Kernel run most ops through a few kernels, whose template arguments say what they do.
_GENERIC = re.compile(
    r"elementwise_(grid_stride_)?kernel|^reduce_kernel|multi_tensor_apply_kernel"
    r"|^(Kernel2?|(device_|trampoline_)?kernel|kentry(_pt)?)$"
)
_SAYS_NOTHING = ("kernel", "kernel2", "device_kernel", "trampoline_kernel", "kentry", "kentry_pt")
_WRAPPERS = re.compile(r"^(gpu_kernel|gpu_index|[AB]?(Un|Bin)aryFunctor|ReduceOp|func_wrapper|.*ListMetadata|enable_)")
_TELLING = re.compile(r"(?i)functor|kernel|ops?$|_impl|_cuda|^cutlass_|gemm|gemv|flash|fwd|bwd|_config$")
# A number in a mangled name is the length of the identifier after it, unless it is a value or refers back.
_MANGLED_TOKEN = re.compile(r"L[a-z]n?\d+E|[ST][\dA-Z]*_|DF16[b_]|Dv\d+_|(\d{1,4})")
#: The narrowest first, as a kernel in bf16 also names the float in which it adds up.
_DTYPES = {
    "fp8": r"(?i)float8|fp8|e4m3|e5m2",
    "bf16": r"(?i)bfloat16|bf16|DF16b",
    "fp16": r"(?i)half|f16",
    "fp64": r"\bdouble\b",
    "fp32": r"\bfloat\b",
    "int64": r"[<(]long\b",
}


#: CUDA's `int4` is a vector of four integers, so only a longer word that holds it counts. Marlin, AWQ and GPTQ kernels
#: exist only for quantised weights, and cuBLAS calls its FP8 kernels `nvjet_qq...`.
_QUANTISED = re.compile(
    r"(?i)float[48]|fp[48]|e4m3|e5m2|e2m1|w[48]a(4|8|16)|marlin|machete|awq|gptq|[48]bit|int8(?!_t)|_int4|int4[_b]"
    r"|[is]8[is]8|^nvjet_(sm\d+_)?qq|^Cijk_\w+?_\w+?_(F8|B8|I8)"
)


class KernelName(NamedTuple):
    """`void at::native::foo<4, ns::Bar>(int)` has the scopes `at` and `native`, the function `foo` and `ns::Bar`."""

    scopes: tuple[str, ...]
    function: str
    #: What follows the function's name, if that is one of the generic kernels. Else nothing.
    arguments: str


@functools.lru_cache(maxsize=4096)
def _parse(name: str) -> KernelName:
    # A SYCL kernel, as on Intel's GPUs, goes by the name of a type.
    symbol = re.sub(r"^_ZTS", "_Z", name).removeprefix("typeinfo name for ")
    identifiers, rest = _split_mangled(symbol) if symbol.startswith("_Z") else _split_plain(symbol)
    if not identifiers or not identifiers[-1]:
        return KernelName((), name, "")
    *scopes, function = identifiers
    return KernelName(tuple(scopes), function, rest if _GENERIC.search(function) else "")


def parse_name(name: str) -> KernelName:
    return _parse(name[:_LONGEST])


def _split_plain(name: str) -> tuple[list[str], str]:
    text = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "")  # the second is Nsight's spelling
    if not re.search(r"::|<|\w\(|^void ", text):
        return [name], ""
    # A return type may have template arguments of its own.
    text = re.sub(r"^std::enable_if<.*?>::type ", "", text)
    head = re.split(r"[<(]", text, maxsplit=1)[0]
    return head.strip().rpartition(" ")[2].split("::"), text[len(head) :]


def _split_mangled(name: str) -> tuple[list[str], str]:
    """`_ZN5aiter7rmsnormI3FooEEvPf` is `aiter` and `rmsnorm`, with `Foo` after them."""
    own: list[str] = []
    later: list[str] = []
    is_nested = name.startswith("_ZN")
    at = 2 + is_nested
    while token := _MANGLED_TOKEN.search(name, at):
        follows_on = name[at : token.start()] in ("", "L") and not later and (is_nested or not own)
        at = token.end() + int(token[1] or 0)
        if token[1] and at <= len(name):
            (own if follows_on else later).append(name[token.end() : at])
        elif not later:
            later.append("")
    return [identifier for identifier in own if not identifier.startswith("_GLOBAL__N")], " ".join(later)


def short_name(name: str) -> str:
    """`void at::native::foo<4, Bar<float>>(int, float*)` is `foo`, or `Bar (foo)` where `foo` says too little."""
    _, function, arguments = parse_name(name)
    words: list[str] = re.findall(r"[A-Za-z_]\w*\b(?!::)", arguments)
    detail = next((word for word in words if _TELLING.search(word) and not _WRAPPERS.match(word)), None)
    if detail is None:
        return function
    if function.lower() in _SAYS_NOTHING:
        return detail
    return f"{detail} ({re.sub(r'^(vectorized|unrolled)_|_kernel.*', '', function)})"


def brief_name(name: str, width: int = 56) -> str:
    """The short name, cut after a whole word if it is still longer than `width`."""
    # hipBLASLt spells out a hundred settings. The layout and the tile are what people tell its kernels by.
    short = re.sub(r"^(Cijk_[A-Za-z]+_[A-Za-z]+)_.*?(_MT\d+x\d+x\d+)_.*", r"\1\2", short_name(name))
    if len(short) <= width:
        return short
    return (re.sub(r"[\W_]+[^\W_]*$", "", short[:width]) or short[: width - 1]) + "…"


def is_quantised(name: str) -> bool:
    """Whether the name shows types of 4 or 8 bits."""
    return _QUANTISED.search(name[:_LONGEST]) is not None


def distinct_short_names(names: Iterable[str], width: int = 56) -> dict[str, str]:
    """A brief name for each. Kernels that would share one also get what tells them apart, as in `Marlin [128]`."""
    sharing: defaultdict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        sharing[brief_name(name, width)].append(name)
    distinct = {group[0]: brief for brief, group in sharing.items() if len(group) == 1}
    taken = set(distinct.values())
    for brief, group in sharing.items():
        if len(group) > 1:
            group.sort()
            marked = [f"{brief} [{mark}]" if mark else brief for mark in _marks(group)]
            if len(set(marked) - taken) < len(group):
                numbered = (f"{brief} [variant {number}]" for number in itertools.count(1))
                marked = list(itertools.islice((each for each in numbered if each not in taken), len(group)))
            distinct.update(zip(group, marked, strict=True))
            taken.update(marked)
    return distinct


def _marks(names: Sequence[str]) -> list[str]:
    """Up to three things about each name that tell it from the others, the most meaningful first."""
    marks: list[tuple[str, ...]] = [()] * len(names)
    for feature in _features([name[:_LONGEST] for name in names]):
        longer = [(*mark, own) for mark, own in zip(marks, feature, strict=True)]
        if len(set(longer)) > len(set(marks)):
            # Only those that still have a twin need more.
            twins = Counter(marks)
            marks = [new if twins[old] > 1 else old for old, new in zip(marks, longer, strict=True)]
            if len(set(marks)) == len(names) or max(map(len, marks)) == 3:
                break
    return [" ".join(filter(None, mark)) for mark in marks]


def _features(names: Sequence[str]) -> Iterator[list[str]]:
    """Each name's dtype, how it walks through memory, and then its words from first to last."""
    yield [next((short for short, spelt in _DTYPES.items() if re.search(spelt, name)), "") for name in names]
    yield [next(iter(re.findall("vectorized|unrolled", parse_name(name).function)), "") for name in names]
    # A mangled name has no words, but its template's numbers can be read: `Li256E` is 256.
    words = [re.findall(r"L[ijlmb](\d+)E" if name.startswith("_Z") else r"[^\W_]{1,20}", name) for name in names]
    yield from map(list, itertools.zip_longest(*words, fillvalue=""))
