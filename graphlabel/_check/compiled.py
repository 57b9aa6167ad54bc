"""Why `reduce-overhead` skips a region, splits it, or records it again.

Each public method of `CompiledWatch` stands in for a function of torch's: see `graph_trees.EVENTS`.
"""

from __future__ import annotations

import gc
import itertools
import os
import re
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable
from types import FrameType
from typing import Any

import torch

from graphlabel._check import stack
from graphlabel._check.report import Findings, Site
from graphlabel._torch_private import graph_trees, inductor, runtime
from trace_tools.util.words import counted

Call = Callable[[], Any]

#: Two recordings are usual, as for a prompt and a token, or for a last and smaller batch.
_FEW = 3
#: With this many shapes and still no reuse, a program is not warming up a list of sizes.
_MANY_SHAPES = 16
#: The attribute under which compiled code carries its splits, into the compile cache too.
_SPLITS = "graphlabel_splits"

_SKIP_REMEDIES = {
    "mutated inputs": "If it is the same tensor in every call, mark it with torch._dynamo.mark_static_address, or make "
    "it a buffer of the module. Otherwise return a new tensor, and copy that outside the compiled code.",
    "cpu device": "Move that tensor, and the ops on it, to the GPU.",
    "multiple devices": "Compile the work of each device as a function of its own.",
    "re-recording limit": "Keep the same outputs alive from step to step, and clone those that you keep for longer.",
}
#: Reasons that are the program's own wish.
_WISHES = ("override_cudagraphs", "bisector", "symbolic shapes inputs", "dynamic shape ops", "custom partition op")
_SPLIT_REASONS = {
    "DeviceCopy": "A copy between the CPU and the GPU",
    "cpu": "An op on the CPU",
    "unbacked": "An op whose result's size or value the host must wait for",
    "unsafe": "An op that is marked as unsafe to capture",
}


