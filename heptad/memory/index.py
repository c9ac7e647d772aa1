"""A collection's passages with their two indexes: postings for BM25, and vectors under HNSW."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from psycopg import sql

from heptad.core.words import terms
from heptad.llm.embeddings import Floats
from heptad.memory.documents import Passage
from heptad.store.recording import Connection

POSTING = np.dtype([("number", "<i4"), ("count", "<u2"), ("length", "<u2")])
COLLECTION = "SELECT id, model, base_url, version, passages, terms, next_number FROM heptad.collections"
_pack = struct.Struct("<iHH").pack


class Collection(NamedTuple):
    id: int
    model: str | None
    base_url: str | None
    version: int
    passages: int
    terms: int
    next_number: int

    def on_vectors(self, statement: Any) -> sql.Composed:
        return sql.SQL(statement).format(sql.Identifier("heptad", f"vectors_{self.id}"))


class Document(NamedTuple):
    hash: str
    passages: list[Passage]


def _as_vector(row: Floats) -> bytes:
    """pgvector's binary form of a halfvec."""
    return struct.pack(">HH", len(row), 0) + row.astype(">f2").tobytes()


async def replace_documents(
    connection: Connection, collection: int, documents: Mapping[str, Document | None], vectors: Floats | None = None
) -> None:
    """All or none. `vectors` has a row for each passage of the documents; a source with no document is removed."""
    async with connection.transaction():
        [row] = await (await connection.execute(f"{COLLECTION} WHERE id = %s FOR UPDATE", [collection])).fetchall()
        held, these = Collection(*row), [collection, list(documents)]
        await connection.execute("DELETE FROM heptad.documents WHERE collection = %s AND source = ANY(%s)", these)
        delete = "DELETE FROM heptad.passages WHERE collection = %s AND source = ANY(%s) RETURNING number, place, text"
        gone = {number: Passage(*rest) for number, *rest in await (await connection.execute(delete, these)).fetchall()}
        given = {source: document for source, document in documents.items() if document}
        sourced = [(source, passage) for source, document in given.items() for passage in document.passages]
        new = dict(enumerate(sourced, held.next_number))
        await _copy(connection, "documents", ((collection, source, each.hash) for source, each in given.items()))
        await _copy(connection, "passages", ((collection, n, source, *each) for n, (source, each) in new.items()))
        growth = await _edit_postings(connection, collection, gone, {n: each for n, (_, each) in new.items()})
        if held.model and gone:
            await connection.execute(held.on_vectors("DELETE FROM {} WHERE number = ANY(%s)"), [list(gone)])
        if vectors is not None:
            await _add_vectors(connection, held, list(new), vectors)
        await connection.execute(
            "UPDATE heptad.collections SET version = version + 1, passages = passages + %s, terms = terms + %s,"
            " next_number = next_number + %s WHERE id = %s",
            [len(new) - len(gone), growth, len(new), collection],
        )


async def _edit_postings(
    connection: Connection, collection: int, gone: Mapping[int, Passage], new: Mapping[int, Passage]
) -> int:
    """Returns by how many terms the collection has grown."""
    postings: dict[str, bytearray] = defaultdict(bytearray)
    growth, touched = 0, set()
    for passage in gone.values():
        touched.update(found := terms(passage.searched))
        growth -= len(found)
    for number, passage in new.items():
        growth += (length := len(found := terms(passage.searched)))
        for term, count in Counter(found).items():
            postings[term] += _pack(number, count, length)
    delete = "DELETE FROM heptad.postings WHERE collection = %s AND term = ANY(%s) RETURNING term, postings"
    is_gone = np.zeros(max(gone, default=0) + 2, bool)
    is_gone[list(gone)] = True
    async for term, data in await connection.execute(delete, [collection, [*touched, *postings]], binary=True):
        if term in touched:
            earlier = np.frombuffer(data, POSTING)
            data = earlier[~is_gone.take(earlier["number"], mode="clip")].tobytes()
        postings[term][:0] = data
    await _copy(connection, "postings", ((collection, term, data) for term, data in postings.items() if data))
    return growth


async def _add_vectors(connection: Connection, held: Collection, numbers: Sequence[int], vectors: Floats) -> None:
    async with connection.cursor().copy(held.on_vectors("COPY {} FROM STDIN BINARY")) as copy:
        copy.set_types(["int4", "bytea"])
        for number, row in zip(numbers, vectors, strict=True):
            await copy.write_row((number, _as_vector(row)))


async def index_vectors(connection: Connection, held: Collection) -> None:
    """Building the graph over a full table takes a fraction of the time that adding to it row by row does."""
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(hashtext('heptad.vectors'), %s)", [held.id])
        await connection.execute("SET LOCAL maintenance_work_mem = '512MB'")
        await connection.execute("SET LOCAL max_parallel_maintenance_workers = 0")  # containers have little /dev/shm
        create = f"CREATE INDEX IF NOT EXISTS vectors_{held.id}_near ON {{}} USING hnsw (embedding halfvec_ip_ops)"
        await connection.execute(held.on_vectors(create))


async def _copy(connection: Connection, table: str, rows: Iterable[Sequence[object]]) -> None:
    async with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(sql.Identifier("heptad", table))) as copy:
        for row in rows:
            await copy.write_row(row)
