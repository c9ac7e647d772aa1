"""Reading a batch's rows from JSON Lines, CSV or Parquet, here or at any URL that pyarrow can open."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec
import pyarrow as pa
from pyarrow import fs, parquet

from heptad.core.values import Json
from heptad.errors import BadRequest
from heptad.runtime.requests import MAX_REQUEST_BYTES

_HEADER_WITHIN = 20  # lines, so that a title may stand above it
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_URL_KEYS = re.compile(r"(?<=://)[^/:]*:[^?]*@|\?.*")
_SAVE_AS_UTF8 = 'is not UTF-8. Save the file as UTF-8; in Excel, choose "CSV UTF-8".'
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "csv", ".parquet": "parquet"}


class Row(NamedTuple):
    line: int
    fields: Json
    fault: str | None = None


def shown(place: str) -> str:
    """A URL may hold a key, before its host or in its query."""
    return _URL_KEYS.sub("", place) if "://" in place else place


def locate(place: str) -> tuple[fs.FileSystem, str]:
    if "://" not in place:
        return fs.LocalFileSystem(), str(Path(place).expanduser().resolve())
    try:
        files, path = fs.FileSystem.from_uri(place)
    except (OSError, pa.ArrowException) as error:
        raise BadRequest(f"{shown(place)} cannot be opened: {str(error).replace(place, shown(place))}") from None
    return files, path


def format_of(place: str) -> str:
    if found := _FORMATS.get(PurePath(place.partition("?")[0].lower().removesuffix(".gz")).suffix):
        return found
    raise BadRequest(f"The format of {shown(place)} is not known. Its name must end in one of {', '.join(_FORMATS)}.")


class RowFile:
    """Can be read again and again. A folder stands for its Parquet files, in the order of their names."""

    def __init__(self, place: str, input_names: tuple[str, ...]) -> None:
        self._place, self._input_names = shown(place), input_names
        self._files, self._path = locate(place)
        with self._reading():
            kind = self._files.get_file_info(self._path).type
        if kind == fs.FileType.NotFound:
            raise BadRequest(f"There is no file {self._place}.")
        self._is_folder = kind == fs.FileType.Directory
        self.format = "parquet" if self._is_folder else format_of(place)

    def __iter__(self) -> Iterator[Row]:
        with self._reading():
            yield from {"jsonl": self._json_lines, "csv": self._table, "parquet": self._parquet}[self.format]()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise BadRequest(f"{self._place} cannot be read: {error}") from None

    def _lines(self) -> Iterator[str]:
        """One that is too long is given in part."""
        with io.TextIOWrapper(self._files.open_input_stream(self._path), "utf-8-sig", "surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_REQUEST_BYTES + 1), "")):
                if number == 0 and "\x00" in line:
                    raise BadRequest(f"{self._place} {_SAVE_AS_UTF8}")
                rest = line
                while len(rest) > MAX_REQUEST_BYTES and not rest.endswith("\n"):
                    rest = text.readline(MAX_REQUEST_BYTES + 1)
                yield line

    def _json_lines(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if not (text := line.lstrip("\ufeff").strip()):  # joined files have marks in the middle
                continue
            if fault := _text_fault(line):
                yield Row(number, {}, fault)
                continue
            try:
                value = msgspec.json.decode(text, type=str | Json)
            except (msgspec.DecodeError, RecursionError) as error:
                yield Row(number, {}, f'{error}. Each line is one JSON object, such as {{"input": "Hello"}}.')
            else:
                yield Row(number, {self._input_names[0]: value} if isinstance(value, str) else value)

    def _table(self) -> Iterator[Row]:
        csv.field_size_limit(MAX_REQUEST_BYTES)
        lines = self._lines()
        above, delimiter, names = self._header(lines)
        first = 0 if names[0] else 1  # pandas and R number the rows in a column with no name
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            number = above + reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                last = above + reader.line_num
                lost = f" Lines {number} to {last} were read as one." if last > number else ""
                yield Row(number, {}, f'A quote is out of place ({error}).{lost} Inside quotes, write "" for one.')
                continue
            named = itertools.zip_longest(names[first:], cells[first:], fillvalue="")
            filled = [(name, cell) for name, cell in named if cell.strip()]
            if not filled or (len(filled) > 1 and all(column_name(cell) == name for name, cell in filled)):
                continue  # an empty row, or the header again
            stray = next((cell for name, cell in filled if not name), None)
            fault = stray and f"The cell {stray[:40]!r} has no column name. Quote a cell that holds {delimiter!r}."
            yield Row(number, dict(filled), _text_fault("".join(cells)) or fault)

    def _header(self, lines: Iterator[str]) -> tuple[int, str, list[str]]:
        """It is the first line that names the input's column, which also shows the delimiter."""
        wanted = set(map(column_name, self._input_names))
        for number, line in enumerate(itertools.islice(lines, _HEADER_WITHIN), 1):
            for delimiter in "\t,;|" if ".tsv" in self._path.lower() else ",;\t|":
                cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
                names = list(map(column_name, cells))
                if wanted.isdisjoint(names):
                    continue
                if twice := next((name for name in names if name and names.count(name) > 1), None):
                    raise BadRequest(f"{self._place}, line {number}: two columns are named {twice!r}. Rename one.")
                return number, delimiter, names
        raise BadRequest(
            f"{self._place} has no column named {self._input_names[0]!r} in its first {_HEADER_WITHIN} lines. "
            "Add a header, or name the column of goals with --input. The file must be UTF-8."
        )

    def _parquet(self) -> Iterator[Row]:
        paths = [self._path]
        if self._is_folder:
            found = self._files.get_file_info(fs.FileSelector(self._path))
            paths = sorted(each.path for each in found if each.is_file and each.extension == "parquet")
            if not paths:
                raise BadRequest(f"The folder {self._place} has no .parquet files. Name a file.")
        numbers = itertools.count(1)
        for path in paths:
            with parquet.ParquetFile(path, filesystem=self._files) as file:
                columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
                for chunk in file.iter_batches(1024, columns=columns):
                    rows = pa.table([*map(_in_microseconds, chunk.columns)], chunk.schema.names)
                    yield from (Row(next(numbers), row) for row in rows.to_pylist(maps_as_pydicts="lossy"))


def column_name(written: str) -> str:
    """Case does not count, except after the dot of `context.orderId`, where the name is the agent's."""
    field, dot, inner = written.strip().lstrip("\ufeff").partition(".")
    return field.lower() + dot + inner


def _in_microseconds(column: pa.Array) -> pa.Array:
    """pandas writes nanoseconds, which a `datetime` cannot hold."""
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        return column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column


def _text_fault(text: str) -> str | None:
    if len(text) > MAX_REQUEST_BYTES:
        return f"A line may have {MAX_REQUEST_BYTES:,} bytes. Let a tool fetch large material instead."
    return f"It {_SAVE_AS_UTF8}" if _NOT_UTF8.search(text) else None