class _RegionCalls:
    """The calls of one compiled region."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.calls = self.recordings = 0
        #: The shapes of its inputs, in the order in which they came, and the call that brought the last.
        self.shapes: dict[tuple[object, ...], None] = {}
        self.newest_shape_at = 0
        #: By function and position, the static inputs that it was recorded with, and their addresses then.
        self.static_inputs: dict[tuple[object, int], list[tuple[weakref.ref[torch.Tensor], int]]] = {}
        #: The calls that were recorded because such an input had moved.
        self.moves: list[int] = []
        self.moved_name = ""
        self.moved_at: Site | None = None
        self.other_recordings = 0
        #: What was last reported, so that the report is written only when it changes.
        self.verdict: object = None


class CompiledWatch:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._regions: dict[Hashable, _RegionCalls] = {}
        self._region_of: dict[Hashable, _RegionCalls] = {}
        self._skips = 0

    def run(self, call: Call, manager: Any, new_inputs: list[Any], function_id: Any) -> Any:
        region = self._note_call(manager, new_inputs, function_id)
        result = call()
        if region is not None:
            self._judge(region)
        return result

    @stack.never_fails
    def _note_call(self, manager: Any, inputs: list[Any], function_id: Any) -> _RegionCalls | None:
        """Backward is recorded as often as its forward, so it has nothing to add."""
        key = manager.device_index, function_id
        if (region := self._region_of.get(key)) is None:
            function = graph_trees.describe(manager, function_id)
            if function.is_backward:
                return None
            region = self._regions.setdefault(function.region, _RegionCalls(_call_site()))
            self._region_of[key] = region
            static = set(function.static_inputs)
            varying = (each for index, each in enumerate(inputs) if index not in static)
            shapes = tuple(tuple(each.shape) for each in varying if isinstance(each, torch.Tensor))
            numbers = tuple(each for each in inputs if isinstance(each, int))
            if (shapes, numbers) not in region.shapes:
                region.shapes[shapes, numbers] = None
                region.newest_shape_at = region.calls + 1
        region.calls += 1
        return region

    def record(self, call: Call, manager: Any, new_inputs: list[Any], function_id: Any) -> Any:
        self._note_recording(manager, new_inputs, function_id)
        return call()

    @stack.never_fails
    def _note_recording(self, manager: Any, inputs: list[Any], function_id: Any) -> None:
        """Layers that share compiled code bring other parameters, which is no move: the earlier ones are in place."""
        region = self._region_of.get((manager.device_index, function_id))
        if region is None:
            return
        region.recordings += 1
        moved, is_new = None, False
        for index in graph_trees.describe(manager, function_id).static_inputs:
            if isinstance(tensor := inputs[index], torch.Tensor):
                known = region.static_inputs.setdefault((function_id, index), [])
                in_place = [
                    (each, at) for each, at in known if (earlier := each()) is not None and earlier.data_ptr() == at
                ]
                if not any(at == tensor.data_ptr() for _, at in in_place):
                    is_new = True
                    moved = tensor if moved is None and len(in_place) < len(known) else moved
                    known[:] = [*in_place, (weakref.ref(tensor), tensor.data_ptr())]
        if moved is not None:
            self._note_move(region, moved)
        elif not is_new and graph_trees.is_recorded_here(manager, function_id):
            region.other_recordings += 1

    def _note_move(self, region: _RegionCalls, tensor: torch.Tensor) -> None:
        region.moves.append(region.calls)
        if len(region.moves) != _FEW - 1:
            return
        region.moved_name = _name_in_its_model(tensor)
        reference, address = weakref.ref(tensor), tensor.data_ptr()

        def has_moved() -> bool:
            return (now := reference()) is None or now.data_ptr() != address

        def found(site: Site) -> None:
            region.moved_at = site
            self._judge(region)

        stack.find_next_rise(has_moved, found, _calling_frame())

    @stack.never_fails
    def _judge(self, region: _RegionCalls) -> None:
        """A verdict is about the run so far. Recordings that have stopped coming are a hint again."""
        tally = f"{counted(region.recordings, 'recording')} in {counted(region.calls, 'call')}"
        if len(region.moves) + 1 >= _FEW:
            longest_gap = max(later - earlier for earlier, later in itertools.pairwise(region.moves[-8:]))
            goes_on = region.calls - region.moves[-1] <= longest_gap
            certain = len(region.moves) >= _FEW and goes_on and 2 * region.recordings > region.calls
            message = (
                f"reduce-overhead made {tally} of this region, because {region.moved_name} moves to a new address. "
                "Each recording costs time and memory, and torch sets no limit to these."
            )
            remedy = (
                "Change it in place, as with copy_ or mul_ under torch.no_grad(). Do not assign to it or to its .data."
            )
        elif len(region.shapes) >= _FEW:
            # A shape runs eagerly in its first call, is recorded in its second, and pays off only from its third.
            goes_on = region.calls - region.newest_shape_at < 2
            certain = len(region.shapes) >= _MANY_SHAPES and goes_on and region.calls < 2.5 * len(region.shapes)
            message = (
                f"This region was called with {len(region.shapes)} different shapes or integers, such as "
                f"{_differences(region.shapes)}. Each needs a graph of its own, so reduce-overhead has made "
                f"{counted(region.recordings, 'recording')}." + (" New ones still come, and few replay." * certain)
            )
            remedy = "Pad the inputs to a few fixed sizes, use a cache of fixed size, and pass counters as GPU tensors."
        elif region.other_recordings + 1 >= _FEW:
            certain = False
            message = (
                f"reduce-overhead made {tally} of this region, because the outputs of earlier graphs that it takes, or "
                "that are still alive, differ from call to call."
            )
            remedy = _SKIP_REMEDIES["re-recording limit"]
        else:
            return
        verdict = certain, region.recordings, len(region.shapes), region.moved_at
        if verdict != region.verdict:
            region.verdict, related = verdict, [("moved", region.moved_at)]
            self._findings.add(
                "rerecorded", region.site, message, remedy, certain=certain, related=related, replaces=region
            )

    def stay_eager(self, call: Call, manager: Any, function_id: Any) -> None:
        call()
        if graph_trees.has_warned_of_pending_backward(manager, function_id):
            message = (
                "This region cannot replay, because outputs of earlier calls still wait for a backward pass. To "
                "reduce-overhead, the step has never ended."
            )
            remedy = "Run inference under torch.no_grad(), or begin each step with cudagraph_mark_step_begin()."
            self._findings.add("graph_skipped", _call_site(), message, remedy, certain=False)

    def skip(self, call: Call, msg: str) -> None:
        self._note_skip(msg)
        call()

    @stack.never_fails
    def _note_skip(self, text: str) -> None:
        self._skips += 1
        reason, _, trace = re.sub(r"(skipping|disabling) cudagraphs? (due to )?", "", text).partition("Found from")
        reason, called_at = " ".join(reason.split()).rstrip(". "), _call_site()
        remedy = next((remedy for key, remedy in _SKIP_REMEDIES.items() if key in reason), None)
        if reason.startswith("mutated inputs"):
            reason = "it writes into one of its inputs, which would then be only the graph's copy of that input"
        self._findings.add(
            "graph_skipped",
            _users_line(_frames_in(trace)) or called_at,
            f"reduce-overhead replays no graph for this region. The reason: {reason}.",
            remedy or "Move the cause out of the compiled function, so that the rest can be recorded.",
            certain=not any(wish in reason for wish in _WISHES),
            related=[("called", called_at)],
        )

    def end_trace(self, call: Call, output_graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._note_graph_break(output_graph, kwargs.get("reason") or args[1])
        return call()

    @stack.never_fails
    def _note_graph_break(self, output_graph: Any, reason: Any) -> None:
        if (found := graph_trees.graph_break(output_graph, reason)) is not None:
            cause = found[0].strip().partition("\n")[0].rstrip(".")
            cause = "" if cause == "step_unsupported" else f" ({cause})"  # That is Dynamo's word for no reason.
            message = f"torch.compile breaks the graph here{cause}. Each side is recorded alone, with Python between."
            remedy = "Keep values on the GPU, or move this line out of the compiled code. fullgraph=True explains more."
            called_at = _call_site()
            site = _users_line(found[1]) or called_at
            self._findings.add("graph_split", site, message, remedy, certain=False, related=[("called", called_at)])

    def make_cache_key(self, call: Call, key: Any, module: Any, /, *_: Any, **__: Any) -> None:
        """Cached code names the lines that it was compiled from. So code that has moved must miss the cache."""
        # The order of the key's attributes counts. Set first, this one has the same place whichever patch is outermost.
        if graph_trees.wants_graphs():
            key.graphlabel_lines = [_frames_in(trace) for trace in graph_trees.source_traces(module)]
        call()

    def partition(self, call: Call, scheduler: Any) -> Any:
        result = call()
        if graph_trees.wants_graphs():
            self._note_partitions(scheduler, *result)
        return result

    @stack.never_fails
    def _note_partitions(self, scheduler: Any, partitions: list[Any], signatures: list[Any]) -> None:
        inductor.notes_on_graph()[_SPLITS] = list(map(tuple, graph_trees.eager_ops(scheduler, partitions, signatures)))

    def finish_compiling(self, call: Call, compiled: Any, /, *args: Any, **_: Any) -> None:
        call()
        if splits := graph_trees.notes_on_lowering(args).get(_SPLITS):
            setattr(compiled, _SPLITS, splits)

    def load(self, call: Call, compiled: Any, inputs: Any, constants: Any, options: Any) -> None:
        """It is called for code that has just been compiled, and for code from the cache."""
        skips, is_asked = self._skips, graph_trees.asks_for_graphs(options)
        call()
        if is_asked and self._skips == skips:
            self._note_loaded(compiled)

    @stack.never_fails
    def _note_loaded(self, compiled: Any) -> None:
        region, called_at = graph_trees.loaded_region(compiled), _call_site()
        if not region.uses_gpu:
            return
        if region.refusal:
            self._note_skip(region.refusal)
            return
        outcome = f"It runs eagerly, beside {counted(region.graphs or 0, 'graph')}."
        for op in itertools.starmap(graph_trees.EagerOp, getattr(compiled, _SPLITS, ())):
            what = next((text for key, text in _SPLIT_REASONS.items() if key in op.reason), f"An op ({op.reason})")
            site = _users_line(_frames_in(op.stack_trace)) or called_at
            if op.module is not None:
                site = site._replace(path=tuple(re.findall(r"[^.]+(?:\.\d+)*", op.module[0])), module=op.module[1])
            self._findings.add(
                "graph_split",
                site,
                f"{what} cuts this region. " + (outcome if region.graphs else "No part of the region is recorded."),
                "Do this work on the GPU with fixed shapes, or move it before or after the compiled function.",
                certain=False,
                related=[("called", called_at)],
            )


def _calling_frame() -> FrameType | None:
    """Where compiled code was entered. The frames inside are Dynamo's, and do not have the lines of the source."""
    frames = list(stack.outwards())
    entries = [index for index, frame in enumerate(frames) if stack.module_of(frame) == graph_trees.ENTRY_MODULE]
    return frames[entries[-1]] if entries else sys._getframe()


