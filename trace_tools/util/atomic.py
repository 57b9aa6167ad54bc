"""Files that are written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from trace_tools.util.errors import InputError


def refuse_existing(path: str | os.PathLike[str]) -> None:
    if os.path.lexists(path):
        raise InputError(path, "the file exists", "Pass --force (force=True) to replace it, or choose another name")


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that takes `path`'s place once the block ends without an error, and is removed otherwise.

    It gets the permissions of the file that it replaces, before anything is written to it.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".graphlabel-{os.urandom(6).hex()}.partial")
    try:
        earlier = os.stat(path) if os.path.exists(path) else None
        if earlier and not stat.S_ISREG(earlier.st_mode):
            kind = "a folder" if stat.S_ISDIR(earlier.st_mode) else "a pipe, a socket or a device"
            raise InputError(path, f"it is {kind}, and only a plain file is replaced", "Choose another name")
        mode = 0o600 if earlier else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if earlier:
                _copy_permissions(earlier, partial)
            yield file
        os.replace(partial, target)
    except OSError as error:
        cause = f"cannot be written ({error.strerror or error})"
        raise InputError(path, cause, "Check that the folder exists, is writable and has room") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _copy_permissions(earlier: os.stat_result, file: Path) -> None:
    """As far as this user may, and this file system can: a mounted bucket has no modes."""
    if hasattr(os, "chown"):
        for owner in (-1, earlier.st_uid):  # only root may give a file away
            with contextlib.suppress(OSError):
                os.chown(file, owner, earlier.st_gid)
    with contextlib.suppress(OSError):
        os.chmod(file, stat.S_IMODE(earlier.st_mode))
