"""Files that are written whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .errors import InputError


def refuse_existing(path: str | os.PathLike[str]) -> None:
    if os.path.lexists(path):
        raise InputError(path, "the file exists", "Pass --force (force=True) to replace it, or choose another name")


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that takes `path`'s place once the block ends without an error, and is removed otherwise."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".graphlabel-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, target)
    except OSError as error:
        cause = f"cannot be written ({error.strerror or error})"
        raise InputError(path, cause, "Check that the folder exists, is writable and has room") from error
    finally:
        partial.unlink(missing_ok=True)
