"""Large values, stored once per tenant under their BLAKE3 hash, in a folder or anything that pyarrow can open."""

import asyncio
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from blake3 import blake3

from heptad.errors import StackError

BLOB_FORMAT = 1
MAX_INLINE_BYTES = 256 * 1024
RENEWED_AFTER_S = 3600  # a blob that is stored again is written again, lest retention take it for an old one


class Blobs:
    def __init__(self, url: str) -> None:
        self._url = url

    async def put(self, tenant: str, value: Any) -> str:
        return await asyncio.to_thread(self._put, tenant, value)

    async def get(self, tenant: str, name: str) -> Any:
        return await asyncio.to_thread(self._get, tenant, name)

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason = str(error).replace(self._url, "HEPTAD_BLOB_URL")  # it may hold a password
            raise StackError(
                f"A large value cannot be {done}: {reason}. Every node must reach HEPTAD_BLOB_URL."
            ) from None

    @cached_property
    def _root(self) -> tuple[Any, str]:
        from pyarrow import fs

        return fs.FileSystem.from_uri(self._url) if "://" in self._url else (fs.LocalFileSystem(), self._url)

    def _put(self, tenant: str, value: Any) -> str:
        data = msgspec.json.encode(value)
        name = blake3(data).hexdigest()
        if self.written_at(path := blob_path(tenant, name)) < time.time() - RENEWED_AFTER_S:
            self.write_file(path, data)
        return name

    def _get(self, tenant: str, name: str) -> Any:
        with self._explained("read"):
            return msgspec.json.decode(self.read_file(blob_path(tenant, name)))

    # The rest block, and take paths below the root, where the cold tier of memory also lives.

    def has_file(self, path: str) -> bool:
        with self._explained("stored or found"):
            return bool(self._root[0].get_file_info(f"{self._root[1]}/{path}").is_file)

    def written_at(self, path: str) -> float:
        """0 if it is not there."""
        with self._explained("stored or found"):
            return float(self._root[0].get_file_info(f"{self._root[1]}/{path}").mtime_ns or 0) / 1e9

    def written_before(self, tenant: str, time_s: float) -> list[str]:
        """The names of a tenant's blobs."""
        from pyarrow import fs

        with self._explained("found"):
            folder = f"{self._root[1]}/v{BLOB_FORMAT}/{tenant}"
            found = self._root[0].get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        old = (each for each in found if each.extension == "json" and each.mtime_ns < time_s * 1e9)
        return [each.base_name.removesuffix(".json") for each in old]

    def files_in(self, folder: str) -> list[str]:
        from pyarrow import fs

        with self._explained("found"):
            found = self._root[0].get_file_info(fs.FileSelector(f"{self._root[1]}/{folder}", allow_not_found=True))
        return sorted(f"{folder}/{each.base_name}" for each in found)

    def write_file(self, path: str, data: bytes) -> None:
        with self._explained("stored"):
            files, root = self._root
            if files.type_name == "local":
                _write_durably(f"{root}/{path}", data)
            else:
                with files.open_output_stream(f"{root}/{path}") as stream:
                    stream.write(data)

    def read_file(self, path: str) -> bytes:
        with self._explained("read"), self._root[0].open_input_stream(f"{self._root[1]}/{path}") as stream:
            return bytes(stream.read())

    def delete_file(self, path: str) -> None:
        with self._explained("deleted"), suppress(FileNotFoundError):
            self._root[0].delete_file(f"{self._root[1]}/{path}")


def blob_path(tenant: str, name: str) -> str:
    return f"v{BLOB_FORMAT}/{tenant}/{name[:2]}/{name}.json"


def _write_durably(path: str, data: bytes) -> None:
    """The journal that names a blob is synced, so the blob must be too."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_suffix(f".{uuid.uuid4().hex}")
    with scratch.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
