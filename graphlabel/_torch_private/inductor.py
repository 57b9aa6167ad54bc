"""Private names of Inductor's scheduler and code generator. Importing this module does not import them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

# What we patch, as `module:attribute`.
CACHE_KEY = "torch._inductor.codecache:FxGraphHashDetails.__init__"
WRITE_LIBRARY_CALL = "torch._inductor.scheduler:Scheduler.codegen_extern_call"
WRITE_KERNEL_CALL = "torch._inductor.codegen.wrapper:PythonWrapperCodegen.generate_kernel_call"
WRITE_CPU_KERNEL = "torch._inductor.codegen.cpp:CppScheduling.flush"
WRITE_ALLOCATION = "torch._inductor.codegen.wrapper:AllocateLine.codegen"
WRITE_REUSE = "torch._inductor.codegen.wrapper:ReuseLine.codegen"

# One such node draws the seeds of all random ops in a graph. It has the metadata of the first of them only.
_SHARED_SEEDS = ("inductor_seeds.default", "inductor_rand_eager_offsets.default")
_TEMPLATE_OPS = {f"aten::{name}" for name in ("mm", "addmm", "bmm", "baddbmm", "_int_mm", "_scaled_mm", "convolution")}


def notes_on_graph() -> dict[str, Any]:
    """Attributes of the graph whose code is being generated."""
    from torch._inductor.virtualized import V

    return vars(V.graph)


def writable_wrapper() -> Any:
    """The Python program that is being generated, or None for C++ and for a subgraph that several callers share."""
    from torch._inductor.graph import SubgraphLowering
    from torch._inductor.virtualized import V

    graph = V.graph
    plain = not (graph.cpp_wrapper or graph.fx_wrapper or graph.aot_mode or isinstance(graph, SubgraphLowering))
    return graph.wrapper_code if plain else None


def write_header(wrapper: Any, line: str) -> None:
    if not wrapper.header.contains(line):
        wrapper.header.writeline(line)


def write_line(wrapper: Any, line: str) -> None:
    wrapper.writeline(line)


def has_header(planned_line: Any, header: str) -> bool:
    """Whether the program that a line of memory planning belongs to has this line in its header."""
    return bool(planned_line.wrapper.header.contains(header))


def buffer_of(planned_line: Any) -> tuple[str, list[torch.fx.Node]]:
    """The variable that an allocation or a reuse defines, and the FX nodes whose value it is to hold."""
    buffer = getattr(planned_line, "reused_as", planned_line.node)
    if not hasattr(buffer, "get_origins"):  # A kernel's scratch space.
        return buffer.get_name(), []
    value = getattr(buffer, "fx_node", None) or buffer.get_origin_node()
    return buffer.get_name(), list(buffer.get_origins()) if value is None else [value]


def costliness(node: torch.fx.Node) -> int:
    """2 for a matrix product or a convolution, 1 for a reduction, and 0 for any other op."""
    if _op_name(node) in _TEMPLATE_OPS:
        return 2
    return int(any(tag.name == "reduction" for tag in getattr(node.target, "tags", ())))


def scheduled_now() -> list[Any]:
    """The scheduler node whose code is being generated."""
    from torch._inductor.virtualized import V

    node = getattr(V.graph.scheduler, "current_node", None)
    return [] if node is None else [node]


def scheduled_for_cpu(scheduling: Any) -> list[Any]:
    """The CPU backend gathers several scheduler nodes into one kernel."""
    return list(scheduling.kernel_group.scheduled_nodes)


def origins(scheduled: Iterable[Any]) -> Iterator[torch.fx.Node]:
    """The FX nodes that a kernel computes, or is computed for."""
    for part in _parts(scheduled):
        # A library call's `origins` include whatever was computed for its inputs, so take the call itself.
        call = getattr(part.node, "fx_node", None)
        for node in [call] if call is not None else part.node.get_origins():
            yield from node.users if getattr(node.target, "__name__", None) in _SHARED_SEEDS else [node]


def _parts(scheduled: Iterable[Any]) -> list[Any]:
    """A scheduler node may be a fusion of several."""
    return [part for node in scheduled for part in node.get_nodes()]


def template_call(scheduled: Sequence[Any]) -> tuple[str, list[object]] | None:
    """The op and its example arguments, if the kernel is Inductor's own matrix product or convolution."""
    templates = [part for part in _parts(scheduled) if part.is_template()]
    calls = [node for node in origins(templates) if _op_name(node) in _TEMPLATE_OPS]
    if len(calls) != 1:
        return None
    arguments = [value.meta.get("val") if isinstance(value, torch.fx.Node) else value for value in calls[0].args]
    return _op_name(calls[0]), arguments


