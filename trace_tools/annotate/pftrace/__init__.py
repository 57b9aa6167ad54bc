"""The `.pftrace` format. Its code is imported on use, as protobuf is slow to load."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from trace_tools.annotate.pftrace.writer import ProtoWriter


@contextlib.contextmanager
def pftrace(file: BinaryIO, keys: Mapping[str, bytes]) -> Iterator[ProtoWriter]:
    from trace_tools.annotate.pftrace.writer import ProtoWriter

    # Beside the output, since the temporary folder may be small or in memory.
    with tempfile.TemporaryFile(dir=os.path.dirname(file.name)) as spool:
        yield ProtoWriter(file, spool, keys)
