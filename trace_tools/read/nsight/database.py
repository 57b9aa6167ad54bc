"""An export, opened read-only. Tables and columns come and go with the version of `nsys`, so any may be missing."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from trace_tools.util.arrays import Ints
from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile

from ..foreign import RECORD
from ..tables import Columns, LazyDict

BATCH = 1 << 14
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
        never_null = {row[1]: row[3] for row in self._connection.execute(f"pragma table_info({table})")}
        usable = [name for name in names if name in never_null]
        if usable and never_null[usable[0]]:
            return usable[0]
        return f"coalesce({', '.join(usable)}, {default})" if usable else str(default)

    def rows(self, table: str, *columns: str, where: str = "1") -> sqlite3.Cursor:
        if table not in self.tables:
            return self._connection.execute("select 1 where 0")
        return self._connection.execute(f"select {', '.join(columns)} from {table} where {where}")

    def batches(self, table: str, columns: Mapping[str, str], where: str = "1") -> Iterator[Columns]:
        """A table's rows as integer columns. `columns` has the SQL for each, which must never give null.

        SQLite joins a batch's values into one text per column, which takes half as long as fetching them one by one.
        """
        joined = [f"group_concat({sql})" for sql in columns.values()]
        first = self._next_rowid(table, -1 << 63)
        while first is not None:
            in_batch = f"rowid between {first} and {first + BATCH - 1} and {where}"
            count, *texts = self.rows(table, "count(*)", *joined, where=in_batch).fetchone()
            if count:
                yield {name: _integers(text, count) for name, text in zip(columns, texts, strict=True)}
            first = self._next_rowid(table, first + BATCH)

    def _next_rowid(self, table: str, least: int) -> int | None:
        return next(
            (int(row[0]) for row in self.rows(table, "rowid", where=f"rowid >= {least} order by 1 limit 1")), None
        )

    def _string(self, number: int) -> str:
        return next((str(text) for (text,) in self.rows("StringIds", "value", where=f"id = {number}")), "")


def _integers(text: str | None, count: int) -> Ints:
    with contextlib.suppress(ValueError):
        if len(values := np.fromstring(text or "", np.int64, sep=",")) == count:
            return values
    raise sqlite3.DataError("a time or an id is no integer")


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
