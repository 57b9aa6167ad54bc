"""A simulated GPU for the tests: a libcuda in C, stand-ins for `torch.cuda`, and GPU events in exported traces.

Any Python process that is started with `environment()` has it, and so do that process's children. Tensors stay on the
CPU: `.cuda()` does nothing, and `device="cuda"` fails. In such a process `tests.simulator.gpu` adds chosen nodes, and
`tests.simulator.settings.settings` makes the driver and the profiler misbehave.
"""

import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
VARIABLE = "GRAPHLABEL_SIMULATOR"


def environment(**settings):
    """`os.environ`, with the simulator switched on. See `Settings` for the keywords."""
    library("libcuda.c")
    path = os.pathsep.join(filter(None, [str(HERE / "site"), str(ROOT), os.environ.get("PYTHONPATH")]))
    return {
        **os.environ,
        VARIABLE: json.dumps(settings),
        "PYTHONPATH": path,
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }


def is_active():
    return VARIABLE in os.environ


def library(source):
    """Compiles one of the C files here, unless that has been done."""
    code = HERE / source
    digest = hashlib.sha256(code.read_bytes()).hexdigest()[:16]
    built = Path(tempfile.gettempdir()) / f"graphlabel-simulator-{os.getuid()}" / f"{code.stem}-{digest}.so"
    if not built.exists():
        built.parent.mkdir(mode=0o700, exist_ok=True)
        partial = built.with_suffix(f".{os.getpid()}")
        flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Werror", f"-Wl,-soname,{code.stem}.so.1"]
        subprocess.run(["gcc", *flags, "-o", partial, code], check=True)
        partial.replace(built)
    return built
