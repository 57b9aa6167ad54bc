"""Ops that cannot be captured, because they wait for the GPU or copy pageable memory, and made-up results for them."""

from __future__ import annotations

from collections import Counter
from types import FrameType
from typing import Any, NamedTuple

import torch

from graphlabel._check import stack
from graphlabel._check.report import FaultCode
from graphlabel._check.source import source_file
from graphlabel._torch_private import checking

_NOT_YET = "During a capture nothing has been computed yet, so CUDA refuses."
_FIXED_SHAPE = (
    "Keep the shape fixed: use torch.where or masked_fill in place of a mask, pad to the largest size, or give "
    "torch.nonzero_static a size."
)


class Obstacle(NamedTuple):
    code: FaultCode
    message: str
    remedy: str


def _shape_from_values(what: str, remedy: str) -> Obstacle:
    return Obstacle("sync", f"{what} waits for the GPU, to learn the size of its result. {_NOT_YET}", remedy)


_READS_NUMBER = Obstacle(
    "sync",
    f"A GPU tensor is turned into a Python number, as by .item(), so the host waits for the GPU. {_NOT_YET}",
    "Keep it a tensor, and read it after the replay. To index with it, use index_select or index_copy_.",
)
READS_CONDITION = Obstacle(
    "sync",
    f"A GPU tensor is used in a Python condition, so the host waits for the GPU. {_NOT_YET}",
    "Compute both sides and choose with torch.where. If it only checks the data, do that after the replay.",
)
_VALIDATES = READS_CONDITION._replace(remedy="Pass validate_args=False to the distribution.")
_COPIES_TO_HOST = Obstacle(
    "sync",
    f"A GPU tensor is copied to the host, as by .cpu() or .tolist(), which waits for the GPU. {_NOT_YET}",
    "Copy it after the replay, or into a pinned tensor with non_blocking=True.",
)
_BLOCKING_COPY = Obstacle(
    "sync",
    "This copy between pinned memory and the GPU waits for its own end, which CUDA refuses during a capture.",
    "Pass non_blocking=True.",
)
PAGEABLE_COPY = Obstacle(
    "pageable_copy",
    "Data is copied between the GPU and ordinary, pageable memory, as by torch.tensor(..., device=...) or "
    "x[i] = 1.0. A graph can copy only to and from pinned memory.",
    "Make the tensor on the GPU once, before the capture, for example as a buffer, and write numbers with fill_. "
    "If the data changes, copy it from a pinned tensor with non_blocking=True.",
)
_HOST_INDEX = Obstacle(
    "pageable_copy",
    "A list or a CPU tensor, used as an index, is copied to the GPU from pageable memory. A graph cannot do that.",
    "Make the index a GPU tensor before the capture, or use a slice.",
)
PRINTS = Obstacle(
    "sync", f"Printing a GPU tensor waits for its values. {_NOT_YET}", "Keep the tensor, and print it after the replay."
)
LISTS_TENSORS = Obstacle(
    "sync",
    f"A tensor is built from a list of GPU tensors, whose values the host reads one by one. {_NOT_YET}",
    "Use torch.stack.",
)
_MASK = _shape_from_values("Indexing with a boolean mask", _FIXED_SHAPE)
_UNIQUE = _shape_from_values("unique", "Count into a tensor of fixed size with scatter_add_, or sort.")
#: Ops that wait whatever their arguments are.
_ALWAYS = {
    "nonzero": _shape_from_values("nonzero, or torch.where with one argument,", _FIXED_SHAPE),
    "masked_select": _shape_from_values("masked_select", _FIXED_SHAPE),
    "bincount": _shape_from_values("bincount", "Count into zeros of a fixed size with scatter_add_."),
    **dict.fromkeys(("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"), _UNIQUE),
    "_linalg_check_errors": Obstacle(
        "sync",
        f"This function of torch.linalg waits for the GPU, to see whether it succeeded. {_NOT_YET}",
        "Use its _ex form, such as torch.linalg.inv_ex, and look at `info` after the replay.",
    ),
}
_COMPARES = Obstacle(
    "sync",
    f"torch.equal and torch.allclose give a Python bool, so the host waits for the GPU. {_NOT_YET}",
    "Use (a == b).all() or torch.isclose(a, b).all(), and read that after the replay.",
)
_REPEATS = _shape_from_values("repeat_interleave with a tensor of counts", "Pass output_size.")
COLD_COMPILER = Obstacle(
    "sync",
    "Code is compiled or tuned inside the capture, which must wait for the GPU.",
    "Run this code before the capture, with the same shapes.",
)
DEFAULT_STREAM = Obstacle(
    "unjoined_stream",
    "The default stream would have to take part in the capture, which it cannot.",
    "Use a side stream in its place. If this is backward, build DDP and run the warm-up on a side stream, and keep no "
    "loss from an earlier step.",
)
_SEEDS = Obstacle(
    "frozen_value",
    "The state of the GPU's random generator is read or set here. A replay could not repeat that, so torch refuses.",
    "Seed before the capture. For a checkpoint, pass preserve_rng_state=False.",
)
_REFUSALS = {"compiler": COLD_COMPILER, "default stream": DEFAULT_STREAM, "generator": _SEEDS, "copy": PAGEABLE_COPY}
_PUTS = ("index_put", "index_put_", "_index_put_impl_", "_unsafe_index_put")


