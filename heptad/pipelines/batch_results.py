"""A batch's results: one for each line, in the file's order, as JSON Lines, CSV or Parquet."""

import codecs
import csv
import io
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import parquet

from heptad.core.values import Json, as_text
from heptad.errors import BadRequest
from heptad.pipelines.batch_files import column_name, format_of, locate, shown

_ROWS_AT_ONCE = 1000
_NUMBERS = {"line": pa.int64(), "attempts": pa.int64(), "tokens": pa.int64(), "cost": pa.float64()}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Result(msgspec.Struct, kw_only=True):
    line: int
    id: str | None
    run: str | None = None
    status: str  # its run's, or "invalid" or "skipped"
    output: Any = None
    reason: str | None = None
    message: str | None = None
    attempts: int = 0
    tokens: int = 0  # this and the cost are of all attempts
    cost: float = 0.0
    kept: Json = {}


_COLUMNS = Result.__struct_fields__[:-1]


@contextmanager
def results_file(place: str, keep: Sequence[str]) -> Iterator[Callable[[Result], None]]:
    """The file is replaced. Whatever ends the block, it is left readable, with the results so far."""
    kind, (files, path) = format_of(place), locate(place)
    if taken := next((name for name in keep if column_name(name) in _COLUMNS), None):
        raise BadRequest(f"The results have a column {taken!r} of their own. Rename yours, or do not --keep it.")
    columns, rows = [*_COLUMNS, *dict.fromkeys(keep)], list[Json]()

    def flush() -> None:
        with _writing(place):
            write(rows)
        rows.clear()

    def add(result: Result) -> None:
        rows.append({name: getattr(result, name) for name in _COLUMNS} | result.kept)
        if kind != "parquet" or len(rows) == _ROWS_AT_ONCE:
            flush()

    with ExitStack() as held:
        with _writing(place):
            if files.type_name == "local":
                files.create_dir(posixpath.dirname(path))
            stream = held.enter_context(files.open_output_stream(path))
            if kind == "parquet":
                write = _parquet(stream, columns, held)
            else:
                write = _json_lines(stream) if kind == "jsonl" else _table(stream, columns, ".tsv" in path.lower())
        held.callback(flush)
        yield add
        with _writing(place):
            held.close()  # an upload is made, or refused, only now


@contextmanager
def _writing(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = f"{shown(place)} cannot be written: {str(error).rstrip('.')}"
        raise BadRequest(f"{what}. Mend that or choose another --out; no run is repeated.") from None


def _json_lines(stream: pa.NativeFile) -> Callable[[list[Json]], object]:
    return lambda rows: stream.write(msgspec.json.Encoder().encode_lines(rows))


def _table(stream: pa.NativeFile, columns: list[str], tabs: bool) -> Callable[[list[Json]], object]:
    def write(rows: list[Json]) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if tabs else ",").writerows([_inert(row[n]) for n in columns] for row in rows)
        stream.write(text.getvalue().encode())

    stream.write(codecs.BOM_UTF8)  # without it, Excel garbles all but ASCII
    write([{name: name for name in columns}])
    return write


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that looks like a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def _parquet(stream: pa.NativeFile, columns: list[str], held: ExitStack) -> Callable[[list[Json]], object]:
    schema = pa.schema([(name, _NUMBERS.get(name, pa.string())) for name in columns])
    writer = held.enter_context(parquet.ParquetWriter(stream, schema))

    def write(rows: list[Json]) -> None:
        cells = [{n: v if v is None or n in _NUMBERS else as_text(v) for n, v in row.items()} for row in rows]
        writer.write_table(pa.Table.from_pylist(cells, schema))

    return write
