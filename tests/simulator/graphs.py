"""Streams and graphs under capture, mirrored into the simulated driver."""

import functools
import itertools
import threading
from ctypes import c_uint, c_void_p
from dataclasses import dataclass, field

from .settings import settings

if settings.driver:
    from . import driver

KERNEL, MEMCPY, MEMSET, HOST, CHILD, EMPTY, BATCH_MEM_OP, CONDITIONAL, FUTURE_TYPE = 0, 1, 2, 3, 4, 5, 12, 13, 99
PROGRAMMATIC, BY_KERN, NAMELESS = 1, 2, 4

ids = itertools.count(1)
lock = threading.RLock()


@dataclass(eq=False)
class Node:
    type: int = KERNEL
    name: str = ""
    grid: tuple = (1, 1, 1)
    block: tuple = (128, 1, 1)
    bytes: int = 0
    ns: int = 2000
    flags: int = 0
    body: "Graph | None" = None
    #: Does the node's arithmetic again.
    run: object = None
    deps: list = field(default_factory=list)
    handle: int = 0


@functools.cache
def _function(name, is_kern):
    return driver.lib.sim_function(name.encode(), is_kern)


def _handles(nodes):
    return (c_void_p * len(nodes))(*(node.handle for node in nodes)), len(nodes)


class Graph:
    def __init__(self):
        self.id = next(ids)
        self.nodes = []
        self.streams = []
        self.invalidated = False
        self.handle = settings.driver and driver.lib.sim_graph(self.id)

    def add(self, node, deps):
        node.deps = list(deps)
        self.nodes.append(node)
        if self.handle:
            function = _function(node.name, bool(node.flags & BY_KERN))
            shape, body = (c_uint * 6)(*node.grid, *node.block), node.body and node.body.handle
            arguments = node.type, node.flags, function, shape, node.bytes, body, *_handles(deps)
            node.handle = driver.lib.sim_node(self.handle, *arguments)
        return node

    def retire(self):
        if self.handle:
            driver.lib.sim_retire(self.handle)

    def invalidate(self):
        self.invalidated = True
        self.retire()
        for stream in self.streams:
            stream.publish()


class Event:
    def __init__(self, *args, **kwargs):
        self.graph, self.frontier = None, []

    def record(self, stream=None):
        stream = stream or current.stream
        self.graph, self.frontier = stream.graph, stream.frontier

    def wait(self, stream=None):
        (stream or current.stream).wait_event(self)

    def synchronize(self):
        pass


class Stream:
    _handles = itertools.count()

    def __init__(self, *args, **kwargs):
        self.cuda_stream = next(self._handles)
        self.graph = None
        self.frontier = []

    def publish(self):
        if settings.driver:
            graph = self.graph
            state = (0, 0, None) if graph is None else (2 if graph.invalidated else 1, graph.id, graph.handle)
            driver.lib.sim_stream(self.cuda_stream, *state, *_handles(self.frontier))

    def join(self, graph, frontier=()):
        with lock:
            if self.graph is not graph:
                self.graph, self.frontier = graph, []
                graph.streams.append(self)
            self.frontier = list(dict.fromkeys([*self.frontier, *frontier]))
            self.publish()

    def begin_capture(self):
        if self.graph is not None or not self.cuda_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream that is not capturing")
        self.join(Graph())
        if settings.driver:
            driver.capturing.value += 1

    def end_capture(self):
        graph = self.graph
        for stream in graph.streams:
            stream.graph, stream.frontier = None, []
            stream.publish()
        if settings.driver:
            driver.capturing.value -= 1
        if graph.invalidated:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        return graph

    def add(self, node):
        with lock:
            if self.graph.invalidated:
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
            self.frontier = [self.graph.add(node, self.frontier)]
            self.publish()

    def wait_event(self, event):
        if event.graph is not None:
            self.join(event.graph, event.frontier)

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        if self.graph is not None:
            self.graph.invalidate()
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


default_stream = Stream()


class _Current(threading.local):
    stream = default_stream


current = _Current()
