import asyncio
import json

import msgspec

from heptad import Agent, Memory, Model, tool
from heptad.core import recall
from heptad.core.calls import Call
from heptad.core.memory_policy import CUES
from heptad.core.words import terms
from heptad.memory.documents import passages_of
from heptad.memory.index import Document, replace_documents
from heptad.memory.ingestion import open_collection
from heptad.memory.service import MemoryService
from heptad.runtime.admission import new_id


@tool(effect="read")
def big_file(word: str) -> str:
    """Gives more than a journal holds."""
    return f"{word} " * 60_000


def do(*calls, saying=""):
    return f"{saying} DO {json.dumps(calls, ensure_ascii=False)}"


def fact(subject, predicate, object, category="fact", **more):
    return {"subject": subject, "predicate": predicate, "object": object, "category": category, **more}


class Direct:
    """The memory actor's own class, over the real stores."""

    def __init__(self, stack, tenant):
        self.stack, self.tenant, self.service = stack, tenant, MemoryService(stack.store)
        self.configure(Memory(analysis=True))

    def configure(self, memory):
        agent = Agent("direct", model=Model("m", base_url="http://127.0.0.1:9/v1"), memory=memory)
        self.definition = self.stack.call(self.stack.store.add_definition(agent.definition))

    def work(self, tool, arguments, user="u", conversation=None, tenant=None, key=None):
        whose = (tenant or self.tenant, "run", 1, key or new_id(), user, conversation)
        return self.service.answer(Call(tool, arguments, *whose, definition=self.definition))

    def __call__(self, tool, arguments, **whose):
        return self.stack.call(self.work(tool, arguments, **whose))

    def together(self, work):
        async def gather():
            return await asyncio.gather(*work)

        return self.stack.call(gather())

    def objects(self, user="u", **arguments):
        return [each["object"] for each in self("recall", arguments, user=user)]

    def question(self, request, in_conversation=False):
        choice = recall.choose(request, CUES, {})
        words = terms(recall.without_cues(request, choice.cues))
        said = {"in_conversation": in_conversation, "excerpts": ["said here"] * in_conversation}
        return msgspec.structs.asdict(choice) | {"query": request, "terms": words} | said

    def shown(self, request, in_conversation=False, **whose):
        items = self("memory", self.question(request, in_conversation), **whose)["items"]
        return [f"[{item['source']}] {item['text']}" for item in items]


async def index(store, tenant, name, texts, model="none", base_url=None, embedder=None):
    """As the job does, but in this process."""
    held = await open_collection(store, tenant, name, model, base_url)
    documents = {source: Document("", passages_of(source, text.encode())) for source, text in texts.items()}
    searched = [passage.searched for document in documents.values() for passage in document.passages]
    async with store.archive.connection() as connection:
        await replace_documents(connection, held.id, documents, embedder.embed(searched) if embedder else None)


def pdf_of(*pages):
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for n, text in enumerate(pages):
        fonts, drawn = "/Resources<</Font<</F 3 0 R>>>>", f"BT /F 12 Tf 20 700 Td ({text}) Tj ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{fonts}/Contents {5 + 2 * n} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    return f"{body}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF".encode()
