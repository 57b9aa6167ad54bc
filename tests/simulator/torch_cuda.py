"""Stand-ins for the parts of `torch.cuda` that are written in C++. torch's own `torch/cuda/graphs.py` runs on top."""

import concurrent.futures
import functools
import importlib
import itertools
import os
import sys
import threading

import torch

from . import gpu, graphs, traces
from .graphs import current
from .settings import settings


class _CUDAGraph:
    def __new__(cls, keep_graph=False, *_):
        self = super().__new__(cls)
        self.__keep, self.simulated, self.__exec_id = keep_graph, None, 0
        return self

    def __init__(self, *args, **kwargs):
        pass

    @property
    def _has_graph_exec(self):
        return bool(self.__exec_id)

    def _get_rng_state_buffers(self):
        return []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if self.simulated is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph")
        current.stream.begin_capture()

    def capture_end_pre(self):
        self.simulated = current.stream.end_capture()

    def capture_end_post(self):
        if not self.__keep:
            self.simulated.retire()

    def capture_end(self):
        _CUDAGraph.capture_end_pre(self)
        if not self.__keep:
            _CUDAGraph.instantiate(self)
        _CUDAGraph.capture_end_post(self)

    def instantiate(self):
        if self.simulated is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        self.__exec_id = next(graphs.ids)

    def replay(self):
        if not self.__exec_id:
            _CUDAGraph.instantiate(self)
        traces.rng_fills(current.stream)
        with traces.launching("cudaGraphLaunch", self.simulated.nodes, self.__exec_id, current.stream.cuda_stream):
            if runs := settings.replays_compute and [node.run for node in self.simulated.nodes if node.run]:
                with torch._C._DisableTorchDispatch(), torch.inference_mode():
                    for run in runs:
                        run()

    def reset(self):
        self.simulated, self.__exec_id = None, 0

    def pool(self):
        return 0, self.simulated.id

    def raw_cuda_graph(self):
        return self.simulated.handle

    def raw_cuda_graph_exec(self):
        if not self.__exec_id:
            raise RuntimeError("You cannot access the raw cudaGraphExec_t instance until instantiate() has been called")
        return self.__exec_id


class _Engine:
    """During a capture, runs backward on one lasting thread of its own, with the caller's stream and modes."""

    def __init__(self, engine):
        self._engine = engine
        self._worker = functools.cache(lambda pid: concurrent.futures.ThreadPoolExecutor(1, "autograd"))

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def run_backward(self, *args, **kwargs):
        stream, modes = current.stream, gpu.modes()
        nested = threading.current_thread().name.startswith("autograd")
        if nested or stream.graph is None or not settings.backward_thread:
            return self._engine.run_backward(*args, **kwargs)

        def run():
            current.stream = stream
            gpu.set_modes(modes)
            try:
                return self._engine.run_backward(*args, **kwargs)
            finally:
                gpu.set_modes([])

        return self._worker(os.getpid()).submit(run).result()


class _Nvtx:
    rangePushA = rangePop = rangeStartA = rangeEnd = markA = staticmethod(lambda *args: 0)


def _for_the_user(real):
    """True for the program and for graphlabel. Libraries hear the truth, or they would reach for a real device."""

    def answer():
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return caller not in ("torch", "transformers", "triton", "accelerate") or real()

    return answer


def _follow_profiler():
    profiler = torch.autograd.profiler
    start, stop = profiler._run_on_profiler_start, profiler._run_on_profiler_stop
    profiler._run_on_profiler_start = lambda: (start(), gpu.watch.enter())
    profiler._run_on_profiler_stop = lambda: (stop(), gpu.watch.leave())
    profiler.profile.export_chrome_trace = traces.exporting(profiler.profile.export_chrome_trace)


def _reload_graphs():
    pools = itertools.count(1)
    torch._C._CUDAGraph = _CUDAGraph
    torch._C._graph_pool_handle = lambda: (0, next(pools))
    torch._C._cuda_isCurrentStreamCapturing = lambda: current.stream.graph is not None
    torch._C._host_emptyCache = lambda: None
    # Without this name the module would put its own dummies over ours.
    cpu_build = not hasattr(torch._C, "_CudaStreamBase")
    if cpu_build:
        torch._C._CudaStreamBase = None
    module = importlib.reload(torch.cuda.graphs)
    if cpu_build:
        del torch._C._CudaStreamBase
    for name in ("CUDAGraph", "graph", "graph_pool_handle", "is_current_stream_capturing", "make_graphed_callables"):
        setattr(torch.cuda, name, getattr(module, name))


def install():
    _reload_graphs()
    _follow_profiler()
    if bases := sys.modules.get("torch._streambase") if torch.__version__ < "2.6" else None:  # Dynamo checks for these.
        bases._StreamBase.register(graphs.Stream)
        bases._EventBase.register(graphs.Event)
    stand_ins = {
        "Stream": graphs.Stream,
        "Event": graphs.Event,
        "stream": gpu.on_stream,
        "current_stream": lambda device=None: current.stream,
        "default_stream": lambda device=None: graphs.default_stream,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: current.stream.synchronize(),
        "empty_cache": lambda: None,
        "is_available": _for_the_user(torch.cuda.is_available),
        "is_initialized": _for_the_user(torch.cuda.is_initialized),
        "_sleep": lambda cycles: gpu.launch("_ZN2at4cuda11spin_kernelEl", block=(1, 1, 1), ns=cycles),
    }
    for name, stand_in in stand_ins.items():
        setattr(torch.cuda, name, stand_in)
    torch.cuda.nvtx._nvtx = _Nvtx()
    torch.Tensor.cuda = lambda self, *args, **kwargs: self
    torch.autograd.Variable._execution_engine = _Engine(torch.autograd.Variable._execution_engine)
