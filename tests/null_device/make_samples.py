"""Records the two traces in samples/ by running samples/decode_step.py on the null device: `make samples`."""

import decimal
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from trace_tools.model import labelmap

from . import environment

SAMPLES = Path(__file__).resolve().parents[2] / "samples"
TRACES = ("decode_step.json.gz", "decode_step_eager.json.gz")
# The profiler's other keys describe the machine, and name its files.
KEPT = ("simulated", "schemaVersion", "deviceProperties", "record_shapes", "displayTimeUnit", "graphlabel")


def without_local_paths(packed):
    """The label map, with each source file named from its package on, as `transformers/cache_utils.py`."""
    text = labelmap.dumps(labelmap.unpack(packed, "the sample")).decode()
    for folder in sorted([str(SAMPLES.parent), *filter(None, sys.path)], key=len, reverse=True):
        text = text.replace(json.dumps(folder + "/")[:-1], '"')
    return labelmap.pack(labelmap.loads(text.encode(), "the sample"))


def tidied(data):
    trace = msgspec.json.Decoder(float_hook=decimal.Decimal).decode(data)
    kept = {key: trace[key] for key in (*KEPT, "traceEvents") if key in trace}
    for event in trace["traceEvents"]:
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            event["dur"] = round(event["dur"], 2)  # See in_tens in timing.cpp.
    if "graphlabel" in kept:
        kept["graphlabel"] = without_local_paths(kept["graphlabel"])
    return msgspec.json.Encoder(decimal_format="number").encode(kept)


def main():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, SAMPLES / "decode_step.py"], cwd=folder, env=environment(), check=True)
        for name in TRACES:
            data = tidied(gzip.decompress((Path(folder) / name).read_bytes()))
            (SAMPLES / name).write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main()
