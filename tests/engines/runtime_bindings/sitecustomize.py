"""Sends the calls that SGLang's graph deduplication makes of `cuda.bindings.runtime` to the null device.

Those bindings have a CUDA runtime of their own, linked statically, for which the null device cannot stand in.
"""

import ctypes
import types

from cuda.bindings import runtime

_library = ctypes.CDLL(None)


def _call(name, *handles):
    arguments = (ctypes.c_void_p(handle) if isinstance(handle, int) else handle for handle in handles)
    return runtime.cudaError_t(getattr(_library, name)(*arguments))


def _instantiate(graph, flags):
    executable = ctypes.c_void_p()
    return _call("cudaGraphInstantiateWithFlags", ctypes.byref(executable), graph, flags), executable.value


def _update(executable, graph):
    result = types.SimpleNamespace(result=runtime.cudaGraphExecUpdateResult.cudaGraphExecUpdateSuccess)
    return _call("cudaGraphExecUpdate", executable, graph, None), result


runtime.cudaGraphInstantiateWithFlags = _instantiate
runtime.cudaGraphExecUpdate = _update
runtime.cudaGraphLaunch = lambda executable, stream: (_call("cudaGraphLaunch", executable, stream),)
runtime.cudaGraphExecDestroy = lambda executable: (_call("cudaGraphExecDestroy", executable),)
