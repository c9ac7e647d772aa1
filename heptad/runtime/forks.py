"""A new run that takes over another's journal up to some turn, and goes on from there with today's agent."""

import msgspec

from heptad.core import events as e
from heptad.core.definition import Definition
from heptad.core.fold import fold
from heptad.core.view import RunView
from heptad.errors import BadRequest
from heptad.runtime.admission import new_id
from heptad.runtime.deployment import Target
from heptad.runtime.process import now_ms
from heptad.runtime.requests import ForkRequest, check_context
from heptad.runtime.runs import Runs
from heptad.store.store import definition_id


def turn_position(journal: list[e.Event], turn: int) -> int:
    """Where the model was asked for its `turn`th reply, counting from 1."""
    asks = [
        at
        for at, event in enumerate(journal)
        if isinstance(event, e.Asked)
        and (event.purpose, event.model, event.attempt, event.squeeze) == ("step", 0, 1, 0)
    ]
    if not 1 <= turn <= len(asks):
        raise BadRequest(f"There is no turn {turn}: this run has {len(asks)}.")
    return asks[turn - 1]


def _start(journal: list[e.Event]) -> int:
    """A fork from the first turn also understands the goal and plans afresh."""
    if len(journal) < 2 or not isinstance(journal[1], e.Began):
        raise BadRequest("This run never began, so there is nothing to fork. Submit it again.")
    return 1


def forked(
    journal: list[e.Event], definition: Definition, target: Target, turn: int, run: str, now: int
) -> list[e.Event]:
    """The fork reads the original's conversation and adds nothing to it. Each of its effects needs an approval."""
    original, position = fold(journal[:1]).request, turn_position(journal, turn) if turn > 1 else _start(journal)
    check_context(target, original.context)
    # Any of them might repeat a write of the original's, under another name or with other arguments.
    guarded = tuple(
        c.name for c in definition.contracts if c.offered and (c.effect != "read" or c.served_by == "agent")
    )
    admitted = msgspec.structs.replace(
        original,
        at=now,
        id=run,
        app=target.app,
        agent=target.agent,
        definition=definition_id(definition),
        parent=None,
        traceparent=None,
        origin=e.Origin(original.id, position, fold(journal[:position]).usage),
        guarded=guarded,
    )
    return [admitted, *journal[1 : position + 1]]


async def fork(runs: Runs, tenant: str, original: str, target: Target, request: ForkRequest) -> RunView:
    definition, run = await runs.store.definition(target.definition), request.id or new_id()
    if request.instructions is not None:
        definition = msgspec.structs.replace(definition, instructions=request.instructions)
    journal = forked(await runs.journal(tenant, original), definition, target, request.turn, run, now_ms())
    await runs.store.add_definition(definition)
    asked = (original, request.turn, target.agent, request.instructions)
    await runs.admission.admit_journal(journal, target, asked, request.id is not None)
    return await (runs.wait if request.wait else runs.get)(tenant, run)
