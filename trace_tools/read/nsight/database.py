"""An export, opened read-only. Tables and columns come and go with the version of `nsys`, so any may be missing."""

from __future__ import annotations

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile

from ..foreign import RECORD
from ..tables import Columns, LazyDict

BATCH = 1 << 13
_LOCK_WAIT_SECONDS = 1
_EXPORT_AGAIN = "Export it again with `nsys export --type sqlite --force-overwrite true`"


class Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = lambda text: text.decode(errors="replace")
        self.tables = {name for (name,) in connection.execute("select name from sqlite_master where type = 'table'")}
        #: The text of each entry of `StringIds`. There can be millions, so each is fetched when it is first needed.
        self.strings: LazyDict[str] = LazyDict(self._string)

    def column(self, table: str, *names: str, default: object = 0) -> str:
        """SQL for the first of these columns that is there and is not null in a row."""
        present = {row[1] for row in self._connection.execute(f"pragma table_info({table})")}
        usable = [name for name in names if name in present]
        return f"coalesce({', '.join(usable)}, {default})" if usable else str(default)

    def rows(self, table: str, *columns: str, where: str = "1") -> sqlite3.Cursor:
        if table not in self.tables:
            return self._connection.execute("select 1 where 0")
        return self._connection.execute(f"select {', '.join(columns)} from {table} where {where}")

    def batches(self, table: str, columns: Mapping[str, str], where: str = "1") -> Iterator[Columns]:
        """A table's rows as integer columns. `columns` has the SQL for each."""
        cursor = self.rows(table, *columns.values(), where=where)
        while rows := cursor.fetchmany(BATCH):
            yield dict(zip(columns, integer_columns(rows), strict=True))

    def _string(self, number: int) -> str:
        return next((str(text) for (text,) in self.rows("StringIds", "value", where=f"id = {number}")), "")


def integer_columns(rows: list[Any]) -> Any:
    try:
        values = np.fromiter(itertools.chain.from_iterable(rows), np.int64, len(rows) * len(rows[0]))
    except (TypeError, ValueError, OverflowError):
        raise sqlite3.DataError("a time or an id is no integer") from None
    return values.reshape(len(rows), -1).T


@contextlib.contextmanager
def open_export(file: TraceFile) -> Iterator[Export]:
    """Inside the block, any failure of the database becomes an `InputError`."""
    address = f"{Path(os.path.realpath(file.path)).as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True, timeout=_LOCK_WAIT_SECONDS)) as connection:
            connection.execute("begin")  # every query sees the same file
            export = Export(connection)
            if not any(name.startswith(("StringIds", "CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS")) for name in export.tables):
                raise InputError(file.name, "this SQLite database is no export of Nsight Systems", RECORD)
            yield export
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if "locked" in str(error):
            remedy = "Wait until the export has ended, or close the program that is writing to it"
            raise InputError(file.name, "this SQLite database is locked by another program", remedy) from None
        raise InputError(file.name, f"this SQLite database is damaged or incomplete ({error})", _EXPORT_AGAIN) from None
