"""For a test on the null device: launches chosen nodes, which no torch op would give, and watches the driver."""

import ctypes
import functools

import torch

# The types of node. FUTURE_TYPE is newer than any bindings.
KERNEL, MEMCPY, MEMSET, HOST, CHILD, EMPTY, BATCH_MEM_OP, CONDITIONAL, FUTURE_TYPE = 0, 1, 2, 3, 4, 5, 12, 13, 99
# The handle by which a kernel node gives its name.
BY_FUNC, BY_KERN, NAMELESS = range(3)


class _ChosenNode(ctypes.Structure):
    """As in test_controls.cpp."""

    _fields_ = [
        ("type", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("bytes", ctypes.c_size_t),
        ("duration_ns", ctypes.c_uint64),
        ("programmatic", ctypes.c_int),
        ("handle", ctypes.c_int),
        ("body", ctypes.c_void_p),
    ]


def _node(name, type=KERNEL, grid=(1, 1, 1), block=(128, 1, 1), bytes=0, ns=2000, **others):
    return _ChosenNode(type, name.encode(), grid, block, bytes, ns, **others)


@functools.cache
def _library():
    library = ctypes.CDLL(None)
    library.null_device_chain.restype = ctypes.c_void_p
    return library


def _stream():
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def launch(name="some_kernel", **fields):
    """Launches one node on the current stream.

    The fields are `type`, `grid`, `block`, `bytes`, `ns`, `programmatic`, `handle` and `body`.
    """
    if error := _library().null_device_launch(ctypes.byref(_node(name, **fields)), _stream()):
        raise RuntimeError(f"the launch failed with CUDA error {error}")


def body(*names):
    """A chain of kernels, to be the `body` of a child graph or a conditional node."""
    nodes = (_ChosenNode * len(names))(*map(_node, names))
    return _library().null_device_chain(nodes, ctypes.c_size_t(len(names)))


def _integer(name):
    return ctypes.c_int.in_dll(_library(), f"null_device_{name}")


def counts():
    """How often a graph's nodes have been counted through the driver."""
    return _integer("counts").value


def take_illegal_calls():
    """How often, since the last call, the driver was asked about a graph that is gone or a node of the wrong type."""
    counter = _integer("illegal_calls")
    count, counter.value = counter.value, 0
    return count


def fail_after(queries):
    """Makes one query of a graph fail, after this many have succeeded. None calls that off."""
    _integer("fail_after").value = -1 if queries is None else queries


def bindings_have_ids():
    """Those before 13.1 cannot ask for a node's id, whatever the driver."""
    from cuda.bindings import driver

    return hasattr(driver, "cuGraphNodeGetToolsId")
