"""The caller's side of an ingestion: finding documents on disk, and reading them a request's worth at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from heptad.errors import BadRequest, TooLarge
from heptad.memory.documents import SUFFIXES

BYTES_A_REQUEST = 5_000_000  # in base64 they still fit


def files_under(paths: Iterable[Path]) -> dict[str, Path]:
    """By source: a file's name, or its path from the folder that was given, with that folder's name."""
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise BadRequest(f"There is no file or folder {path}.")
        root = path.resolve() if path.is_dir() else path
        for file in sorted(root.rglob("*")) if path.is_dir() else [path]:
            below, source = file.relative_to(root).parts, file.relative_to(root.parent).as_posix()
            wanted = not below or (file.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in below))
            if wanted and file.is_file() and not files.setdefault(source, file).samefile(file):
                raise BadRequest(
                    f"{files[source]} and {file} would both be cited as {source}. Give a folder above both."
                )
    if not files:
        raise BadRequest(f"There is nothing to ingest. Give files, or folders that hold {', '.join(SUFFIXES)} files.")
    return files


def contents_of(files: Mapping[str, Path], most_bytes: int) -> Iterator[tuple[str, bytes]]:
    for source, file in files.items():
        try:
            if file.stat().st_size > most_bytes:
                raise TooLarge(f"{file} is over the {most_bytes:,} bytes that one document may have. Split it.")
            yield source, file.read_bytes()
        except OSError as error:
            raise BadRequest(f"{file} cannot be read: {error.strerror}.") from None


def in_requests(contents: Iterable[tuple[str, bytes]]) -> Iterator[list[dict[str, object]]]:
    documents, size = list[dict[str, object]](), 0
    for source, content in contents:
        if documents and size + len(content) > BYTES_A_REQUEST:
            yield documents
            documents, size = [], 0
        documents.append({"source": source, "content": content})
        size += len(content) + 2 * len(source) + 50
    yield documents
