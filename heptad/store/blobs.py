"""Large values, stored once per tenant under their BLAKE3 hash, in a folder or anything that pyarrow can open."""

import asyncio
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from blake3 import blake3

from heptad.errors import StackError

BLOB_FORMAT = 1
MAX_INLINE_BYTES = 256 * 1024


class Blobs:
    def __init__(self, url: str) -> None:
        self._url = url

    async def put(self, tenant: str, value: Any) -> str:
        with self._explained("stored"):
            return await asyncio.to_thread(self._put, tenant, value)

    async def get(self, tenant: str, name: str) -> Any:
        with self._explained("read"):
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

    def _path(self, tenant: str, name: str) -> str:
        return f"{self._root[1]}/v{BLOB_FORMAT}/{tenant}/{name[:2]}/{name}.json"

    def _put(self, tenant: str, value: Any) -> str:
        data = msgspec.json.encode(value)
        name = blake3(data).hexdigest()
        files, path = self._root[0], self._path(tenant, name)
        if files.get_file_info(path).is_file:
            return name
        if files.type_name == "local":
            _write_durably(path, data)
        else:
            with files.open_output_stream(path) as stream:
                stream.write(data)
        return name

    def _get(self, tenant: str, name: str) -> Any:
        with self._root[0].open_input_stream(self._path(tenant, name)) as stream:
            return msgspec.json.decode(stream.read())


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
