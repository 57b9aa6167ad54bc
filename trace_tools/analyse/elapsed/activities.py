"""The CPU's part of a step's account in a few names, such as `the DataLoader`, in place of a thousand paths.

Each path goes to the first of these that takes it:

1. An *activity* that we know by name, wherever it is called from. The outermost one in the path wins.
2. A piece of code that launches nothing, such as `decode_images`, if it is large.
3. A pause in code that does launch, if it is large: a first call's set-up, or code that the trace does not show.
4. What is left is the many small steps of launching work. A CUDA graph removes those.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from trace_tools.analyse.elapsed.account import Account, at_or_below
from trace_tools.model.op_info import is_bookkeeping, is_users_code
from trace_tools.model.paths import Path

LOADER, COMPILATION, CAPTURE, GARBAGE = "the DataLoader", "compilation", "recording graphs", "garbage collection"
ALLOCATOR, MODULE_LOADING, PROFILER = "allocating and freeing memory", "loading GPU code", "the profiler itself"
OUTPUT, COPY_CALLS, SYNC_CALLS = "logging and file output", "copy calls", "synchronising calls"
GRAPH_LAUNCH, LAUNCHING, UNRECORDED = "launching graphs", "launching work", "code that the trace does not show"

#: Each is searched for in a part of a path. A Python frame reads `file(line): function`.
_ACTIVITIES = {
    LOADER: r"^enumerate\(DataLoader\)|torch/utils/data/dataloader\.py\(\d+\): (__next__|__iter__)$",
    CAPTURE: r"^CUDAGraphNode\.record|^(cuda|cu|hip)(GraphInstantiate|Stream(Begin|End)Capture)"
    r"|torch/cuda/graphs\.py\(\d+\): (__enter__|__exit__|capture_begin|capture_end)$",
    COMPILATION: r"compile.* \(dynamo_timed\)$|^entire_frame_compile$|^dynamo$"
    r"|torch/_dynamo/convert_frame\.py\(\d+\): _compile$|^nvrtcCompile"
    r"|triton/compiler/compiler\.py\(\d+\): compile$|triton/runtime/autotuner\.py\(\d+\): _bench$"
    r"|benchmark_all_configs",
    GARBAGE: r"^Python GC$|^<built-in function collect>$",
    ALLOCATOR: r"^(cuda|hip)(Malloc(Host|Managed)?|Free(Host)?|Host(Alloc|Malloc|Free|Register))$"
    r"|^cuMem(Alloc|Free|HostAlloc|Create|Map|Unmap|Release|SetAccess)(_v\d)?$|_cuda_emptyCache>$",
    MODULE_LOADING: r"(Module|Function) Loading$|^(cu|hip)(Module|Library)Load",
    PROFILER: r"^Activity Buffer Request$|^Buffer Flush$|torch/profiler/profiler\.py\(\d+\): step$",
    OUTPUT: r"^logging/__init__\.py\(\d+\): _log$|^<built-in function (print|fsync)>$|^(f?write|writev|fflush|fsync)$"
    r"|^<built-in method (write|flush) of _io\.|torch/serialization\.py\(\d+\): save$",
    COPY_CALLS: r"^(cuda|cu|hip)Memcpy",
    SYNC_CALLS: r"^(cuda|cu|hip)\w*Synchronize",
    GRAPH_LAUNCH: r"^(cuda|cu|hip)GraphLaunch",
}
_ANY_ACTIVITY = re.compile("|".join(f"(?P<n{place}>{text})" for place, text in enumerate(_ACTIVITIES.values())))
_FRAME = re.compile(r"(?:.*(?:site|dist)-packages/)?(?P<file>.*)\(\d+\): .*")
_EVALUATE = "autograd::engine::evaluate_function: "
_OP_OR_CALL = re.compile(r"aten::|<built-in |(cuda|cu|hip)[A-Z]")
#: An owner with less than this share of the wait for the CPU is not worth a name of its own.
_LARGE = 0.1


class CpuOwner(NamedTuple):
    #: An activity, or else the last part of `path`.
    name: str
    time: float
    #: The deepest path that has all of it or, of an activity in many places, the place with the most.
    path: Path
    #: Its time at exactly each path.
    paths: Counter[Path]


def cpu_owners(account: Account) -> list[CpuOwner]:
    """The largest first. They add up to the account's `cpu`."""
    known: dict[str, Counter[Path]] = defaultdict(Counter)
    pieces: dict[Path, Counter[Path]] = defaultdict(Counter)
    for path, time in account.cpu.items():
        if activity := activity_of(path):
            known[activity][path] = time
        else:
            outermost = next((path[:n] for n in range(1, len(path)) if path[:n] not in account.launching), path)
            # A range such as `## Call CompiledFxGraph f537j ##` says less than the one around it.
            while outermost[1:] and is_bookkeeping(outermost[-1]) and is_plumbing(outermost[-1]):
                outermost = outermost[:-1]
            pieces[outermost][path] = time
    owners = [CpuOwner(name, paths.total(), _main_place(paths), paths) for name, paths in known.items()]
    rest: Counter[Path] = Counter()
    totals, whole = at_or_below(account.cpu), account.cpu.total()
    for top, paths in pieces.items():
        pauses = Counter({path: account.cpu_pauses[path] for path in paths})
        own = pauses if top in account.launching or not top else paths
        least = _LARGE * whole
        if top in account.launching and top and is_op_or_call(top[-1]):
            # A busy machine takes the CPU away anywhere, and so most often in the ops that run most often.
            op = next((top[: depth + 1] for depth, part in enumerate(top) if part.startswith("aten::")), top)
            least = max(whole / 2, 0.8 * totals[op])
        if own.total() >= least:
            top = _past_plumbing(top, own)
            owners.append(CpuOwner(short_name(top[-1]) if top else UNRECORDED, own.total(), top, own))
            paths = paths - own
        rest.update(paths)
    if rest.total():
        owners.append(CpuOwner(LAUNCHING, rest.total(), (), rest))
    return sorted(owners, key=lambda owner: (-owner.time, owner.name))


