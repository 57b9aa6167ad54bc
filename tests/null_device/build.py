"""Compiles the null device for one Python environment, against the headers in its CUDA wheels, and keeps the result.

All the code in src/ goes into one library. Each of NVIDIA's libraries then gets a stand-in with its soname, which
depends on that one, and has a stub for every function of the real library that src/ does not define.
"""

import contextlib
import functools
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parent / "src"
CORE = "libnull_device.so"
DRIVER, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
#: The libraries that come in wheels.
REPLACED = ("cudart", "cupti", "cublas", "cublasLt", "cudnn", "nccl")

# What a stub returns. Most of those in the wheels' libraries only set an option, so they succeed.
_SUCCESS, _DRIVER_NOT_SUPPORTED, _NVML_NOT_SUPPORTED = 0, 801, 3
_EXPORTS = "{ global: cu*; __cuda*; nccl*; nvml*; null_device_*; local: *; };"


class Unavailable(Exception):
    """The null device cannot be built here. The message says why."""


class Wheels:
    """The CUDA wheels that a Python can import. CUDA 13 has one folder for most of them, and CUDA 12 a folder each."""

    def __init__(self, python):
        self._folders = [Path(entry) for entry in _import_path(python) if entry]
        self.libraries = [self.find(f"nvidia/*/lib/lib{name}.so.*") for name in REPLACED]
        # Only Triton's wheel has crt/*.h, which the other headers include.
        headers = ["nvidia/*/include/" + name for name in ("cuda_runtime_api.h", "cupti.h")]
        self.includes = [self.find(header).parent for header in headers] + [self.find("triton/*/nvidia/include")]

    def find(self, pattern):
        for folder in self._folders:
            if found := sorted(folder.glob(pattern)):
                return found[-1]  # An environment that has both CUDA 12 and 13 uses 13.
        raise Unavailable(f"the null device needs the CUDA build of torch from PyPI, and {pattern} is not installed")

    def fingerprint(self):
        return str([(library.name, library.stat().st_size) for library in self.libraries])


@functools.cache
def built(python=sys.executable):
    """The folder with the stand-ins for this Python's torch."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable(f"the null device needs Linux on x86-64, not {platform.system()} on {platform.machine()}")
    wheels = Wheels(python)
    return _cached(wheels.fingerprint(), functools.partial(_build, wheels))


def nvtx_tool():
    """A library for NVTX_INJECTION64_PATH, which writes each push and pop to the file NVTX_LOG."""

    def build(folder):
        _compile("gcc", "-Wall", "-Werror", SOURCES / "nvtx_injection.c", "-o", folder / "nvtx_injection.so")

    return _cached("nvtx", build) / "nvtx_injection.so"


def _import_path(python):
    if python == sys.executable:
        return sys.path
    return json.loads(_output(python, "-c", "import json, sys; print(json.dumps(sys.path))"))


def _cached(key, build):
    """The folder that `build` has filled for this key and these sources. Of several processes, one does the work."""
    if not shutil.which("g++"):
        raise Unavailable("the null device needs g++")
    import fcntl  # Windows has none.

    sources = [Path(__file__), *sorted(SOURCES.rglob("*.*"))]
    digest = hashlib.sha256(key.encode() + b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    cache = Path(tempfile.gettempdir()) / f"graphlabel-null-device-{os.getuid()}"
    cache.mkdir(mode=0o700, exist_ok=True)
    folder = cache / digest
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "finished").exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            (folder / "finished").touch()
    return folder


def _build(wheels, folder):
    _build_core(wheels, folder)
    written = set(_functions(folder / CORE))

    def stand_in(soname, functions, result, version=""):
        _build_stand_in(folder, soname, sorted(set(functions) - written), result, version)

    for library in wheels.libraries:
        versions = _functions(library)
        stand_in(library.name, versions, _SUCCESS, max(versions.values()))
    # The driver's libraries come in no wheel, so we take their functions from cuda.h and from what torch asks for.
    declarations = _output("gcc", "-E", "-P", wheels.find("nvidia/*/include/cuda.h"))
    stand_in(DRIVER, re.findall(r"CUresult\s+(cu\w+)\s*\(", declarations), _DRIVER_NOT_SUPPORTED)
    strings = wheels.find("torch/lib/libc10_cuda.so").read_text("latin-1")
    stand_in(NVML, re.findall(r"\0(nvml\w+)(?=\0)", strings), _NVML_NOT_SUPPORTED)
    with contextlib.suppress(FileExistsError):
        (folder / "libcuda.so").symlink_to(DRIVER)  # For those who link with -lcuda.


def _build_core(wheels, folder):
    (folder / "callback_names.inc").write_text("".join(_callback_names(wheels)))
    # As one unit, so that the large headers are parsed once.
    (folder / "all.cpp").write_text("".join(f'#include "{source}"\n' for source in sorted(SOURCES.rglob("*.cpp"))))
    (folder / "exports.map").write_text(_EXPORTS)
    _compile(
        *("g++", "-std=c++17", "-Wall", "-Wno-deprecated-declarations", "-pthread", folder / "all.cpp"),
        *(f"-isystem{include}" for include in [*wheels.includes, folder]),
        f"-DNULL_DEVICE_CUDNN_VERSION={_version(wheels, 'cudnn_version.h')}",
        f"-DNULL_DEVICE_NCCL_VERSION={_version(wheels, 'nccl.h')}",
        f"-Wl,-soname,{CORE},--version-script={folder}/exports.map,-Bsymbolic",
        *("-ldl", "-o", folder / CORE),
    )


def _build_stand_in(folder, soname, stubs, result, version):
    lines = [f'int {name}(void) {{ null_device_stub_called("{name}"); return {result}; }}' for name in stubs]
    (folder / "stubs.c").write_text("\n".join(["void null_device_stub_called(const char *);", *lines]))
    (folder / "stubs.map").write_text(version + " { global: *; };")
    linking = f"-Wl,-soname,{soname},--version-script={folder}/stubs.map,--no-as-needed,-rpath,$ORIGIN"
    _compile("gcc", folder / "stubs.c", linking, folder / CORE, "-o", folder / soname)


def _callback_names(wheels):
    for domain in ("runtime", "driver"):
        header = wheels.find(f"nvidia/*/include/cupti_{domain}_cbid.h").read_text()
        for name, number in re.findall(r"_TRACE_CBID_(_*cu\w+)\s*=\s*(\d+)", header):
            yield f'{{CUPTI_CB_DOMAIN_{domain.upper()}_API, {number}, "{name}"}},\n'


def _version(wheels, header):
    text = wheels.find(f"nvidia/*/include/{header}").read_text()
    major, minor, patch = map(int, re.findall(r"#define (?:CUDNN|NCCL)_(?:MAJOR|MINOR|PATCH|PATCHLEVEL) (\d+)", text))
    return major * 10000 + minor * 100 + patch


def _functions(library):
    """The symbol version of each function that a library exports, or "" where it has none."""
    return dict(re.findall(r" [TW] (\w+)(?:@@(\S+))?", _output("nm", "--dynamic", "--defined-only", library)))


def _compile(*command):
    subprocess.run([*command, "-shared", "-fPIC"], check=True)


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