@runtime.untraced
def _call_site() -> Site:
    return stack.here(_calling_frame())


def _frames_in(trace: str) -> list[tuple[str, int]]:
    return [(file, int(line)) for file, line in re.findall(r'File "(.*?)", line (\d+)', trace)]


def _users_line(frames: list[tuple[str, int]]) -> Site | None:
    """The innermost line outside torch and graphlabel."""
    ours = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__)))
    return next((Site(file, line) for file, line in reversed(frames) if not file.startswith(ours)), None)


def _name_in_its_model(tensor: torch.Tensor) -> str:
    """torch knows it only as `arg0_1`, so this looks through every module that is alive, for the longest name."""
    modules = [
        each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module) and "_modules" in vars(each)
    ]
    children = {id(child) for module in modules for child in module.children()}
    names = [
        ".".join(part for part in name.split(".") if part not in runtime.WRAPPED_MODULES)
        for root in modules
        if id(root) not in children and not isinstance(root, torch.fx.GraphModule)
        for name, candidate in itertools.chain(root.named_parameters(), root.named_buffers())
        if candidate is tensor
    ]
    return max(names, key=len, default=f"a static input of shape {list(tensor.shape)}")


def _differences(signatures: Iterable[Any]) -> str:
    """The first input that differs, in the first few calls, as in `[9, 64], [12, 64], [17, 64]`."""
    columns = zip(*([*map(list, shapes), *numbers] for shapes, numbers in signatures), strict=False)
    spelt = (list(dict.fromkeys(map(str, column))) for column in columns)
    return ", ".join(max(spelt, key=len, default=[])[:_FEW])
