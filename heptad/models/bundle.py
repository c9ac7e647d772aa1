"""A model as one file: a zip of a JSON header, the library's own tree format and plain arrays. Nothing is pickled."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from heptad.core.learned_policy import Kind
from heptad.core.values import Json, digest
from heptad.errors import BadRequest
from heptad.models.arrays import Flags

FORMAT = 1


class Bundle(NamedTuple):
    settings: Json
    trees: bytes
    arrays: dict[str, NDArray[Any]]


def pack(kind: Kind, features: Iterable[str], bundle: Bundle) -> bytes:
    header = {"format": FORMAT, "kind": kind, "features": list(features), "settings": bundle.settings}
    texts = {"header": msgspec.json.encode(header), "trees": bundle.trees}
    members: dict[str, Any] = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()} | bundle.arrays
    out = io.BytesIO()
    np.savez_compressed(out, allow_pickle=False, **members)
    return out.getvalue()


def unpack(kind: Kind, features: Iterable[str], data: bytes, name: str) -> Bundle:
    """The zip's checksums catch damage before a tree library, which may crash on it, sees a byte."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
            if file.zip is None or file.zip.testzip():
                raise ValueError("bad checksum")
            arrays: Mapping[str, NDArray[Any]] = dict(file)
        header, trees = msgspec.json.decode(arrays["header"].tobytes()), arrays["trees"].tobytes()
        made_as = (header["format"], header["features"])
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, OSError, RuntimeError) as error:
        raise BadRequest(f"{name} is damaged, or is not a model. Copy it again, or train a new one.") from error
    if header["kind"] != kind:
        raise BadRequest(f"{name} is a {header['kind']} model, not a {kind} model.")
    if made_as != (FORMAT, list(features)):
        raise BadRequest(f"{name} was trained by a version of Heptad with other features. Train it again.")
    return Bundle(header["settings"], trees, dict(arrays))


def marks(names: Iterable[str]) -> NDArray[np.uint64]:
    """Short hashes, by which a model knows what it was trained on."""
    return np.array([int(digest(name)[:16], 16) for name in names], np.uint64)


def unseen(names: Iterable[str], seen: NDArray[np.uint64]) -> Flags:
    return ~np.isin(marks(names), seen)
