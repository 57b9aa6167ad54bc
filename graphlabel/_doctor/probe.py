"""Finds the facts in a process of its own: on the machines that need a doctor, torch and CUPTI may crash or hang."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.metadata
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from graphlabel import _driver
from graphlabel._doctor.facts import Bindings, Cupti, Driver, Facts, SelfTest, Torch

# `-c` puts the working folder on the path, where a torch.py or a source checkout would hide the installed torch.
_CHILD = f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import main; main(sys.argv[1])"
_UNFINISHED = "unfinished"


def gather(timeout: float) -> Facts:
    # Labelling may be turned off here, which `diagnosis` reports. The machine can be tested all the same.
    environment = {name: value for name, value in os.environ.items() if name not in ("GRAPHLABEL", "GRAPHLABEL_RUN")}
    with tempfile.TemporaryDirectory(prefix="graphlabel-") as folder:
        found, log = Path(folder, "facts.json"), Path(folder, "log")
        with open(log, "wb") as output:
            try:
                command = [sys.executable, "-c", _CHILD, folder]
                status = subprocess.call(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=timeout
                )
                ending = f"crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
                ending += "".join(f": {line}" for line in log.read_text(errors="replace").strip().splitlines()[-1:])
            except subprocess.TimeoutExpired:
                ending = f"did not finish in {timeout:g} s"
        facts = (
            msgspec.json.decode(found.read_bytes(), type=Facts) if found.exists() else Facts(Torch(error=_UNFINISHED))
        )
    if facts.driver.error == _UNFINISHED:
        facts.driver.error = f"the query of the driver {ending}"
    if facts.torch.error == _UNFINISHED:
        facts.torch.error = f"the process that examines it {ending}"
    if facts.self_test.detail == _UNFINISHED:
        facts.self_test.detail = f"it {ending}"
    return facts


def main(folder: str) -> None:
    """Saves the facts before each step, marked with what to blame if the process does not return from it."""

    def save() -> None:
        Path(folder, "next.json").write_bytes(msgspec.json.encode(facts))
        os.replace(Path(folder, "next.json"), Path(folder, "facts.json"))

    facts = Facts(Torch(error=_UNFINISHED), Driver(error=_UNFINISHED), _bindings())
    save()
    facts.driver = _nvidia_driver(facts.bindings)
    save()
    facts.torch = _torch()
    facts.cupti = _cupti(_loaded_cupti())
    if facts.torch.gpu_available and not facts.driver.usable:
        facts.self_test.detail = "it needs cuda-bindings and an NVIDIA driver for CUDA 12.3 or later"
    elif facts.torch.gpu_available:
        facts.self_test = SelfTest("failed", _UNFINISHED)
        save()
        try:
            from graphlabel._doctor.selftest import self_test

            facts.self_test = self_test(Path(folder, "trace.json"))
        except Exception as error:
            facts.self_test.detail = f"it raised {_described(error)}"
    library = _loaded_cupti()  # Some builds load it with the first profile.
    facts.cupti = _cupti(library)
    save()
    # Last, because recent versions start up to answer this, and can crash where there is no driver for them.
    if library is not None and facts.driver.cuda is not None:
        facts.cupti.api_version = _cupti_api_version(library)
        save()


def _described(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def _bindings() -> Bindings:
    try:
        importlib.import_module("cuda.bindings.driver")
        return Bindings(str(sys.modules["cuda.bindings"].__version__))
    except Exception as error:
        return Bindings(error=_described(error))


def _nvidia_driver(bindings: Bindings) -> Driver:
    found = Driver(release=_driver_release())
    if bindings.error is None:
        try:
            driver = _driver.connect()
            found.cuda = driver.cuda_version
            found.usable, found.node_ids = True, driver.has_ids
        except _driver.Unsupported as error:
            found.error = str(error)
            found.cuda = next(iter(re.findall(r"supports CUDA ([1-9]\d*\.\d+)", found.error)), None)
        except Exception as error:
            found.error = _described(error)
    return found


def _driver_release() -> str | None:
    with contextlib.suppress(OSError):
        return Path("/sys/module/nvidia/version").read_text().strip()
    return None


def _torch() -> Torch:
    found = Torch()
    if importlib.util.find_spec("torch") is not None:
        try:
            import torch

            found.version, found.cuda, found.rocm = str(torch.__version__), torch.version.cuda, torch.version.hip
            activities = torch.profiler.supported_activities()  # type: ignore[no-untyped-call]
            found.profiles_gpu = torch.profiler.ProfilerActivity.CUDA in activities
            if torch.cuda.is_available():
                found.gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
                found.gpu_available = True
        except Exception as error:
            found.error = _described(error)
    return found


def _loaded_cupti() -> Path | None:
    """We never load a copy: a second one in a process breaks the first."""
    with contextlib.suppress(OSError):
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        return next(map(Path, re.findall(r" (/.*/libcupti[^/\n]*\.so[.\d]*)$", maps, re.MULTILINE)), None)
    return None


def _cupti(library: Path | None) -> Cupti:
    if library is None:
        return Cupti()
    for name in ("nvidia-cuda-cupti", "nvidia-cuda-cupti-cu12", "nvidia-cuda-cupti-cu11"):
        for package in importlib.metadata.distributions(name=name):
            if any(Path(file.locate()).resolve() == library for file in package.files or ()):
                return Cupti(library.name, package.version)
    return Cupti(library.name)


def _cupti_api_version(library: Path) -> int | None:
    version = ctypes.c_uint32()
    failed = ctypes.CDLL(str(library), os.RTLD_NOLOAD).cuptiGetVersion(ctypes.byref(version))
    return None if failed else version.value
