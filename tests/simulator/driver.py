"""Loads libcuda.c. The bindings then find it by its soname, in place of a real driver."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

from . import library
from .settings import settings

lib = ctypes.CDLL(str(library("libcuda.c")))

for _name, _result, _arguments in [
    ("sim_graph", c_void_p, [c_uint]),
    ("sim_retire", None, [c_void_p]),
    ("sim_function", c_void_p, [c_char_p, c_int]),
    ("sim_node", c_void_p, [c_void_p, c_int, c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p, c_size_t]),
    ("sim_stream", None, [c_size_t, c_int, c_uint64, c_void_p, c_void_p, c_size_t]),
]:
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _arguments

#: 0 lists nodes in creation order, 1 reversed, 2 with the last two swapped.
order = c_int.in_dll(lib, "sim_order")
#: If set, counting takes time in proportion to the nodes.
walks_to_count = c_int.in_dll(lib, "sim_walks_to_count")
#: Unless negative, one graph query fails after this many more.
fail_after = c_int.in_dll(lib, "sim_fail_after")
#: How often the nodes were counted.
counts = c_int.in_dll(lib, "sim_counts")
#: Calls on a graph that was destroyed or invalidated, or on a node of the wrong type.
illegal_calls = c_int.in_dll(lib, "sim_illegal_calls")
#: While captures are under way, the legacy stream cannot be queried.
capturing = c_int.in_dll(lib, "sim_capturing")


def bindings_have_ids():
    """Those before 13.1 cannot ask for a node's id, whatever the driver."""
    from cuda.bindings import driver

    return hasattr(driver, "cuGraphNodeGetToolsId")


c_int.in_dll(lib, "sim_version").value = settings.driver