def activity_of(path: Path) -> str | None:
    """As in `the DataLoader`, which is the same for every kind of loader. None where no part of the path is known."""
    return next(filter(None, map(_activity_of_part, path)), None)


@functools.lru_cache(maxsize=1 << 14)
def _activity_of_part(part: str) -> str | None:
    found = _ANY_ACTIVITY.search(part[:1000])
    return list(_ACTIVITIES)[int(str(found.lastgroup)[1:])] if found else None


def _main_place(paths: Counter[Path]) -> Path:
    """Where an activity begins, of all its places the one with the most time."""
    places: Counter[Path] = Counter()
    for path, time in paths.items():
        places[path[: 1 + next(depth for depth, part in enumerate(path) if _activity_of_part(part))]] += time
    return places.most_common(1)[0][0]


def is_op_or_call(part: str) -> bool:
    return bool(_OP_OR_CALL.match(part))


def _past_plumbing(top: Path, paths: Counter[Path]) -> Path:
    """A decorator's wrapper is no name for the function in it, nor is `<built-in function next>` for a generator."""
    totals = at_or_below(paths)
    inner = sorted(
        (path for path, time in totals.items() if len(path) >= len(top) and time >= 0.9 * totals[()]), key=len
    )
    return next((path for path in inner if path and not is_plumbing(path[-1])), top)


@functools.lru_cache(maxsize=1 << 14)
def is_plumbing(part: str) -> bool:
    """Whether it is a frame of Python's or torch's own, or one of torch's ranges. Those only lead from call to call."""
    if frame := _FRAME.fullmatch(part):
        return not is_users_code(frame["file"].removesuffix(".py").partition("/")[0]) or frame["file"] == "<string>"
    return part.startswith("<built-in") or (is_bookkeeping(part) and not part.startswith("Torch-Compiled Region"))


def readable(path: Path) -> Path:
    """Without plumbing, but for the innermost part and the one at which an activity begins."""
    begins = next((depth for depth, part in enumerate(path) if _activity_of_part(part)), None)
    kept = [part for depth, part in enumerate(path) if depth in (begins, len(path) - 1) or not is_plumbing(part)]
    # Autograd's engine opens an event around each node, and the node one of its own.
    return tuple(part for outer, part in zip(["", *kept], kept, strict=False) if outer != _EVALUATE + part)


def short_name(part: str) -> str:
    """A frame without its file's folders, as in `pipeline.py(31): decode_images`, and an autograd node by its name."""
    if frame := _FRAME.fullmatch(part):
        return part[part.rfind("/", 0, frame.end("file")) + 1 :]
    return part.removeprefix(_EVALUATE)


def callers(path: Path) -> Path:
    """The parts of a path that the user wrote or named."""
    return tuple(part for part in path if not is_plumbing(part) and not part.endswith("): <module>"))


def main_callee(owner: CpuOwner) -> str:
    """The innermost thing below an owner that has over half of its time, or nothing."""
    inner = [path for path, time in at_or_below(owner.paths).items() if 2 * time > owner.time]
    deepest = max(inner, key=len, default=())
    return short_name(deepest[-1]) if len(deepest) > len(owner.path) else ""
