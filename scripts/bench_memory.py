"""Look-ups and context assembly at a million facts and 100,000 passages, and at a tenth of each.

    HEPTAD_HOME=/tmp/bench heptad up
    HEPTAD_HOME=/tmp/bench python scripts/bench_memory.py load
    HEPTAD_HOME=/tmp/bench python scripts/bench_memory.py measure

It drives the memory actor's own class over real Redis and PostgreSQL, without the Ray hop. Each size has a database
of its own. Words are made up and follow Zipf's law. A passage's vector is a seeded sum of its words' vectors, as is a
query's, so the figures leave out the embedding model, whose time `measure` prints apart.
"""

import asyncio
import gc
import itertools
import random
import sys
import time

import msgspec
import numpy as np
import uvloop
from psycopg.conninfo import make_conninfo

from heptad import Agent, Memory, Model
from heptad.core import recall
from heptad.core.calls import Call
from heptad.core.context import Context
from heptad.core.redaction import ALWAYS
from heptad.core.shortening import Stretch
from heptad.core.words import terms
from heptad.llm.embeddings import embedder
from heptad.memory import ingestion, knowledge
from heptad.memory.documents import Passage
from heptad.memory.facts import new_entry, own_scope, shared_scope
from heptad.memory.index import Document, index_vectors, replace_documents
from heptad.memory.service import MemoryService
from heptad.memory.tiers import warm_row
from heptad.session import Session
from heptad.settings import load_settings
from heptad.store.store import Store

SIZES = {"tenth": (100_000, 10_000), "full": (1_000_000, 100_000)}
FACTS_PER_USER, SHARED_PART, WORDS, PASSAGE_WORDS, DIMENSIONS = 10, 10, 30_000, 60, 384
VOCABULARY = ["".join(each) + "k" for each in itertools.product("bcfhjlmnpqrvwz", repeat=4)][:WORDS]
FREQUENCY = list(itertools.accumulate(1 / (rank + 20) for rank in range(WORDS)))  # the commonest 20 would be stop words


class WordVectors:
    """Embeddings of real text lie near a space of few dimensions, and so do these."""

    def __init__(self):
        generator = np.random.default_rng(1)
        self.words, self.spread = generator.normal(size=(WORDS + 1, 24)), generator.normal(size=(24, DIMENSIONS))
        self.numbers = {word: number for number, word in enumerate(VOCABULARY)}

    def embed(self, texts):
        rows = (
            np.array([self.words[[self.numbers.get(w, WORDS) for w in t.split()]].sum(0) for t in texts]) @ self.spread
        )
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def words(count):
    return " ".join(random.choices(VOCABULARY, cum_weights=FREQUENCY, k=count))


