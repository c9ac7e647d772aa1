"""Large values, stored once per tenant under their BLAKE3 hash, in a folder or anything that pyarrow can open."""

import asyncio
import logging
import os
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from blake3 import blake3

from heptad.errors import StackError

log = logging.getLogger(__name__)

T = TypeVar("T")
BLOB_FORMAT = 1
MAX_INLINE_BYTES = 256 * 1024
RENEWED_AFTER_S = 3600  # a blob that is stored again is written again, lest retention take it for an old one
_THREADS = 8
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
# pyarrow raises a bare OSError for whatever S3 answers, so only its text tells a refusal from an outage.
_REFUSED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_|MISSING_|NO_SUCH_BUCKET|SIGNATURE_)|HTTP status (301|4(?!08|29))"
)


class BlobsAway(StackError):
    """The blob store cannot be reached, or has failed in a way that may pass."""


async def outlasting(ask: Callable[[], Awaitable[T]]) -> T:
    """Ask again for as long as the blob store is away. For an accepted run, which has no caller to tell."""
    pause_s = _FIRST_PAUSE_S
    while True:
        try:
            return await ask()
        except BlobsAway as error:
            if pause_s == _FIRST_PAUSE_S:
                log.warning("A run waits for the blob store. %s", error)
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


class Blobs:
    def __init__(self, url: str) -> None:
        self._url = url
        # Its own, since an outage blocks each for seconds, and the loop's also look up the models' addresses.
        self._threads = ThreadPoolExecutor(_THREADS, "heptad-blobs")

    async def put(self, tenant: str, value: Any) -> str:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._put, tenant, value)

    async def get(self, tenant: str, name: str) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._get, tenant, name)

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason = str(error).replace(self._url, "HEPTAD_BLOB_URL").rstrip(".")  # it may hold a password
            what = f"A large value cannot be {done}: {reason}."
            if isinstance(error, ValueError | FileNotFoundError | PermissionError) or _REFUSED.search(reason):
                raise StackError(f"{what} Every node needs the same HEPTAD_BLOB_URL, and rights to it.") from None
            raise BlobsAway(f"{what} Every node must reach HEPTAD_BLOB_URL.") from None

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