def product_as_reduction(scheduled: Sequence[Any], reads: Sequence[TouchedBuffer]) -> tuple[list[Any], Any] | None:
    """M, K, N and the dtype, if the kernel is one product that Inductor wrote as `(a[:, :, None] * b).sum(1)`.

    It does that for a single row under `coordinate_descent_tuning`. A long sum takes two kernels with the same
    origins, so we take the one that reads the whole of `b`.
    """
    sums = {
        node
        for node in origins(scheduled)
        if _op_name(node) == "aten::sum" and str(node.meta.get("original_aten")) == "aten.mm.default"
    }
    if len(sums) != 1:
        return None
    terms: Any = sums.pop().args[0]
    sizes = list(terms.meta["val"].shape)
    weight = size_expression(sizes[1] * sizes[2])
    read = next((read for read in reads if size_expression(math.prod(read.sizes)) == weight), None)
    return None if read is None or read.elements is not None else (sizes, read.dtype)


def has_template(scheduled: Sequence[Any]) -> bool:
    return any(part.is_template() for part in _parts(scheduled))


def _op_name(node: torch.fx.Node) -> str:
    return str(node.target._schema.name) if isinstance(node.target, torch._ops.OpOverload) else ""


class TouchedBuffer(NamedTuple):
    """Sizes are SymPy expressions."""

    sizes: Sequence[Any]
    dtype: torch.dtype
    #: How many of its elements the kernel touches, or None for all.
    elements: Any


def touched_buffers(scheduled: Sequence[Any]) -> tuple[list[TouchedBuffer], list[TouchedBuffer]]:
    """What a kernel reads from memory, and what it writes there. Values that stay in registers are in neither."""
    from torch._inductor.virtualized import V

    parts = _parts(scheduled)
    writes = [access for part in parts for access in part.read_writes.writes]
    computed_here = {access.name for access in writes}
    reads = [access for part in parts for access in part.read_writes.reads if access.name not in computed_here]
    names: Any = {part.get_name() for part in parts}
    stays_in_registers = V.graph.scheduler.can_buffer_be_removed_through_fusion
    return _touched(reads), _touched(access for access in writes if not stays_in_registers(access.name, names))


def _touched(accesses: Iterable[Any]) -> list[TouchedBuffer]:
    from torch._inductor.dependencies import MemoryDep
    from torch._inductor.virtualized import V

    # Two accesses with one index touch the same elements. The other kinds of dependency only order kernels.
    counts: dict[str, dict[Any, Any]] = {}
    for access in accesses:
        if isinstance(access, MemoryDep):
            count = math.prod(access.size) if access.is_indirect() else access.get_numel()
            counts.setdefault(access.name, {})[access.index] = count
    touched = []
    for name, count_per_index in counts.items():
        # After a write in place, a buffer goes by a new name, which has no sizes.
        sizes = V.graph.get_buffer(V.graph.scheduler.mutation_real_name.get(name, name)).get_size()
        touched.append(TouchedBuffer(sizes, V.graph.get_dtype(name), _if_fewer(sum(count_per_index.values()), sizes)))
    return touched


def _if_fewer(elements: Any, sizes: Sequence[Any]) -> Any:
    import sympy  # type: ignore[import-untyped]
    from torch._inductor.virtualized import V

    whole = sympy.sympify(math.prod(sizes))
    elements = sympy.sympify(elements)
    return (
        None if V.graph.sizevars.statically_known_geq(elements, whole) else sympy.Min(elements, whole, evaluate=False)
    )


def size_expression(size: Any) -> str:
    """Python for a size, in terms of the variables of the generated code."""
    import sympy
    from torch._inductor.codegen.common import PythonPrinter
    from torch._inductor.virtualized import V

    size = size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)
    if isinstance(size, sympy.Min):
        return f"min({', '.join(map(size_expression, size.args))})"
    return str(PythonPrinter().doprint(V.graph.sizevars.simplify(size)))
