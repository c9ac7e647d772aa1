import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from memory_helpers import index, pdf_of

from heptad import Memories, Memory
from heptad.core import tokens
from heptad.core.words import best_matches, terms
from heptad.errors import BadRequest, Conflict, DefinitionError, NotFound, StackError
from heptad.llm.embeddings import DEFAULT_EMBEDDINGS, embedder
from heptad.memory import ingestion
from heptad.memory.documents import passages_of

POLICIES = {
    "returns.md": "# Returns\nGoods may be sent back within thirty days.\n## Refunds\nMoney is repaid to the card.",
    "shipping.md": "# Shipping\nParcels leave the warehouse on weekdays. Error E-4021 means a wrong postcode.",
    "pets.txt": "Dogs and cats are welcome in all our shops.",
    "发票.md": "# 发票\n电子发票在付款后一个工作日内发送到邮箱。\n# 保修\n整机保修一年，电池保修六个月。",
}


def sources(memories, query, **options):
    return [each.source for each in memories.search_sync("shop", query, **options)]


def test_each_format_gives_passages_that_name_their_place():
    page = b"<title>T</title><script>hidden()</script><h1>Fees &amp; taxes</h1><p>One\n fee.</p><p>Two<br>fees."
    assert passages_of("a.HTML", page) == [("", "T"), ("Fees & taxes", "One fee.\nTwo\nfees.")]
    assert passages_of("a.pdf", pdf_of("First.", "Second.")) == [("page 1", "First."), ("page 2", "Second.")]
    text = "# A\nOne.\n```\n# a comment\n```\n## B ##\nTwo."
    expected = [("A", "One.\n```\n# a comment\n```"), ("B", "Two.")]
    assert passages_of("a.md", text.encode()) == expected
    assert passages_of("a.md", text.replace("\n", "\r\n").encode("utf-8-sig")) == expected


@pytest.mark.parametrize("text", ["A sentence of words. " * 400, "没有空格的句子。" * 400, "x" * 9000, "a\n\n" * 3000])
def test_long_text_is_cut_without_loss(text):
    passages = passages_of("a.txt", text.encode())
    assert "".join("".join(each.text for each in passages).split()) == "".join(text.split())
    assert max(tokens.count(each.text) for each in passages) <= 280


@pytest.mark.parametrize(
    ("source", "content", "why"),
    [
        ("a.txt", "发票".encode("gbk"), "UTF-8"),
        ("a.txt", "text".encode("utf-16"), "UTF-8"),
        ("a.pdf", b"%PDF-1.4 cut", "cannot be read as a PDF"),
        ("a.pdf", pdf_of(""), "OCR"),
        ("a.docx", b"PK", "ends in none of"),
    ],
)
def test_a_document_that_cannot_be_read_says_why(source, content, why):
    with pytest.raises(BadRequest, match=why):
        passages_of(source, content)


def test_bm25_alone_finds_english_and_chinese_for_its_own_tenant(stack, direct, tenant):
    stack.call(index(stack.store, tenant, "shop", POLICIES))
    memories = Memories(tenant)
    assert sources(memories, "what is e-4021?") == ["shipping.md#Shipping"]
    assert sources(memories, "电池能保修多久？")[0] == "发票.md#保修"
    assert sources(memories, "zebra") == sources(memories, "'; the --") == []
    direct.configure(Memory(knowledge=("shop",)))
    assert direct.shown("When are refunds paid?") == ["[returns.md#Refunds] Money is repaid to the card."]
    assert "no collection shop" in direct("memory", direct.question("refunds"), tenant="another")["unread"]

    stack.call(index(stack.store, tenant, "shop", {"shipping.md": "Zebras carry the parcels."}))
    assert (sources(memories, "E-4021"), sources(memories, "zebra")) == ([], ["shipping.md"])
    assert memories.remove_sync("shop", "shipping.md") == 1 and sources(memories, "zebra") == []
    with pytest.raises(Conflict, match="remove it first"):
        stack.call(ingestion.open_collection(stack.store, tenant, "shop", DEFAULT_EMBEDDINGS, None))
    assert memories.remove_sync("shop") == 3 and memories.collections_sync() == []
    with pytest.raises(NotFound):
        sources(memories, "dogs")


def test_the_index_ranks_as_plain_bm25_does_after_edits(stack, tenant):
    chance, words = random.Random(1), [f"w{n}" for n in range(40)]
    texts = {}
    for _ in range(3):
        edits = {
            f"{n}.txt": " ".join(chance.choices(words, k=chance.randint(3, 60))) for n in chance.sample(range(90), 50)
        }
        stack.call(index(stack.store, tenant, "shop", edits))
        texts |= edits
    counts = [{word: terms(text).count(word) for word in terms(text)} for text in texts.values()]
    for query in (chance.sample(words, 4) for _ in range(20)):
        assert sources(Memories(tenant), " ".join(query), limit=1) == [list(texts)[best_matches(query, counts)[0]]]


def test_vectors_find_what_shares_no_word_and_the_cross_encoder_orders_it(stack, tenant, tmp_path):
    stack.call(index(stack.store, tenant, "shop", POLICIES, None, embedder=embedder()))
    memories = Memories(tenant)
    assert sources(memories, "Can I bring a puppy?")[0] == "pets.txt"
    assert sources(memories, "E-4021")[0] == "shipping.md#Shipping"
    assert sources(memories, "电池能保修多久？")[0] == "发票.md#保修"
    assert sources(memories, "How long do I have to return goods?", rerank=True)[0] == "returns.md#Returns"
    with pytest.raises(DefinitionError, match="has no tokenizer"):
        sources(memories, "return goods", reranker=str(tmp_path))


def test_an_endpoint_embeds_and_while_it_is_down_search_is_by_bm25(stack, tenant):
    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            animal = ["Dogs" in text or "puppy" in text for text in texts]
            data = [{"index": n, "embedding": [int(each), 1 - each]} for n, each in enumerate(animal)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data[::-1]}).encode())

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.call(index(stack.store, tenant, "shop", POLICIES, "m", url, embedder("m", url)))
        assert sources(Memories(tenant), "puppy") == ["pets.txt"]
        server.shutdown()
    assert sources(Memories(tenant), "puppy or warehouse") == ["shipping.md#Shipping"]


def test_without_pgvector_search_is_bm25_unless_a_model_was_asked_for(stack, tenant, monkeypatch):
    async def absent(store):
        return False

    monkeypatch.setattr(ingestion, "_has_pgvector", absent)
    assert stack.call(ingestion.open_collection(stack.store, tenant, "a", None, None)).model is None
    with pytest.raises(StackError, match="CREATE EXTENSION"):
        stack.call(ingestion.open_collection(stack.store, tenant, "b", DEFAULT_EMBEDDINGS, None))