def waits_inside(what: str) -> Obstacle:
    return Obstacle(
        "sync",
        f"{what} waits for the GPU, or makes another call that CUDA refuses during a capture.",
        "If it does that only the first time, run it once before the capture. Otherwise move it out of the capture, or "
        "use ops that keep their results on the GPU.",
    )


def foreseen(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Obstacle | None:
    """What stands in the way of an op with a GPU tensor among its arguments or results, where these alone prove it."""
    if name == "copy_":
        return _copy(args[1], args[0].device, args[0], len(args) > 2 and args[2])
    if name == "_to_copy":
        return _copy(args[0], kwargs.get("device") or args[0].device, None, kwargs.get("non_blocking", False))
    if name == "_local_scalar_dense":
        return _reading(args[0])
    if name in _ALWAYS:
        return _ALWAYS[name] if args[0].numel() else None
    if name in ("equal", "allclose"):
        may_differ = name == "allclose" or (args[0].shape == args[1].shape and args[0].data_ptr() != args[1].data_ptr())
        return _COMPARES if may_differ and args[0].numel() else None
    if name == "repeat_interleave":
        return _REPEATS if kwargs.get("output_size") is None and args[0].numel() else None
    if name == "index" or name in _PUTS:
        return _MASK if any(map(_is_gpu_mask, args[1])) and not _is_masked_fill(name, args) else None
    return None


def refused(name: str, error: Exception) -> Obstacle | None:
    """What stood in the way of an op, if torch has refused it before CUDA could."""
    if checking.is_refused_copy(error):
        return _HOST_INDEX if name == "index" else PAGEABLE_COPY
    return waits_inside(f"The op {name}") if checking.is_refused_wait(error) else None


def refused_outright(error: BaseException) -> Obstacle | None:
    """The same for an error that has ended a capture, since it came from outside any op."""
    kind = checking.kind_of_refusal(error)
    return None if kind is None else _REFUSALS[kind]


def _copy(
    source: torch.Tensor, device: torch.device, target: torch.Tensor | None, non_blocking: bool
) -> Obstacle | None:
    """Whether a non-blocking copy is refused depends on the version of torch, so that is left to torch."""
    if non_blocking or not source.numel() or {source.device.type, device.type} != {"cpu", "cuda"}:
        return None
    host = target if source.is_cuda else source
    if host is not None and host.is_pinned():
        return _BLOCKING_COPY
    return _COPIES_TO_HOST if source.is_cuda else PAGEABLE_COPY


def _reading(tensor: torch.Tensor) -> Obstacle:
    frame = _asking_frame()
    if stack.module_of(frame).startswith("torch.distributions"):
        return _VALIDATES
    is_condition = tensor.dtype == torch.bool or source_file(frame.f_code.co_filename).is_condition(frame.f_lineno)
    return READS_CONDITION if is_condition else _READS_NUMBER


def _asking_frame() -> FrameType:
    """The Python code that called the op, be it the user's or torch's."""
    frames = list(stack.outwards())
    between = ("graphlabel", "torch._ops", "torch._tensor", "torch._dynamo", "torch._compile", "torch.utils._device")
    return next((frame for frame in frames if not stack.module_of(frame).startswith(between)), frames[-1])


def _is_gpu_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.is_cuda and index.dtype in (torch.bool, torch.uint8) and index.numel() > 0


def _is_masked_fill(name: str, args: tuple[Any, ...]) -> bool:
    """torch runs `x[mask] = 0.0` as `masked_fill_`, which needs no count of the mask."""
    if name == "index":
        return False
    indices, value, accumulates = [index for index in args[1] if index is not None], args[2], len(args) > 3 and args[3]
    return len(indices) == 1 and value.numel() == 1 and not value.is_cuda and not accumulates


class StandIns:
    """Results of the right type and shape, made without the GPU, with which a program is likely to go on.

    A number is 1, which suits a size, an index and a divisor. Every element of a mask counts as true.
    """

    def __init__(self) -> None:
        self._visits: Counter[tuple[str, int]] = Counter()

    @property
    def most_visits(self) -> int:
        return max(self._visits.values(), default=0)

    def result(self, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], device: int) -> Any:
        if name in ("_local_scalar_dense", "equal", "allclose"):
            return self._number(args[0].dtype if name == "_local_scalar_dense" else torch.bool)
        if name == "_linalg_check_errors":
            return None
        if name in _PUTS or name == "copy_":
            return args[0] if name.endswith("_") else torch.empty_like(args[0])
        if (shapes := _shapes_from_values(name, args, kwargs)) is not None:
            results = [args[0].new_empty(shape, dtype=dtype) for shape, dtype in shapes]
            return results[0] if len(results) == 1 else tuple(results)
        if name == "index":
            args = args[0], [part for index in args[1] for part in _as_positions(index)]
        return _by_shapes_alone(op, args, kwargs, device)

    def _number(self, dtype: torch.dtype) -> Any:
        frame = _asking_frame()
        file, line = frame.f_code.co_filename, frame.f_lineno
        self._visits[file, line] += 1
        if dtype == torch.bool:
            return source_file(file).answer_that_goes_on(line, self._visits[file, line] - 1)
        # `while error.item() > tolerance` must end too, so now and then the number is 0.
        value = int(self._visits[file, line] % 2 == 1 or not source_file(file).is_condition(line))
        return float(value) if dtype.is_floating_point or dtype.is_complex else value


