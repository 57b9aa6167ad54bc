"""Small programs, each with the faults that its comments name, or none. It checks each, and prints the reports as JSON.

`# fault sync` on a line means a certain fault there, and `# hint cpu_op` a hint. `# freed` and the like name a related
place. A function with no such comment is a correct program, of a kind that a careless check would blame.
"""

import contextlib
import gc
import json
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import msgspec
import torch
import triton
import triton.language as tl
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphlabel

CASES = []


def case(function):
    CASES.append(function)
    return function


def ones(*shape, **options):
    return torch.ones(shape or (4, 4), device="cuda", **options)


def capturing(**options):
    return torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options), graph


def captured(function, *args, **options):
    context, graph = capturing(**options)
    with context:
        graph.result = function(*args)
    graph.inputs = args
    return graph


def replay(graph, times=5):
    for _ in range(times):
        graph.replay()


def side_stream():
    """Of another pool than the stream that torch captures on, so that the two are never the same."""
    return torch.cuda.Stream(priority=-1)


def warm_up(step):
    side = side_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).exception()


@triton.jit
def add_kernel(source, target, amount, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(target + at, tl.load(source + at) + amount)


@torch.library.custom_op("faults::peek", mutates_args=())
def peek(x: torch.Tensor) -> torch.Tensor:
    return x * x.max().item()  # in_custom_op: fault sync


@torch.library.custom_op("faults::ignore", mutates_args=())
def ignore(x: torch.Tensor, unused: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("faults::nothing", mutates_args=["x"])
def nothing(x: torch.Tensor) -> None:
    pass


@case
def in_custom_op():
    captured(peek, ones())


@case
def checks_and_loops_do_not_end_the_search():
    def step(x):
        assert x.isfinite().all()  # fault sync
        if x.isnan().any():  # fault sync
            raise ValueError
        while x.abs().max() > 1e-3:  # fault sync
            x = x / 2
        while True:
            if (x < 1).all():  # fault sync
                break
        if not x.any():  # fault sync
            return
        host = x.cpu()  # fault sync
        host.mul(2).sum().item()
        parts = x.split(x.long().sum(1)[:2].tolist())  # fault sync
        print(parts[0], file=sys.stderr)  # fault sync

    captured(step, ones())


@case
def every_capture_is_searched():
    x = ones()
    first = captured(lambda: x.sum().item())  # fault sync
    captured(lambda: torch.tensor([1.0], device="cuda"))  # fault pageable_copy
    captured(x.exp).replay()  # It may hold a value that was made up.
    first.replay()
    raise RuntimeError("a spoiled graph has replayed")


@case
def by_capture_begin():
    x, graph = ones(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side_stream()):
        graph.capture_begin()
        x.nonzero()  # fault sync
        torch.cuda.synchronize()  # fault sync
        graph.capture_end()


@case
def in_graphed_callables():
    class Clipped(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * float(x.max())  # fault sync

        @staticmethod
        def backward(context, gradient):
            limit = torch.tensor([1.0], device="cuda")  # fault pageable_copy
            return gradient * limit * gradient.norm().item()  # fault sync

    torch.cuda.make_graphed_callables(Clipped.apply, (ones(requires_grad=True),))


@case
def good_graphed_callables():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model = torch.cuda.make_graphed_callables(model, (ones(),))
    for _ in range(5):
        optimizer.zero_grad()
        model(ones()).sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2  # The optimizer is outside the graphs.


@case
def optimizer_that_cannot_be_captured():
    model = nn.Linear(4, 4).cuda()
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        model(ones()).sum().backward()
        optimizer.step()  # fault frozen_value

    warm_up(step)
    captured(step)


@case
def timing_inside_a_capture():
    def step(x):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        x.add_(1)
        end.record()
        end.synchronize()  # fault sync
        return 1 / start.elapsed_time(end)  # fault sync

    captured(step, ones())


@case
def seeding_inside_a_capture():
    captured(lambda: torch.cuda.manual_seed(12345))  # fault frozen_value


@case
def unjoined_streams():
    first, second = side_stream(), side_stream()

    def step(x):
        first.wait_stream(torch.cuda.current_stream())
        second.wait_stream(torch.cuda.current_stream())  # forked
        with torch.cuda.stream(first):
            x.sin()
        torch.cuda.current_stream().wait_stream(first)
        with torch.cuda.stream(first):
            x.cos()  # fault unjoined_stream
        with torch.cuda.stream(second):
            x.tan()  # fault unjoined_stream

    replay(captured(step, ones()))


@case
def joined_through_another_stream():
    first, second = side_stream(), side_stream()

    def step(x):
        first.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(first):
            x.sin()
        second.wait_event(first.record_event())
        with torch.cuda.stream(second):
            x.cos()
        torch.cuda.current_stream().wait_stream(second)

    replay(captured(step, ones()))


@case
def stream_that_was_never_forked():
    side = side_stream()
    with torch.cuda.stream(side):
        target = ones()

    def step(x):
        y = x + 1
        with torch.cuda.stream(side):
            target.copy_(y)  # fault unjoined_stream
        torch.cuda.current_stream().wait_stream(side)  # fault unjoined_stream
        return (y @ y).sum().item()  # fault sync

    captured(step, ones())


@case
def other_threads():
    x, event, side = ones(), torch.cuda.current_stream().record_event(), side_stream()

    def step():
        x.add_(1)
        on_another_thread(lambda: event.query())  # fault other_thread
        on_another_thread(lambda: side.synchronize())  # fault other_thread
        on_another_thread(lambda: torch.cuda.synchronize())  # fault other_thread
        on_another_thread(lambda: x[0, 0].item())  # fault other_thread
        return x.sum().item()  # fault sync

    captured(step)


@case
def other_threads_in_a_mode_that_allows_them():
    x, y, event = ones(), ones(), torch.cuda.current_stream().record_event()
    done = threading.Event()

    def monitor():
        while not done.is_set():
            event.synchronize(), y.cpu(), float(y[0, 0])

    def step():
        for _ in range(20):
            x.add_(1)

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(monitor)
        try:  # The thread is often in the middle of a call as a capture ends.
            graphs = [captured(step, capture_error_mode="thread_local") for _ in range(10)]
        finally:
            done.set()
        watching.result()
    replay(graphs[-1])
    replay(captured(lambda: (x.add_(1), event.query()), capture_error_mode="relaxed"))


@case
def thread_that_never_calls_cuda():
    x = ones()
    replay(captured(lambda: (on_another_thread(lambda: torch.rand(3).sum().item()), x + 1)))


@case
def parameters_that_are_replaced():
    model, x = nn.Linear(4, 4).cuda().requires_grad_(False), ones()
    model(x)
    graph = captured(model, x)
    model.half()  # fault freed_input
    replay(graph)


@case
def state_that_the_capture_rebinds():
    holder = types.SimpleNamespace(state=ones())

    def step():
        holder.state = holder.state + 1  # fault freed_input

    replay(captured(step))


@case
def input_of_a_function_that_has_returned():
    def prepare():
        bias = ones()
        return captured(lambda: bias.exp())  # fault freed_input

    replay(prepare())  # freed


@case
def storage_that_is_resized():
    x = ones()
    graph = captured(lambda: x + 1)  # fault freed_input
    x.resize_(1 << 20)
    replay(graph)


@case
def input_of_a_triton_kernel():
    source, target = ones(), ones()
    add_kernel[(1,)](source, target, 1.0, 16)
    context, graph = capturing()
    with context:
        add_kernel[(1,)](source, target, 1.0, 16)  # read
    source = ones()  # fault freed_input
    replay(graph)


@case
def pool_of_a_graph_that_is_gone():
    x = ones()
    first = captured(torch.exp, x)
    second = captured(lambda: first.result + 1)  # read
    first = None  # fault freed_input
    replay(second)


@case
def freed_but_never_read():
    model, x = nn.Linear(4, 4).cuda(), ones()
    shapes = [ones(), ones(), ones(0), ones()]

    def step():
        model.zero_grad()
        model(x).sum().backward()
        return torch.zeros_like(shapes[0]), shapes[1].new_ones(2), torch.cat([x[0], shapes[2]]), shapes[3].t().shape

    warm_up(step)
    graph = captured(step)
    shapes.clear()
    replay(graph)


@case
def freed_but_still_owned():
    owner, pinned, target = ones(), torch.ones(4, 4).pin_memory(), ones()
    views = [owner[1], torch.from_dlpack(owner), torch.from_numpy(pinned.numpy())]
    graph = captured(lambda: (views[0] + views[1], target.copy_(views[2], non_blocking=True)))
    views.clear()
    replay(graph)


@case
def freed_into_a_pool_that_lives():
    x = ones()
    first = captured(torch.exp, x)
    second = captured(lambda: first.result.sin())
    del first.result, second.result
    for graph in (first, second) * 3:
        graph.replay()


@case
def freed_after_the_last_replay():
    for size in (2, 4, 8):
        x = ones(size)
        graph = captured(x.exp)
        replay(graph)
    x = ones()
    graph.reset()
    with torch.cuda.graph(graph):
        x.exp()
    replay(graph)


@case
def argument_of_an_op_that_launches_nothing():
    x, unused = ones(), ones()
    graph = captured(lambda: (x + 1, torch.ops.faults.nothing(unused)))
    unused = None  # hint freed_input
    replay(graph)


@case
def argument_that_a_custom_op_ignores():
    x, unused = ones(), ones()
    graph = captured(lambda: ignore(x, unused))
    unused = None  # hint freed_input
    replay(graph)


@case
def pinned_numbers():
    staging, target = torch.tensor(1.0).pin_memory(), torch.tensor(1.0, device="cuda")
    graph = captured(lambda: target.copy_(staging, non_blocking=True))  # read
    for step in range(3):
        staging.fill_(step)
        graph.replay()
    staging = None  # fault freed_input
    graph.replay()


@case
def pinned_inside_the_capture():
    x = ones(2)
    if torch.__version__ >= "2.14":
        replay(captured(lambda: x + torch.tensor([1.0, 2.0]).pin_memory().cuda(non_blocking=True)))
    else:  # It may refuse that.
        replay(captured(torch.exp, x))


@case
def checkpoints_autocast_and_clipping():
    model, x = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).cuda(), ones(2, 4, 8)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)
    optimizer.param_groups[0]["lr"] = torch.tensor(0.1, device="cuda")
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = checkpoint(model, x, use_reentrant=False, preserve_rng_state=False).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    warm_up(step)
    graph, losses = captured(step), []
    for _ in range(5):
        graph.replay()
        schedule.step()
        losses.append(graph.result.item())


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature, self.drop = 2.0, nn.Dropout(0.5)

    def forward(self, x):
        return x / self.temperature  # settings_that_change: fault frozen_value


@case
def settings_that_change():
    model, x, scale = Scaled(), ones(), torch.tensor(2.0)
    model.weight = nn.Parameter(ones())
    model.weight.grad = ones()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    optimizer.step()

    def step():
        model(x)
        model.drop(x)  # fault frozen_value
        x.mul_(scale)  # fault frozen_value
        optimizer.step()  # fault frozen_value

    graph = captured(step)
    graph.replay()
    model.temperature = 1.0  # changed
    model.drop.p = 0.1
    scale.fill_(3)
    optimizer.param_groups[0]["momentum"] = 0.8  # changed
    graph.replay()


@case
def a_graph_for_each_setting():
    model, x, graphs = Scaled(), ones(), {}
    for model.temperature in (0.5, 1.5):
        graphs[model.temperature] = captured(model, x)
    for size in (4, 2):
        context, graphs[size] = capturing()
        with context:
            x[:size].exp()
    for graph in graphs.values():
        replay(graph)


@case
def captured_again_after_each_change():
    model, x = nn.Dropout(), ones()
    for model.p in (0.1, 0.2):
        graph = captured(model, x)
        replay(graph)
    context, graph = capturing()
    with context:
        model(x)  # fault frozen_value
    model.p = 0.3
    replay(graph)


@case
def attribute_that_follows_from_the_input():
    class Mean(nn.Module):
        def forward(self, x):
            self.scale = 1 / len(x)
            return x.sum(0) * self.scale

    model = Mean()
    graph = captured(model, ones())
    model(ones(8, 4))
    replay(graph)


@case
def counter_in_a_handwritten_optimizer():
    states = [{}, {}]

    def step():
        for state in states:
            if not state:
                state["step"], state["mean"] = 0, ones()
            state["step"] += 1  # changed
            correction = 1 - 0.9 ** state["step"]
            state["mean"].div_(correction)  # hint frozen_value

    step()
    replay(captured(step))


@case
def counter_in_a_closure():
    x, position = ones(), 0

    def step():
        nonlocal position
        x[position].zero_()  # hint frozen_value
        position += 1  # changed

    replay(captured(step))


@case
def setting_that_changes_only_between_replays():
    model, x = Scaled(), ones()
    graph = captured(model.drop, x)
    for _ in range(3):
        graph.replay()
        model.eval().drop(x)
        model.train()


@case
def counters():
    class Cache:
        def __init__(self):
            self.keys, self.length, self.calls = ones(), 0, 0

        def append(self, key):
            end = self.length + 1
            self.keys[end - 1 : end] = key  # hint frozen_value
            self.length += 1  # changed

        def decay(self):
            self.calls += 1  # changed
            self.keys.mul_(1 / self.calls)  # hint frozen_value

    def shift(by):
        return x + by  # hint frozen_value

    cache, x, state = Cache(), ones(4), {"step": 3}

    def step():
        cache.append(x)
        cache.decay()
        shift(state["step"])
        return x * random.random()  # hint frozen_value

    graph = captured(step)
    for _ in range(3):
        graph.replay()
        state["step"] += 1  # changed


@case
def numbers_that_only_count_inside_a_step():
    class Packer:
        offset = 0

        def pack(self, parts):
            self.offset = 0
            for part in parts:
                packed[self.offset : self.offset + 4] = part
                self.offset += 4

    packer, packed, x = Packer(), ones(8), ones()
    context, graph = capturing()
    with context:
        packer.pack([x[0], x[1]])
        for index in range(4):
            x[index].mul_(torch.tensor(0.5))
    for index in range(4):  # noqa: B007
        graph.replay()


@case
def cpu_ops():
    steps, host, staging, x = torch.zeros(()), torch.ones(4), torch.ones(4).pin_memory(), ones(4)

    def step():
        steps.add_(1)  # hint cpu_op
        torch.mul(host, 2, out=staging)  # hint cpu_op
        x.copy_(staging, non_blocking=True)
        if (torch.rand(()) * 2).sqrt() < 5:  # hint cpu_op
            x.add_(1)

    replay(captured(step))


@case
def outputs_that_are_kept():
    x, results = ones(), []
    graph = captured(lambda: x + 1)  # made
    for _ in range(4):
        graph.replay()  # overwritten
        x.normal_()
        results.append(graph.result)  # hint overwritten_output


@case
def outputs_that_are_used_and_dropped():
    x, results = ones(), []
    graph = captured(torch.exp, x)
    for _ in range(6):
        graph.replay()
        latest = graph.result[0]
        results += [latest.clone(), latest.cpu()]


@case
def compiled_code_in_a_capture():
    model, x = torch.compile(nn.Sequential(nn.LayerNorm(4), nn.GELU()).cuda().requires_grad_(False)), ones()
    model(x)
    context, graph = capturing()
    with torch.compiler.set_stance("fail_on_recompile"), context:
        model(x)  # read
    x = ones()  # fault freed_input
    replay(graph)


@case
def compiled_optimizer_in_a_capture():
    weight = nn.Parameter(ones())
    weight.grad = ones()
    optimizer = torch.optim.Adam([weight], capturable=True)
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    warm_up(step)
    with torch.compiler.set_stance("fail_on_recompile"):
        replay(captured(step))


@torch.library.custom_op("faults::recorded_peek", mutates_args=())
def recorded_peek(x: torch.Tensor) -> torch.Tensor:
    return x + x.min().item()  # custom_op_under_reduce_overhead: fault sync


recorded_peek.register_fake(torch.empty_like)


@case
def custom_op_under_reduce_overhead():
    function = torch.compile(lambda x: recorded_peek(x), mode="reduce-overhead")
    for _ in range(3):
        function(ones())


@case
def graph_break():
    @torch.compile(mode="reduce-overhead")
    def function(x):
        y = x @ x
        print(end="")  # hint graph_split
        return y @ y

    for _ in range(3):
        function(ones())  # called


@case
def shapes_without_end():
    function = torch.compile(lambda x: x @ x.T, mode="reduce-overhead", dynamic=True)
    for length in range(5, 25):
        function(ones(length, 4))  # fault rerecorded


@case
def many_sizes_that_are_warmed_up_and_then_used():
    function = torch.compile(lambda x: x @ x.T, mode="reduce-overhead", dynamic=True)
    for length in [*range(5, 25), *range(5, 25), 7, 9, 7]:
        function(ones(length, 4))  # hint rerecorded


@case
def layers_that_share_compiled_code():
    layers = [nn.Linear(4, 4, bias=False).cuda().requires_grad_(False) for _ in range(8)]
    function = torch.compile(lambda layer, x: layer(x), mode="reduce-overhead")
    for _ in range(3):
        for layer in layers:
            function(layer, ones())


@case
def weights_that_are_swapped_back_and_forth():
    layer, other = nn.Linear(4, 4, bias=False).cuda().requires_grad_(False), ones()
    function = torch.compile(lambda layer, x: layer(x), mode="reduce-overhead")
    for _ in range(8):
        function(layer, ones())
        layer.weight.data, other = other, layer.weight.data


def report_of(function):
    error, checked = None, graphlabel.check()
    try:
        with torch.cuda.stream(torch.cuda.default_stream()), checked:
            function()
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised.__cause__ if isinstance(raised, AssertionError) else raised}"
    torch.compiler.reset()
    gc.collect()
    return {"faults": msgspec.to_builtins(checked.faults), "error": error}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        reports = {each.__name__: report_of(each) for each in CASES if each.__name__ in sys.argv or len(sys.argv) == 1}
    print(json.dumps(reports))
