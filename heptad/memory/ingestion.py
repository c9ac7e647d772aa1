"""Putting documents into a collection, as a Ray job, and taking them out."""

import uuid
from collections.abc import Callable, Iterable

import msgspec
import psycopg
from blake3 import blake3

from heptad.errors import BadRequest, Conflict, NotFound, StackError
from heptad.llm.embeddings import DEFAULT_EMBEDDINGS, embedder, local_models_work
from heptad.memory.documents import passages_of
from heptad.memory.index import COLLECTION, Collection, Document, index_vectors, replace_documents
from heptad.memory.reports import NO_EMBEDDINGS, Ingested
from heptad.store.jobs import run_job
from heptad.store.store import Store

_FEWEST_AT_A_TIME = 1000
_MAX_DIMENSIONS = 4000


async def ingest(
    store: Store,
    tenant: str,
    name: str,
    files: Iterable[tuple[str, bytes]],
    model: str | None = None,
    base_url: str | None = None,
    tell: Callable[[str], None] | None = None,
) -> Ingested:
    batch = uuid.uuid4().hex
    await store.archive.query("DELETE FROM heptad.uploads WHERE created_at < now() - interval '7 days'")
    upload, seen = "COPY heptad.uploads (batch, source, content) FROM STDIN BINARY", set()
    async with store.archive.connection() as connection, connection.cursor().copy(upload) as copy:
        copy.set_types(["text", "text", "bytea"])
        for source, content in files:
            if source in seen:
                raise BadRequest(f"Two documents have the source {source!r}. Give each its own.")
            seen.add(source)
            await copy.write_row((batch, source, content))
    arguments = {"tenant": tenant, "name": name, "batch": batch, "model": model, "base_url": base_url}
    return msgspec.convert(await run_job(store, f"{__name__}:ingest_uploads", arguments, tell), Ingested)


async def ingest_uploads(
    store: Store,
    progress: Callable[[str], None],
    tenant: str,
    name: str,
    batch: str,
    model: str | None,
    base_url: str | None,
) -> Ingested:
    """Documents go in a few at a time, so a job that starts again finds those unchanged."""
    try:
        return await _ingest(store, progress, await open_collection(store, tenant, name, model, base_url), batch)
    finally:
        await store.archive.query("DELETE FROM heptad.uploads WHERE batch = %s", [batch])


async def _ingest(store: Store, progress: Callable[[str], None], held: Collection, batch: str) -> Ingested:
    report, query = Ingested(held.model), store.archive.query
    known = set(await query("SELECT source, hash FROM heptad.documents WHERE collection = %s", [held.id]))
    sources = await query("SELECT source FROM heptad.uploads WHERE batch = %s ORDER BY source", [batch])
    ready: dict[str, Document] = {}
    saved = 0
    for done, (source,) in enumerate(sources, 1):
        [(content,)] = await query(
            "SELECT content FROM heptad.uploads WHERE batch = %s AND source = %s", [batch, source]
        )
        if (source, name := blake3(content).hexdigest()) in known:
            report.unchanged += 1
        else:
            try:
                ready[source] = Document(name, passages_of(source, content))
                report.documents, report.passages = report.documents + 1, report.passages + len(ready[source].passages)
            except BadRequest as error:
                report.skipped[source] = str(error)
        enough = max(_FEWEST_AT_A_TIME, (held.passages + saved) // 4)  # saving rewrites the common terms' postings
        if ready and (report.passages - saved >= enough or done == len(sources)):
            progress(f"Indexing {report.passages - saved:,} passages; {done:,} of {len(sources):,} files read")
            texts = [passage.searched for document in ready.values() for passage in document.passages]
            vectors = embedder(held.model, held.base_url).embed(texts) if held.model else None
            async with store.archive.connection() as connection:
                await replace_documents(connection, held.id, ready, vectors)
            ready, saved = {}, report.passages
    if held.model:
        async with store.archive.connection() as connection:
            await index_vectors(connection, held)
    return report


async def open_collection(store: Store, tenant: str, name: str, model: str | None, base_url: str | None) -> Collection:
    """Its first ingestion settles how it is embedded, since vectors of two models cannot be compared."""
    if base_url and not model:
        raise BadRequest("Name the embedding model that the endpoint serves, as well as its URL.")
    chosen = None if model == NO_EMBEDDINGS else model
    for row in await store.archive.query(f"{COLLECTION} WHERE (tenant, name) = (%s, %s)", [tenant, name]):
        held = Collection(*row)
        if model and (chosen, base_url) != (held.model, held.base_url):
            raise Conflict(f"{name} has embeddings of {held.model or NO_EMBEDDINGS}. To change them, remove it first.")
        return held
    if chosen or (model is None and local_models_work()):
        if await _has_pgvector(store):
            chosen = chosen or DEFAULT_EMBEDDINGS
        elif chosen:
            raise StackError("Embeddings need pgvector 0.7 or later. Have an administrator CREATE EXTENSION vector.")
    dimensions = embedder(chosen, base_url).embed(["size"]).shape[1] if chosen else 0
    if dimensions > _MAX_DIMENSIONS:
        raise BadRequest(f"{chosen} has {dimensions} dimensions, and HNSW takes {_MAX_DIMENSIONS}. Choose another.")
    add = (
        "INSERT INTO heptad.collections (tenant, name, model, base_url) VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"
    )
    async with store.archive.connection() as connection, connection.transaction():
        async for (number,) in await connection.execute(f"{add} RETURNING id", [tenant, name, chosen, base_url]):
            if chosen:
                columns = f"number integer PRIMARY KEY, embedding halfvec({dimensions}) NOT NULL"
                await connection.execute(f"CREATE TABLE heptad.vectors_{number} ({columns})".encode())
    return await open_collection(store, tenant, name, model, base_url)


async def remove(store: Store, tenant: str, name: str, source: str | None = None) -> int:
    """That document, or else the whole collection. Returns how many documents went."""
    rows = await store.archive.query(f"{COLLECTION} WHERE (tenant, name) = (%s, %s)", [tenant, name])
    if not rows:
        raise NotFound(f"There is no collection {name}. `heptad memory collections` lists them.")
    held = Collection(*rows[0])
    listed = await store.archive.query("SELECT source FROM heptad.documents WHERE collection = %s", [held.id])
    if source and (source,) not in listed:
        raise NotFound(f"{name} has no document {source!r}. Give its name as a citation does, up to the #.")
    async with store.archive.connection() as connection, connection.transaction():
        if source:
            await replace_documents(connection, held.id, {source: None})
            return 1
        await connection.execute("DELETE FROM heptad.collections WHERE id = %s", [held.id])
        for table in ("documents", "passages", "postings"):
            await connection.execute(f"DELETE FROM heptad.{table} WHERE collection = %s", [held.id])
        await connection.execute(held.on_vectors("DROP TABLE IF EXISTS {}"))
    return len(listed)


async def _has_pgvector(store: Store) -> bool:
    try:
        await store.archive.query("CREATE EXTENSION IF NOT EXISTS vector")
    except psycopg.errors.UniqueViolation:  # another job has just made it
        pass
    except psycopg.DatabaseError:  # it is not installed, or this role may not add it
        return False
    return await store.archive.query("SELECT to_regtype('halfvec') IS NOT NULL") == [(True,)]
