"""The null device: stand-ins for NVIDIA's libraries, on which the unmodified CUDA build of torch runs with no GPU.

Kernels compute nothing and times are made up. See docs/internals/null-device.md.

    pytestmark = null_device.required()                      # In a test file: this process is on it.
    subprocess.run(command, env=null_device.environment())   # A new process, and its children.
    python -m tests.null_device COMMAND...                   # From a shell.

This package needs only the standard library, so that any environment's Python can use it.
"""

import ctypes
import os
import runpy
import sys
from pathlib import Path

from .build import DRIVER, NVML, REPLACED, Unavailable, built, nvtx_tool
from .settings import settings, variables

__all__ = ["Unavailable", "activate", "environment", "is_active", "nvtx_tool", "required", "settings"]

#: On PYTHONPATH, it makes every Python process mark its traces as simulated.
SITE = Path(__file__).resolve().parent / "site"

# Nothing that runs on the null device may reach beyond this machine. vLLM, for one, would otherwise aim a socket at a
# public address to learn its own.
_LOOPBACK_ONLY = {
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
}


def environment(python=sys.executable, **chosen_settings):
    """`os.environ` for a process that runs on the null device, with the torch of that Python. See settings.py."""
    folder = built(str(python))
    return {
        **os.environ,
        **_variables(folder),
        **variables(**chosen_settings),
        # torch's libraries name the wheels' folders in DT_RPATH, which LD_LIBRARY_PATH cannot override.
        "LD_PRELOAD": " ".join(map(str, _wheel_stand_ins(folder))),
        "LD_LIBRARY_PATH": _in_front(folder, "LD_LIBRARY_PATH"),
        "PYTHONPATH": _in_front(SITE, "PYTHONPATH"),
    }


def activate():
    """Puts this process on the null device, but not its children. Call it before torch is imported.

    It works because the loader never looks for a library whose soname it has already loaded.
    """
    if is_active():
        return
    if "torch" in sys.modules:
        raise Unavailable("torch was imported before the null device could be loaded")
    folder = built()
    for library in [*_wheel_stand_ins(folder), folder / DRIVER, folder / NVML]:
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    os.environ.update(_variables(folder))
    runpy.run_path(str(SITE / "null_device_traces.py"))["mark_traces_once_torch_is_imported"]()


def is_active():
    """Whether this process is on the null device."""
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "null_device_launch")


def required():
    """For `pytestmark = null_device.required()`. Skips the whole file, and says why, if there is no null device."""
    import pytest

    from .plugin import state

    if not is_active():
        pytest.skip(state.why_not_active, allow_module_level=True)
    return pytest.mark.usefixtures("well_behaved_device")


def _wheel_stand_ins(folder):
    return [next(folder.glob(f"lib{name}.so.*")) for name in REPLACED]


def _variables(folder):
    return {
        **_LOOPBACK_ONLY,
        "TRITON_LIBCUDA_PATH": str(folder),
        # cudnn.cpp has neither cuDNN's graph API nor its attention.
        "TORCH_CUDNN_V8_API_DISABLED": "1",
        "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
    }


def _in_front(folder, variable):
    others = [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry and entry != str(folder)]
    return os.pathsep.join([str(folder), *others])