def users_among(facts):
    return (facts - facts // SHARED_PART) // FACTS_PER_USER


async def load(store, tenant, facts, passages, vectors):
    async with store.archive.connection() as connection:
        indexes = "SELECT indexname, indexdef FROM pg_indexes WHERE indexname IN ('memories_by_key', 'memories_newest')"
        rebuilt = await (await connection.execute(indexes)).fetchall()
        for name, _ in rebuilt:
            await connection.execute(f"DROP INDEX heptad.{name}")
        async with connection.cursor().copy("COPY heptad.memories FROM STDIN") as copy:
            for n in range(facts):
                user, own = divmod(n, FACTS_PER_USER)
                shared = user >= users_among(facts)
                scope = shared_scope(tenant) if shared else own_scope(tenant, f"u{user}", None)
                subject = f"item{facts - n}" if shared else "user"
                category = "fact" if shared or own else "preference"
                entry = new_entry((subject, f"p{own}", words(2)), category, None, ALWAYS)
                await copy.write_row(warm_row(scope, entry, ""))
        await connection.execute("SET maintenance_work_mem = '1GB'")
        for _, definition in rebuilt:
            await connection.execute(definition)
        print(f"{tenant}: {facts:,} facts", flush=True)
        texts = [words(PASSAGE_WORDS) for _ in range(passages)]
        documents = {f"d{n}": Document("", [Passage("", text)]) for n, text in enumerate(texts)}
        plain = await ingestion.open_collection(store, tenant, "bm25", "none", None)
        await replace_documents(connection, plain.id, documents)
        embedded = await ingestion.open_collection(store, tenant, "hybrid", "words", None)
        await replace_documents(connection, embedded.id, documents, vectors.embed(texts))
        await index_vectors(connection, embedded)
        await connection.execute("VACUUM ANALYZE")
        print(f"{tenant}: {passages:,} passages", flush=True)


async def timed(name, request, in_flight, seconds):
    """Closed loop. The first third warms the caches, and is not counted."""
    times, start = [], time.perf_counter() + seconds / 2

    async def client():
        while (began := time.perf_counter()) < start + seconds:
            await request()
            if began > start:
                times.append(1000 * (time.perf_counter() - began))

    await asyncio.gather(*(client() for _ in range(in_flight)))
    median, p99 = np.percentile(times or [np.nan], [50, 99])
    print(
        f"{name:40} {in_flight:3} in flight  median {median:6.1f} ms  p99 {p99:6.1f} ms  {len(times) / seconds:6.0f}/s"
    )


async def measure(store, tenant, facts, seconds):
    service, users, model = MemoryService(store), users_among(facts), Model("m", base_url="http://127.0.0.1:9/v1")
    agents = {name: Agent("a", model=model, memory=Memory(knowledge=(name,))) for name in ("bm25", "hybrid")}
    definitions = {name: await store.add_definition(agent.definition) for name, agent in agents.items()}
    turns = [Stretch([{"role": role, "content": words(40)} for role in ("user", "assistant")]) for _ in range(12)]
    unseen = itertools.cycle(random.sample(range(users), users))

    def ask(tool, arguments, user, collection="bm25"):
        return service.answer(Call(tool, arguments, tenant, "r", 1, "k", user, definition=definitions[collection]))

    async def own(user):
        assert await ask("recall", {"subject": "user", "predicate": "p3"}, f"u{user}")

    async def own_from_warm():
        user = next(unseen)
        store.partitions[0].post({"op": "chill", "scope": own_scope(tenant, f"u{user}", None)})
        await own(user)

    async def shared():
        assert await ask("recall", {"subject": f"item{1 + random.randrange(facts // SHARED_PART)}"}, None)

    async def assemble(collection):
        query = words(5)
        asked = msgspec.structs.asdict(recall.choose(query, {}, {}))
        asked |= {"query": query, "terms": terms(query), "in_conversation": False, "excerpts": []}
        advice = await ask("memory", asked, f"u{random.randrange(1000)}", collection)
        context = Context(turns, [{"role": "user", "content": query}], advice["items"])
        context.fit(1200, 0)
        assert context.messages() and any(item["source"].startswith("d") for item in advice["items"])

    await timed(f"{tenant}: own fact, hot", lambda: own(random.randrange(1000)), 100, seconds)
    await timed(f"{tenant}: own fact, warm", own_from_warm, 100, seconds)
    await timed(f"{tenant}: shared fact, warm", shared, 100, seconds)
    for collection, in_flight in itertools.product(definitions, (1, 10, 100)):
        await timed(f"{tenant}: context, {collection}", lambda c=collection: assemble(c), in_flight, seconds)


async def main(addresses, step, seconds=3):
    random.seed(1)
    gc.set_threshold(50_000, 20, 100)  # as in every actor
    vectors, first = WordVectors(), Store(addresses)
    ingestion.embedder = knowledge.embedder = lambda *_: vectors
    for tenant, (facts, passages) in SIZES.items():
        url = make_conninfo(addresses.postgres_url, dbname=tenant)
        store = Store(msgspec.structs.replace(addresses, postgres_url=url))
        if step == "load":
            await first.archive.query(f'CREATE DATABASE "{tenant}"')
            await load(store, tenant, facts, passages, vectors)
        else:
            await measure(store, tenant, facts, float(seconds))
        await store.close()
    await first.close()
    if step == "measure":
        model, queries = embedder(), [f"How do I return parcel {n} if it is damaged?" for n in range(100)]
        began = time.process_time()
        model.embed(queries)
        print(f"MiniLM: {10 * (time.process_time() - began):.1f} ms of CPU a query")


if __name__ == "__main__":
    with Session(load_settings(), ray=False) as session:
        uvloop.run(main(session.store.addresses, *sys.argv[1:]))