def _shapes_from_values(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[Any, Any]] | None:
    """The shape and dtype of each result of an op whose shapes depend on values."""
    if name not in _ALWAYS and name != "repeat_interleave":
        return None
    first = args[0]
    if name == "nonzero":
        return [((first.numel(), first.dim()), torch.long)]
    if name == "masked_select":
        return [((first.numel(),), first.dtype)]
    if name == "repeat_interleave":
        return [((kwargs.get("output_size") or first.numel(),), first.dtype)]
    if name == "bincount":
        weights, length = args[1] if len(args) > 1 else None, args[2] if len(args) > 2 else 0
        return [((max(length, 2),), torch.long if weights is None else weights.dtype)]
    dim = args[1] if "_dim" in name else args[3] if name == "unique_consecutive" and len(args) > 3 else None
    count = (first.numel() if dim is None else first.shape[dim],)
    values, inverse = (count, first.shape) if dim is None else (first.shape, count)
    return [(values, first.dtype), (inverse, torch.long), (count, torch.long)][: 2 if name == "_unique" else 3]


def _as_positions(index: torch.Tensor | None) -> list[torch.Tensor | None]:
    if index is None or index.dtype not in (torch.bool, torch.uint8):
        return [index]
    return [torch.empty(index.numel(), dtype=torch.long, device="meta")] * index.dim()


def _by_shapes_alone(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], device: int) -> Any:
    originals: dict[int, torch.Tensor] = {}

    def without_data(tensor: torch.Tensor) -> torch.Tensor:
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        originals[id(twin)] = tensor
        return twin

    def with_data(twin: torch.Tensor) -> torch.Tensor:
        if id(twin) in originals:  # The op works in place.
            return originals[id(twin)]
        made = torch.empty_strided(twin.shape, twin.stride(), dtype=twin.dtype, device=home)
        return made if made.is_cuda else made.fill_(1)

    home = kwargs.get("device") or torch.device("cuda", device)
    twin_args, twin_kwargs = checking.map_only(torch.Tensor, without_data, (args, kwargs))
    twin_kwargs |= {key: value for key, value in (("device", "meta"), ("generator", None)) if key in kwargs}
    return checking.map_only(torch.Tensor, with_data, op(*twin_args, **twin_kwargs))


def even_split(tensor: torch.Tensor, sizes: list[int], dim: int = 0) -> list[torch.Tensor]:
    """For `x.split(counts.tolist())`, whose made-up counts do not add up."""
    return list(tensor.tensor_split(len(sizes), dim))
