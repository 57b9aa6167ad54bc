"""An export, opened read-only. Tables and columns come and go with the version of `nsys`, so any may be missing."""

from __future__ import annotations

import contextlib
import itertools
import os
import sqlite3
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from trace_tools.model.trace import Thread, TrackId
from trace_tools.read.foreign import RECORD, recognise_database
from trace_tools.read.tables import Columns
from trace_tools.util.arrays import Ints
from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile
from trace_tools.util.fork import cores
from trace_tools.util.memo import Memo

BATCH = 1 << 14
_MOST_THREADS = 4
#: The control character that ends each of a batch's joined texts. Inside a text, it becomes a space.
_END = 3
_LOCK_WAIT_SECONDS = 1
_EXPORT_AGAIN = "Export it again with `nsys export --type sqlite --force-overwrite true`"


class Export:
    def __init__(self, connection: sqlite3.Connection, *for_threads: sqlite3.Connection) -> None:
        self._connection = connection
        self._for_threads = for_threads
        self.tables = {name for (name,) in connection.execute("select name from sqlite_master where type = 'table'")}
        #: The text of each entry of `StringIds`. There can be millions, so each is fetched when it is first needed.
        self.strings: Memo[str] = Memo(self._string)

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
        """A table's rows as integer columns. `columns` has the SQL for each, which must never give null."""
        for count, *joined in self._joined(table, [f"group_concat({sql})" for sql in columns.values()], where):
            yield _columns(columns, joined, count)

    def batches_with_text(
        self, table: str, columns: Mapping[str, str], text: str, where: str
    ) -> Iterator[tuple[Columns, list[bytes]]]:
        """The same, each with the value of `text` in its rows. Bytes, because decoding each would be slow."""
        texts = f"cast(group_concat(replace({text}, char({_END}), ' ') || char({_END}), '') as blob)"
        numbers = [f"group_concat({sql})" for sql in columns.values()]
        for count, joined_texts, *joined in self._joined(table, [texts, *numbers], where):
            if len(found := (joined_texts or b"").split(bytes([_END]))[:-1]) != count:
                raise sqlite3.DataError("a text cannot be read")
            yield _columns(columns, joined, count), found

    def _joined(self, table: str, joins: Sequence[str], where: str) -> Iterator[Any]:
        """For each batch that has rows, their number and the value of each of `joins`.

        SQLite joins a batch's values into one text per column, which takes half as long as fetching them one by one.
        It does so without Python's lock, so the next batches are fetched by threads while this one is used.
        """
        in_batch = f"rowid between ?1 and ?1 + {BATCH - 1}"
        query = f"select count(*), {', '.join(joins)} from {table} where {in_batch} and {where}"
        jobs = zip(itertools.cycle(self._for_threads), self._batch_starts(table))
        with ThreadPoolExecutor(len(self._for_threads)) as threads:
            submitted = (threads.submit(_fetch, connection, query, first) for connection, first in jobs)
            running = deque(itertools.islice(submitted, len(self._for_threads)))
            while running:
                batch = running.popleft().result()
                running.extend(itertools.islice(submitted, 1))  # on the connection that has just become free
                if batch[0]:
                    yield batch

    def _batch_starts(self, table: str) -> Iterator[int]:
        least = -1 << 62
        while found := self.rows(table, "rowid", where=f"rowid >= {least} order by rowid limit 1").fetchone():
            yield found[0]
            least = found[0] + BATCH

    def _string(self, number: object) -> str:
        found = self.rows("StringIds", "value", where=f"id = {number}") if isinstance(number, int) else ()
        return next((str(text) for (text,) in found), "")


def _fetch(connection: sqlite3.Connection, query: str, first_rowid: int) -> Any:
    return connection.execute(query, [first_rowid]).fetchone()


def _columns(names: Iterable[str], joined: Sequence[str | None], count: int) -> Columns:
    return {name: _integers(text, count) for name, text in zip(names, joined, strict=True)}


def _integers(text: str | None, count: int) -> Ints:
    with contextlib.suppress(ValueError):
        if len(values := np.fromstring(text or "", np.int64, sep=",")) == count:
            return values
    raise sqlite3.DataError("a time or an id is no integer")


@contextlib.contextmanager
def open_export(file: TraceFile) -> Iterator[Export]:
    """Inside the block, any failure of the database becomes an `InputError`."""
    address = _address(file)
    try:
        with contextlib.ExitStack() as stack:
            count = 1 + min(cores(), _MOST_THREADS)
            export = Export(*(stack.enter_context(_connect(address)) for _ in range(count)))
            if refusal := recognise_database(file.name, export.tables):
                raise refusal
            if not any(name.startswith(("StringIds", "CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS")) for name in export.tables):
                raise InputError(file.name, "this SQLite database is no export of Nsight Systems", RECORD)
            yield export
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if "locked" in str(error):
            remedy = "Wait until the export has ended, or close the program that is writing to it"
            raise InputError(file.name, "this SQLite database is locked by another program", remedy) from None
        raise InputError(file.name, f"this SQLite database is damaged or incomplete ({error})", _EXPORT_AGAIN) from None


def _address(file: TraceFile) -> str:
    path = Path(os.path.realpath(file.path))
    # A database viewer may have switched it to write-ahead logging, where even a reader creates files beside it.
    at_rest = file.head()[18:19] == b"\2" and not os.path.exists(f"{path}-wal")
    return f"{path.as_uri()}?mode=ro{'&immutable=1' if at_rest else ''}"


@contextlib.contextmanager
def _connect(address: str) -> Iterator[sqlite3.Connection]:
    connection = sqlite3.connect(address, timeout=_LOCK_WAIT_SECONDS, uri=True, check_same_thread=False)
    with contextlib.closing(connection):
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.execute("begin")  # keeps writers out from the first query on
        yield connection


# Nsight's ids of processes and threads, and the `pid` and `tid` that they get in a trace.
#
# A `globalTid` has the thread in its low 24 bits. The rest is the process: its pid in 24 bits, then the machine.


_LOW = 0xFFFFFF


class RecordedProcesses:
    """The processes to read, each known by `globalPid >> 24`. With none, every process is read."""

    def __init__(self, processes: Collection[int]) -> None:
        self.all = list(processes)
        pids_differ = len({process & _LOW for process in processes}) == len(processes)
        # This is how merge tools mark the pids of a rank, so the builder knows how to tell the processes apart.
        self._tags = {p: f"[pid {p & _LOW if pids_differ else p}]" for p in processes if len(processes) > 1}

    def sql(self) -> str:
        """The condition that a row's `globalTid` is of one of them."""
        return f"globalTid >> 24 in ({', '.join(map(str, self.all))})" if self.all else "globalTid is not null"

    def pid(self, process: int) -> TrackId:
        return f"{self._tags[process]} {process & _LOW}" if process in self._tags else process & _LOW

    def gpu_pid(self, process: int, device: int) -> TrackId:
        return f"{self._tags[process]} GPU {device}" if process in self._tags else device

    def thread(self, global_tid: int) -> Thread:
        return Thread(self.pid(global_tid >> 24), global_tid & _LOW)
