"""Reading JSON Lines files, plain or gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from heptad.errors import BadRequest

MAX_LINE_CHARS = 16_000_000


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """With their numbers, and without the blank ones. A line that is too long is given in part."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
                rest = line
                while len(rest) > MAX_LINE_CHARS and not rest.endswith("\n"):
                    rest = file.readline(MAX_LINE_CHARS + 1)
                if line.strip():
                    yield number, line
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise BadRequest(f"{path} cannot be read: {error}. It must be UTF-8 JSON Lines, or those as .gz.") from None
