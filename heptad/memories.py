"""The public `Memories`: one tenant's facts, documents and histories, from outside a run."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import msgspec

from heptad.background import blocking
from heptad.client import AsyncClient
from heptad.connection import Connection
from heptad.core.memory_policy import FACT
from heptad.memory.document_files import BYTES_A_REQUEST, contents_of, files_under, in_requests
from heptad.memory.documents import MAX_DOCUMENT_BYTES
from heptad.memory.facts import Fact
from heptad.memory.reports import CollectionView, Found, Ingested
from heptad.runtime import memory_operations as operations
from heptad.runtime.conversations import ConversationQuery, read_conversation
from heptad.runtime.erasure import Erased
from heptad.runtime.operations import ConversationView, LocalOperations
from heptad.runtime.requests import from_python
from heptad.session import connection, connection_async

_JOBS = (operations.ingest_documents, operations.erase_entity, operations.export_facts)


class Whose(TypedDict, total=False):
    user: str | None
    conversation: str | None  # whose runs had no user
    shared: bool  # the tenant's approved facts


class Parts(Whose, total=False):
    subject: str | None
    predicate: str | None
    object: str | None


class Memories:
    """Each method has a blocking twin that ends in `_sync`. With HEPTAD_URL set, they go over HTTP."""

    def __init__(self, tenant: str | None = None, *, connection: Connection | None = None) -> None:
        self._tenant, self._connection = tenant, connection

    async def remember(
        self,
        subject: str,
        predicate: str,
        object: str,
        *,
        user: str | None = None,
        conversation: str | None = None,
        category: str = FACT,
        lifetime_h: float | None = None,
        created_at: float | None = None,
        replace: bool = False,
    ) -> Fact:
        fact = {"subject": subject, "predicate": predicate, "object": object, "category": category}
        how = {"lifetime_h": lifetime_h, "created_at": created_at, "replace": replace, "id": uuid.uuid4().hex}
        return cast(Fact, await self._do(operations.remember_fact, user=user, conversation=conversation, **fact, **how))

    async def recall(
        self, query: str | None = None, *, days: float | None = None, limit: int = 20, **parts: Unpack[Parts]
    ) -> list[Fact]:
        """Facts that have not expired: the best match first, then the newest."""
        return list((await self._do(operations.search_facts, query=query, days=days, limit=limit, **parts)).items)

    async def forget(
        self, subject: str, predicate: str | None = None, object: str | None = None, **whose: Unpack[Whose]
    ) -> int:
        parts = {"subject": subject, "predicate": predicate, "object": object}
        return int((await self._do(operations.forget_facts, **parts, **whose)).count)

    async def export(self, **whose: Unpack[Whose]) -> list[Fact]:
        """Expired facts too, newest first."""
        return list((await self._do(operations.export_facts, **whose)).items)

    async def erase(self, user: str | None = None, *, conversation: str | None = None) -> Erased:
        """Runs, conversations, blobs, audit rows and facts. It cannot be undone."""
        return cast(Erased, await self._do(operations.erase_entity, user=user, conversation=conversation))

    async def history(self, conversation: str, *, user: str | None = None, limit: int = 100) -> ConversationView:
        """The latest turns, oldest first."""
        from_python(operations.Entity, conversation=conversation, user=user)
        from_python(ConversationQuery, limit=limit)
        via, way = await self._way()
        if isinstance(way, AsyncClient):
            return await via.call_async(way.conversation(conversation, user, limit))
        return await via.call_async(read_conversation(way.runs, way.tenant, conversation, user, limit))

    async def import_history(
        self, conversation: str, messages: Sequence[Mapping[str, str]], *, user: str | None = None
    ) -> int:
        """Each message has a `role`, user or assistant, and a `content`. Returns how many turns they make."""
        return int(
            (await self._do(operations.import_history, conversation=conversation, user=user, messages=messages)).count
        )

    async def ingest(
        self,
        collection: str,
        *paths: str | os.PathLike[str],
        embeddings: str | None = None,
        embeddings_url: str | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Ingested:
        """Files, and the documents in folders. One that has not changed is passed over."""
        files, how = files_under(map(Path, paths)), {"embeddings": embeddings, "embeddings_url": embeddings_url}
        named = [{"source": source} for source in files]
        from_python(operations.Ingestion, collection=collection, documents=named, **how)
        via, way = await self._way()
        if isinstance(way, LocalOperations):
            from heptad.memory.ingestion import ingest

            store, contents = way.runs.store, contents_of(files, MAX_DOCUMENT_BYTES)
            work = ingest(store, way.tenant, collection, contents, embeddings, embeddings_url, progress)
            return await via.call_async(work)
        total = Ingested(None)
        for documents in in_requests(contents_of(files, BYTES_A_REQUEST)):
            part = await self._do(operations.ingest_documents, collection=collection, documents=documents, **how)
            counts = (getattr(total, name) + getattr(part, name) for name in ("documents", "passages", "unchanged"))
            total = Ingested(part.embeddings, *counts, skipped=total.skipped | part.skipped)  # type: ignore[misc]
        return total

    async def search(
        self, collection: str, query: str, *, limit: int = 3, rerank: bool = False, reranker: str | None = None
    ) -> list[Found]:
        how = {"limit": limit, "rerank": rerank, "reranker": reranker}
        return list((await self._do(operations.search_passages, collection=collection, query=query, **how)).items)

    async def collections(self) -> list[CollectionView]:
        return list((await self._do(operations.list_collections)).items)

    async def remove(self, collection: str, source: str | None = None) -> int:
        """One document, or the whole collection. Returns how many documents went."""
        which = {"source": source, "whole": source is None}
        return int((await self._do(operations.remove_documents, collection=collection, **which)).count)

    remember_sync = blocking(remember)
    recall_sync = blocking(recall)
    forget_sync = blocking(forget)
    export_sync = blocking(export)
    erase_sync = blocking(erase)
    history_sync = blocking(history)
    import_history_sync = blocking(import_history)
    ingest_sync = blocking(ingest)
    search_sync = blocking(search)
    collections_sync = blocking(collections)
    remove_sync = blocking(remove)

    def _async_side(self) -> tuple[Connection, "Memories"]:
        return self._connection or connection(), self

    async def _way(self) -> tuple[Connection, AsyncClient | LocalOperations]:
        via = self._connection or await connection_async()
        return via, cast(AsyncClient | LocalOperations, via.operations(self._tenant))

    async def _do(self, work: operations.Work, /, **fields: Any) -> Any:
        method, path, _, kind, reply = operations.OPERATIONS[work]
        request: Any = kind and from_python(kind, **fields)
        via, way = await self._way()
        if isinstance(way, LocalOperations):
            return await via.call_async(work(way.runs, way.tenant, request))
        body, query = (request, {}) if method == "POST" else (None, msgspec.to_builtins(request or {}))
        repeatable = work not in _JOBS  # each try would start another
        return await via.call_async(way.call(method, path, reply, body, repeatable=repeatable, **query))
