"""Scoring a version of an agent, in this process, against saved cases or archived runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from heptad.agent import Agent
from heptad.core import events as e
from heptad.core.conditions import OF_RUN, holds, vet
from heptad.core.driver import Driver
from heptad.core.fold import fold
from heptad.core.goals import Conditions, Goal
from heptad.core.rehearsal import Rehearsal, can_be_rehearsed, fresh_start
from heptad.core.rules import Rules
from heptad.core.values import Json, Record, Reply
from heptad.errors import DefinitionError, HeptadError
from heptad.store import codec
from heptad.store.history import read_turns
from heptad.store.store import Store
from heptad.testing import Harness
from heptad.testing.performer import Performer, code_of
from heptad.tools import ToolError

_AT_ONCE = 8
_NAMES = (*OF_RUN, "output", "status", "reason")


class Case(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    input: Annotated[str, Meta(pattern=r"\S")] | Goal
    name: str = ""
    user: str | None = None
    context: Json | None = None
    now: str | None = None
    tools: dict[str, Any] = {}  # results, in place of the tools' own
    approvals: Literal["approve", "reject", "wait"] = "approve"
    expect: Conditions = ("status == 'succeeded'",)


Cases = Annotated[list[Case], Meta(min_length=1)]


class Verdict(NamedTuple):
    name: str
    fault: str | None


def vet_cases(agent: Agent, cases: Sequence[Case]) -> None:
    for number, case in enumerate(cases):
        at = f"$[{number}]"
        try:
            Harness(agent, tools=case.tools, now=case.now)
            for index, condition in enumerate(case.expect):
                at = f"$[{number}].expect[{index}]"
                vet(condition, dict.fromkeys(_NAMES))
        except (DefinitionError, ValueError) as error:
            raise DefinitionError(f"{str(error).rstrip('.')} - at `{at}`") from None


async def score_cases(agent: Agent, cases: Sequence[Case], effects: bool = False) -> list[Verdict]:
    """Reads really run unless a case gives their results. Effects do only if `effects` is set."""
    return await _side_by_side(partial(_try_case, agent, case, effects) for case in cases)


async def score_archived(agent: Agent, store: Store, tenant: str, most: int) -> list[Verdict]:
    """The latest runs that succeeded and that nobody has called bad. No tool runs."""
    sql = """
        SELECT run.conversation, journal FROM heptad.runs run JOIN heptad.outcomes USING (tenant, id)
        WHERE tenant = %s AND agent = %s AND status = 'succeeded' AND good IS NOT FALSE
          AND parent IS NULL AND task NOT IN ('loadtest', 'notice')
        ORDER BY created_at DESC LIMIT %s
    """
    performer, rehearsals = Performer(agent, (), {}), []
    for conversation, lines in await store.archive.query(sql, [tenant, agent.name, most]):
        journal = await codec.load_events(store.blobs, tenant, lines.decode())
        if can_be_rehearsed(fold(journal)):
            rehearsals.append(partial(_rehearse, agent, performer, store, conversation, journal))
    try:
        return await _side_by_side(rehearsals)
    finally:
        await performer.close()


async def _try_case(agent: Agent, case: Case, effects: bool) -> Verdict:
    name = case.name or (case.input if isinstance(case.input, str) else case.input.objective)[:60]
    acting = {n for each in agent.family() for n, tool in code_of(each).items() if tool.contract.effect != "read"}
    held_back = set() if effects else acting - case.tools.keys()
    refusals = dict.fromkeys(held_back, ToolError("This was not run, since it is an evaluation."))
    async with Harness(agent, tools=refusals | case.tools, now=case.now) as harness:
        try:
            run = await harness.run(case.input, user=case.user, context=case.context)
        except HeptadError as error:
            return Verdict(name, str(error))
        while case.approvals != "wait" and (asked := [each for each in run.reviews if each.kind == "approval"]):
            run = await asked[0].decide(case.approvals)
    facts = harness.state(run).facts() | {
        "output": run.view.output,
        "status": run.status,
        "reason": run.stop and run.stop.reason,
    }
    if not (unmet := [condition for condition in case.expect if not holds(condition, facts)]):
        return Verdict(name, None)
    fault = f"{unmet[0]} does not hold. The run {'stopped as ' + run.stop.reason if run.stop else 'waits'}."
    if stopped := [call.tool for call in harness.calls if call.tool in held_back]:
        fault += f" {stopped[0]} has effects, and was not run: give its result under `tools`."
    return Verdict(name, fault)


async def _rehearse(
    agent: Agent, performer: Performer, store: Store, conversation: str | None, journal: Sequence[e.Event]
) -> Verdict:
    state, began = fresh_start(journal), journal[1]
    assert isinstance(began, e.Began)
    driver = Driver(state, Rules(agent.definition, await store.config(began.config), state.request.task))
    if conversation:
        _, driver.history = await read_turns(store, conversation, began.history[1] - began.history[0], began.history[1])

    async def ask(position: int, row: e.Asked) -> e.Event:
        await asyncio.sleep(row.delay_ms / 1000)
        reply = await performer.ask(row.model, driver.call(position, row), driver.prompt(row))
        return e.Replied(0, position, reply) if isinstance(reply, Reply) else e.AskFailed(0, position, reply)

    return Verdict(state.request.id, (await Rehearsal(journal, driver).play(ask)).difference)


async def _side_by_side(trials: Iterable[Callable[[], Awaitable[Verdict]]]) -> list[Verdict]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(trial: Callable[[], Awaitable[Verdict]]) -> Verdict:
        async with slots:
            return await trial()

    return await asyncio.gather(*map(in_turn, trials))
