"""What one tenant can do with its memory. Python, the command line and HTTP all come through this table."""

import uuid
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Meta

from heptad.core.memory_policy import FACT, NAME_PATTERN, Memory
from heptad.core.memory_tools import MAX_OBJECT_CHARS
from heptad.errors import BadRequest
from heptad.memory import history_jobs
from heptad.memory.facts import Fact, new_entry, own_scope, shared_scope, wanted_by
from heptad.memory.reports import CollectionView, Found, Ingested
from heptad.memory.service import lifetime_of, pattern_to_forget
from heptad.memory.tiers import Tiers
from heptad.runtime.configuration import current_config
from heptad.runtime.conversations import import_conversation
from heptad.runtime.erasure import Erased, erase
from heptad.runtime.keys import Role
from heptad.runtime.operations import Items
from heptad.runtime.requests import ChatMessage, Label
from heptad.runtime.runs import Runs

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Text = Annotated[str, Meta(pattern=r"\S", max_length=MAX_OBJECT_CHARS)]
Source = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]{1,500}\Z")]
_searchers: WeakKeyDictionary[Runs, Any] = WeakKeyDictionary()


class _Request(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Entity(_Request, frozen=True, kw_only=True):
    user: Label | None = None
    conversation: Label | None = None  # whose runs had no user

    def scope(self, tenant: str) -> str:
        if (self.user and self.conversation) or not (scope := own_scope(tenant, self.user, self.conversation)):
            raise BadRequest("Say whose memory: give either a user, or a conversation whose runs had no user.")
        return scope


class Holder(Entity, frozen=True, kw_only=True):
    shared: bool = False  # the tenant's approved facts, in place of an entity's

    def scope(self, tenant: str) -> str:
        if self.shared and (self.user or self.conversation):
            raise BadRequest("Shared facts are no user's and no conversation's. Ask for one or the other.")
        return shared_scope(tenant) if self.shared else Entity.scope(self, tenant)


class NewFact(Entity, frozen=True, kw_only=True):
    subject: Text
    predicate: Text
    object: Text
    category: Name = FACT
    lifetime_h: Annotated[float, Meta(gt=0, le=1_000_000)] | None = None  # in place of the category's
    created_at: Annotated[float, Meta(gt=0, lt=1e10)] | None = None  # seconds since 1970, for a record of the past
    replace: bool = False
    id: Label | None = None  # a fact that expires is kept once for each id


class FactPattern(Holder, frozen=True, kw_only=True):
    subject: Text
    predicate: Text | None = None
    object: Text | None = None


class FactSearch(Holder, frozen=True, kw_only=True):
    subject: Text | None = None
    predicate: Text | None = None
    object: Text | None = None
    query: Text | None = None
    days: Annotated[float, Meta(gt=0, le=36500)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class PassageSearch(_Request, frozen=True, kw_only=True):
    collection: Name
    query: Text
    limit: Annotated[int, Meta(ge=1, le=100)] = 3
    rerank: bool = False
    reranker: Label | None = None  # a cross-encoder's repository or folder, in place of the default one


class Upload(_Request, frozen=True, kw_only=True):
    source: Source  # a file name, whose ending tells the format
    text: str | None = None
    content: bytes = b""  # in place of text; base64 in JSON


class Ingestion(_Request, frozen=True, kw_only=True):
    collection: Name
    documents: list[Upload]
    embeddings: Label | None = None
    embeddings_url: Annotated[str, Meta(pattern=r"^https?://[^\x00-\x20]{1,500}\Z")] | None = None


class Removal(_Request, frozen=True, kw_only=True):
    collection: Name
    source: Source | None = None
    whole: bool = False


class History(_Request, frozen=True, kw_only=True):
    conversation: Label
    user: Label | None = None
    messages: Annotated[list[ChatMessage], Meta(min_length=1, max_length=2000)]


class Counted(msgspec.Struct, frozen=True):
    count: int


async def remember_fact(runs: Runs, tenant: str, fact: NewFact) -> Fact:
    """Keep a fact for a user, or for a conversation that has none."""
    _, config = await current_config(runs.store)
    for_every_agent = config.memory_for("", Memory())
    lifetime_h = fact.lifetime_h or lifetime_of(for_every_agent, fact.category)
    parts = (fact.subject, fact.predicate, fact.object)
    entry = new_entry(parts, fact.category, lifetime_h, await runs.redactor(), fact.created_at)
    await Tiers(runs.store).write(fact.scope(tenant), entry, fact.id or uuid.uuid4().hex, fact.replace)
    return entry.shown()


async def search_facts(runs: Runs, tenant: str, search: FactSearch) -> Items[Fact]:
    """Facts that have not expired, by exact parts or by the words of `query`: the best match, then the newest."""
    tiers, wanted = (
        Tiers(runs.store),
        wanted_by(search.subject, search.predicate, search.object, search.query, search.days),
    )
    [hot] = await tiers.hot(search.scope(tenant))
    found = wanted.among(await tiers.candidates(hot, wanted, search.limit))[: search.limit]
    return Items([entry.shown() for entry in found])


async def forget_facts(runs: Runs, tenant: str, pattern: FactPattern) -> Counted:
    """Delete the facts that have these parts, from every tier."""
    wanted = pattern_to_forget(pattern.subject, pattern.predicate, pattern.object)
    return Counted(await Tiers(runs.store).forget(pattern.scope(tenant), wanted))


async def export_facts(runs: Runs, tenant: str, holder: Holder) -> Items[Fact]:
    """Every fact, expired ones too, newest first."""
    return Items(await history_jobs.everything(runs.store, holder.scope(tenant)))


async def erase_entity(runs: Runs, tenant: str, entity: Entity) -> Erased:
    """Remove a user's runs, conversations, blobs, audit rows and facts. Runs under way are cancelled."""
    entity.scope(tenant)
    return await erase(runs.store, tenant, entity.user, entity.conversation)


async def import_history(runs: Runs, tenant: str, history: History) -> Counted:
    """Begin a conversation with turns from elsewhere, and say how many. Sending the same again does nothing."""
    return Counted(await import_conversation(runs, tenant, history.conversation, history.user, history.messages))


async def ingest_documents(runs: Runs, tenant: str, given: Ingestion) -> Ingested:
    """Add documents to a collection, or replace those of the same source. The reply comes when the job has ended."""
    from heptad.memory.ingestion import ingest

    files = ((each.source, each.content if each.text is None else each.text.encode()) for each in given.documents)
    return await ingest(runs.store, tenant, given.collection, files, given.embeddings, given.embeddings_url)


async def search_passages(runs: Runs, tenant: str, search: PassageSearch) -> Items[Found]:
    """A collection's best passages, with their sources."""
    from heptad.llm.cross_encoder import DEFAULT_RERANKER
    from heptad.memory.knowledge import Knowledge

    knowledge: Knowledge = _searchers.get(runs) or _searchers.setdefault(runs, Knowledge(runs.store))
    rerank = search.reranker or (DEFAULT_RERANKER if search.rerank else None)
    return Items(await knowledge.search(tenant, [search.collection], search.query, search.limit, rerank))


async def list_collections(runs: Runs, tenant: str, _: None) -> Items[CollectionView]:
    """The collections of documents."""
    sql = (
        "SELECT name, model, (SELECT count(*) FROM heptad.documents WHERE collection = id), passages"
        " FROM heptad.collections WHERE tenant = %s ORDER BY name"
    )
    return Items([CollectionView(*row) for row in await runs.store.archive.query(sql, [tenant])])


async def remove_documents(runs: Runs, tenant: str, removal: Removal) -> Counted:
    """Remove one document, or the `whole` collection."""
    from heptad.memory.ingestion import remove

    if removal.whole == bool(removal.source):
        raise BadRequest("Give either the `source` of one document, or `whole=true` for the collection.")
    return Counted(await remove(runs.store, tenant, removal.collection, removal.source))


class Operation(NamedTuple):
    method: Literal["GET", "POST", "DELETE"]
    path: str
    role: Role
    request: type | None
    reply: Any


Work = Callable[[Runs, str, Any], Coroutine[Any, Any, Any]]
OPERATIONS: dict[Work, Operation] = {
    remember_fact: Operation("POST", "/v1/memory", "run", NewFact, Fact),
    search_facts: Operation("GET", "/v1/memory", "run", FactSearch, Items[Fact]),
    forget_facts: Operation("DELETE", "/v1/memory", "admin", FactPattern, Counted),
    export_facts: Operation("GET", "/v1/memory/export", "admin", Holder, Items[Fact]),
    erase_entity: Operation("POST", "/v1/erase", "admin", Entity, Erased),
    import_history: Operation("POST", "/v1/conversations", "run", History, Counted),
    ingest_documents: Operation("POST", "/v1/knowledge", "admin", Ingestion, Ingested),
    list_collections: Operation("GET", "/v1/knowledge", "run", None, Items[CollectionView]),
    remove_documents: Operation("DELETE", "/v1/knowledge", "admin", Removal, Counted),
    search_passages: Operation("GET", "/v1/knowledge/search", "run", PassageSearch, Items[Found]),
}
