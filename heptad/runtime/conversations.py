"""Reading a conversation's history, and bringing one in from elsewhere."""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated

import msgspec
from msgspec import Meta

from heptad.core import events as e
from heptad.core.definition import Definition, ModelSpec
from heptad.core.fold import fold
from heptad.core.report import report
from heptad.core.stops import stop
from heptad.core.tenancy import EVERY_TENANT, screened
from heptad.core.values import Reply, digest
from heptad.errors import BadRequest, Conflict, NotFound
from heptad.observe.audit import audit_row
from heptad.runtime.operations import ConversationView, TurnView
from heptad.runtime.process import now_ms
from heptad.runtime.requests import ChatMessage, Label
from heptad.runtime.runs import Runs
from heptad.store import codec
from heptad.store.history import read_turns
from heptad.store.recording import Entry, Recorder
from heptad.store.run_rows import run_row
from heptad.store.store import conversation_key, definition_id

_IMPORTED = Definition(name="imported", models=(ModelSpec(name="unknown"),))


class ConversationQuery(msgspec.Struct, frozen=True, kw_only=True):
    user: Label | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


async def read_conversation(runs: Runs, tenant: str, name: str, user: str | None, most: int) -> ConversationView:
    redactor = await runs.redactor()
    total, turns = await read_turns(runs.store, conversation_key(tenant, user, name), most)
    if not total:
        raise NotFound(f"No run of conversation {name!r} has ended. If its runs had a `user`, give that too.")
    shown = []
    for number, turn in enumerate(turns, total - len(turns)):
        first, last = turn.messages[0], turn.messages[-1]
        answer = last.get("content") if last["role"] == "assistant" and not last.get("tool_calls") else None
        asked = first["content"].partition("\n\n[Runtime]")[0]
        shown.append(TurnView(number, redactor.text(asked), redactor.value(answer)))
    return ConversationView(name, user, total, shown)


async def import_conversation(
    runs: Runs, tenant: str, name: str, user: str | None, messages: Sequence[ChatMessage]
) -> int:
    """Each turn is archived as an ended run, so it is read, kept and erased like any other. Returns how many."""
    store, key, whole = runs.store, conversation_key(tenant, user, name), digest(messages)
    said = ["\n\n".join(each.content for each in group) for _, group in groupby(messages, lambda each: each.role)]
    if (messages[0].role, messages[-1].role) != ("user", "assistant"):
        raise BadRequest("A history begins with the user and ends with the assistant. Leave out the messages beyond.")
    sql = "SELECT request FROM heptad.runs WHERE conversation = %s AND turn IS NOT NULL ORDER BY turn LIMIT 1"
    if (first := await store.archive.query(sql, [key])) == [(whole,)]:
        return len(said) // 2
    if first or await store.partition_of(key).call({"op": "turns", "conversation": key, "most": 1}):
        raise Conflict(f"The conversation {name!r} already has a history. Import under a new name.")
    await runs.live.refresh()
    guards = [each for each in runs.live.config.guards if each.tenant in (EVERY_TENANT, tenant)]  # any agent may go on
    entries, now = [], now_ms()
    for turn, (asked, answer) in enumerate(zip(screened(said[::2], guards), said[1::2], strict=True)):
        admitted = e.Admitted(
            now,
            format=e.JOURNAL_FORMAT,
            tenant=tenant,
            id=f"imported-{digest((key, whole))[:20]}-{turn}",
            app="",
            agent=_IMPORTED.name,
            definition=definition_id(_IMPORTED),
            input=asked,
            user=user,
            conversation=name,
        )
        replied = e.Replied(now, 2, Reply({"role": "assistant", "content": answer}))
        journal = [
            admitted,
            e.Began(now),
            e.Asked(now),
            replied,
            e.Stopped(now, stop("completed", "Imported."), answer),
        ]
        state, lines = fold(journal), await codec.spill(store.blobs, tenant, codec.encode_lines(journal))
        stored = {"journal": lines.encode(), "request": whole, "conversation": key, "turn": turn}
        row = run_row(state, report(state), agent_version=_IMPORTED.version, **stored)
        entries.append(Entry(row, audit_row(journal, state, _IMPORTED.version, key), {}))
    sql = "INSERT INTO heptad.definitions VALUES (%s, %s) ON CONFLICT DO NOTHING"
    await store.archive.query(sql, [definition_id(_IMPORTED), msgspec.json.encode(_IMPORTED)])
    await Recorder(store.archive).record(entries)
    return len(entries)
