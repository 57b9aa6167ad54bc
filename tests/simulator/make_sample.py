"""Makes samples/decode_step.json.gz from samples/decode_step.py: python -m tests.simulator.make_sample"""

import decimal
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from . import ROOT, environment

# What the profiler says of the machine and the files is of no use to a reader of the sample.
KEPT = ("simulated", "schemaVersion", "displayTimeUnit", "graphlabel", "traceEvents")


def record():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "samples/decode_step.py"]
        settings = environment(replays_compute=False)
        subprocess.run(command, cwd=folder, env=settings, check=True, stdout=subprocess.DEVNULL)
        data = gzip.decompress((Path(folder) / "decode.json.gz").read_bytes())
    trace = msgspec.json.Decoder(float_hook=decimal.Decimal).decode(data)
    return msgspec.json.Encoder(decimal_format="number").encode({key: trace[key] for key in KEPT})


if __name__ == "__main__":
    (ROOT / "samples/decode_step.json.gz").write_bytes(gzip.compress(record(), mtime=0))
