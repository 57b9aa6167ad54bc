"""Lets the commands of docs/guide/nsight.md run on the null device, with the real `nsys`."""

import os
import subprocess
import sys
from pathlib import Path

from tests import null_device

# nsys itself would crash on the null device's NVML, so only the program gets the stand-ins. For the one option that is
# replaced, see profiler_api.c.
_NSYS = """#!/bin/bash
for_the_program="LD_PRELOAD={profiler_api}:${{LD_PRELOAD// /:}},LD_LIBRARY_PATH=$LD_LIBRARY_PATH"
unset LD_PRELOAD LD_LIBRARY_PATH
[ "$1" = profile ] || exec {nsys} "$@"
shift
[[ "$*" = *--capture-range=cudaProfilerApi* ]] && set -- --nvtx-capture=cudaProfilerApi@CCCL "$@"
exec {nsys} profile --env-var "$for_the_program" "${{@/--capture-range=cudaProfilerApi/--capture-range=nvtx}}"
"""


def environment_with_nsys(nsys, folder, python=sys.executable):
    """That of the null device, with an `nsys` in `folder` that is first on the path."""
    source, library = Path(__file__).with_name("profiler_api.c"), folder / "profiler_api.so"
    headers = Path(nsys).resolve().parent / "nvtx/include"
    subprocess.run(["gcc", "-shared", "-fPIC", f"-I{headers}", source, "-o", library], check=True)
    (folder / "nsys").write_text(_NSYS.format(nsys=nsys, profiler_api=library))
    (folder / "nsys").chmod(0o755)
    path = os.pathsep.join([str(folder), os.path.dirname(python), os.environ["PATH"]])
    return null_device.environment(python) | {"PATH": path}
