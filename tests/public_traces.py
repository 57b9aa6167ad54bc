"""`make traces`: fetches the public traces of public_traces.tsv into the folder `shared` beside the checkout.

A checksum is of a file's content, decompressed and with every home folder in it renamed to `/home/user`. That is what
is stored, too. A row with something under `by_hand` is derived from the public file in that way, and is not fetched.
"""

import csv
import gzip
import hashlib
import re
import sys
import urllib.request
from pathlib import Path

from tests.support import SHARED
from trace_tools.util.atomic import atomic_write

TRACES = list(csv.DictReader(Path(__file__).with_suffix(".tsv").read_text().splitlines(), delimiter="\t"))
_TOTALS = ("events", "time_ns", "busy_ns")


def content(data, file):
    """What the checksum of `file` is taken of, given its bytes."""
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    return re.sub(rb"/home/[\w.-]+", b"/home/user", data) if file.endswith(".json.gz") else data


def checksum(data, file):
    return hashlib.sha256(content(data, file)).hexdigest()


def fetch(traces, folder, site="https://github.com"):
    """Fetches those that `folder` lacks. Returns a sentence for each that could not be had."""
    failures = []
    for trace in traces:
        file, target = trace["file"], folder / trace["file"]
        if trace["by_hand"] or target.exists():
            continue
        address = f"{site}/{trace['repository']}/raw/{trace['commit']}/{trace['path']}"
        try:
            with urllib.request.urlopen(address, timeout=60) as response:
                data = content(response.read(), file)
        except (OSError, EOFError) as error:
            failures.append(f"{file}: cannot fetch {address} ({error})")
            continue
        if checksum(data, file) != trace["sha256"]:
            failures.append(f"{file}: {address} has another checksum than the list's, so it was not kept")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as output:
            output.write(gzip.compress(data, 6) if file.endswith(".gz") else data)
    _write_totals([trace for trace in traces if trace["events"]], folder / "traces/totals.tsv")
    return failures


def _write_totals(traces, table):
    """The figures that `support.real_traces` gives to the tests. A script that shares no code with ours found them."""
    if not table.exists():
        rows = [[Path(trace["file"]).name, *(trace[column] for column in _TOTALS)] for trace in traces]
        table.parent.mkdir(parents=True, exist_ok=True)
        table.write_text("".join("\t".join(row) + "\n" for row in [["file", *_TOTALS], *rows]))


if __name__ == "__main__":
    sys.exit("\n".join(fetch(TRACES, SHARED)) or None)
