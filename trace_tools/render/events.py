"""The table of events as a CSV file, a Parquet file or a data frame."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from trace_tools.analyse.event_rows import NumberColumn, Rows, TextColumn
from trace_tools.render.data import inert

if TYPE_CHECKING:
    import pandas

#: Lines of CSV that are held at once. A kernel's name may have thousands of characters.
_LINES = 4096


def write_csv(pieces: Iterator[Rows], file: BinaryIO) -> None:
    for number, rows in enumerate(pieces):
        if not number:
            file.write((",".join(rows) + "\n").encode())
        lines = map(",".join, zip(*map(_cells, rows.values()), strict=True))
        while some := list(itertools.islice(lines, _LINES)):
            file.write(("\n".join(some) + "\n").encode(errors="backslashreplace"))


def _cells(column: NumberColumn | TextColumn) -> Iterable[str]:
    """Each distinct text is quoted only once, which makes this several times as fast as `csv.writer` on every row."""
    if isinstance(column, TextColumn):
        return map([*map(_quoted, column.texts), ""].__getitem__, column.codes.tolist())
    return map(str, np.where(column.is_null, "", column.values.astype(object)).tolist())


def _quoted(text: str) -> str:
    cell = io.StringIO()
    csv.writer(cell, lineterminator="").writerow([inert(text)])
    return cell.getvalue()


def write_parquet(pieces: Iterator[Rows], file: BinaryIO) -> None:
    import pyarrow
    import pyarrow.parquet

    def array(column: NumberColumn | TextColumn) -> Any:
        if isinstance(column, NumberColumn):
            return pyarrow.array(column.values.astype(np.int64), mask=column.is_null)
        codes = pyarrow.array(column.codes.astype(np.int32), mask=column.codes < 0)
        return pyarrow.DictionaryArray.from_arrays(codes, pyarrow.array(column.texts, pyarrow.string()))

    tables = (pyarrow.table({name: array(column) for name, column in rows.items()}) for rows in pieces)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


#: By the ending of the file.
WRITERS: dict[str, Callable[[Iterator[Rows], BinaryIO], None]] = {".csv": write_csv, ".parquet": write_parquet}


def events_frame(pieces: Iterator[Rows]) -> pandas.DataFrame:
    """Texts are categoricals, so that a long kernel name is held once. Integers stay exact beside nulls."""
    import pandas

    def joined(parts: list[Any]) -> Any:
        if isinstance(parts[0], NumberColumn):
            values, is_null = map(np.concatenate, zip(*parts, strict=True))
            return pandas.arrays.IntegerArray(values.astype(np.int64), is_null)
        each = [pandas.Categorical.from_codes(codes, pandas.Index(texts, dtype=object)) for texts, codes in parts]
        return pandas.api.types.union_categoricals(each, sort_categories=True)

    everything = list(pieces)
    return pandas.DataFrame({name: joined([rows[name] for rows in everything]) for name in everything[0]}, copy=False)
