"""What callers are told of collections. They load these without NumPy or a database driver."""

import msgspec

NO_EMBEDDINGS = "none"


class Found(msgspec.Struct, frozen=True):
    source: str  # the document, and after a # its heading or page
    text: str
    score: float


class Ingested(msgspec.Struct):
    embeddings: str | None  # with none, search is by BM25 alone
    documents: int = 0
    passages: int = 0
    unchanged: int = 0
    skipped: dict[str, str] = {}  # each source, and why


class CollectionView(msgspec.Struct, frozen=True):
    name: str
    embeddings: str | None
    documents: int
    passages: int
