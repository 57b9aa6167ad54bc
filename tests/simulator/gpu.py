"""Launches: into the current stream's capture, or else into the running profile. Each ATen op is one."""

import contextlib
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import graphs, kernels, traces
from .graphs import Node, current


def launch(name="kernel", **fields):
    """Launches one node on the current stream. See `Node` for the fields."""
    submit(Node(name=name, **fields))


def submit(node):
    if current.stream.graph is not None:
        current.stream.add(node)
    else:
        traces.note_launch(node, current.stream)


def body(*names):
    """A serial graph, to be a child graph or a conditional body."""
    graph = graphs.Graph()
    for name in names:
        graph.add(Node(name=name), graph.nodes[-1:])
    return graph


def _alias(tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach(), tree)


def _again(function, args, kwargs, result):
    """What a replay does: the same call on the same memory."""
    args, kwargs, result = _alias((args, kwargs, result))

    def run():
        for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
            if isinstance(old, torch.Tensor) and old is not new:
                old.copy_(new)

    return run


class _Launcher(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls):
        return True

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Or the first op would import Dynamo.

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            current.stream.synchronize()
        callback = torch._C._dynamo.eval_frame.set_eval_frame(None)
        try:
            result = op(*args, **(kwargs or {}))
            real = not types and getattr(op, "namespace", None) == "aten"
            if real and (node := kernels.node_for(op, args, result)):
                if current.stream.graph is not None:
                    node.run = _again(op, args, kwargs or {}, result)
                submit(node)
            return result
        finally:
            torch._C._dynamo.eval_frame.set_eval_frame(callback)


# torch 2.5 frees a mode as it pops it, and crashes, unless something else holds it.
_LAUNCHER = _Launcher()


def modes():
    return [torch._C._get_dispatch_stack_at(index) for index in range(torch._C._len_torch_dispatch_stack())]


def set_modes(new):
    """Replaces this thread's dispatch modes, and returns the old ones."""
    old = modes()
    for _ in old:
        torch._C._pop_torch_dispatch_stack(None)
    for mode in new:
        torch._C._push_on_torch_dispatch_stack(mode)
    return old


class _Watch(threading.local):
    """Ops are launches only inside a stream context or a profile. Elsewhere torch runs untouched."""

    depth = 0

    def enter(self):
        self.depth += 1
        if not any(isinstance(mode, _Launcher) for mode in modes()):
            self.pushed_at = self.depth
            set_modes([_LAUNCHER, *modes()])

    def leave(self):
        if getattr(self, "pushed_at", None) == self.depth:
            self.pushed_at = None
            set_modes([mode for mode in modes() if not isinstance(mode, _Launcher)])
        self.depth -= 1


watch = _Watch()


@contextlib.contextmanager
def on_stream(stream):
    previous, current.stream = current.stream, stream or current.stream
    watch.enter()
    try:
        yield
    finally:
        watch.leave()
        current.stream = previous


def follow_dynamo(eval_frame):
    """An older Dynamo cannot live with a dispatch mode, so the launcher is out while Dynamo watches frames."""
    if hasattr(TorchDispatchMode, "ignore_compile_internals"):
        return
    original, state = eval_frame._maybe_set_eval_frame, threading.local()

    def switch(callback):
        previous = original(None)
        aside = vars(state).setdefault("aside", [])
        if callback is not None:
            aside += [mode for mode in modes() if isinstance(mode, _Launcher)]
            set_modes([mode for mode in modes() if mode not in aside])
        elif aside:
            set_modes([aside.pop(), *modes()])
        original(callback)
        return previous

    torch._C._dynamo.eval_frame.skip_code(switch.__code__)
    eval_frame._maybe_set_eval_frame = switch


def follow_inductor(async_compile):
    """Inductor's C++ kernels bypass the dispatcher, as its Triton kernels do."""
    wait = async_compile.AsyncCompile.wait

    def launching(name, kernel):
        def call(*args):
            kernel(*args)
            with torch._C._DisableTorchDispatch():
                run = _again(kernel, args, {}, None) if current.stream.graph is not None else None
            launch(name, run=run)

        return call

    def wait_and_follow(self, scope):
        wait(self, scope)
        for name in [name for name in scope if name.startswith("cpp_fused")]:
            scope[name] = launching(name, scope[name])

    async_compile.AsyncCompile.wait = wait_and_follow
