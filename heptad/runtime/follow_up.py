"""What several runs together call for: a frozen agent, a knowledge gap, a shared fact. A person decides each.

The archiver does this before it lets go of the run that gave cause, so all of it is safe to repeat.
"""

import msgspec

from heptad.core.config import Config, Frozen
from heptad.core.decisions.memory import cited_facts
from heptad.core.definition import Definition
from heptad.core.events import Notice
from heptad.core.report import RunReport
from heptad.core.signals import Reflection
from heptad.core.state import RunState
from heptad.memory.sharing import count_citations, share
from heptad.runtime.configuration import change_config, current_config
from heptad.store.notices import raise_notice
from heptad.store.store import Store

_AUTHOR = "the archiver"


def needs_follow_up(state: RunState, report: RunReport, definition: Definition) -> bool:
    if state.request.task == "loadtest":
        return False
    if _cites(state, definition):
        return True
    return bool(state.request.notice) or report.handed_off or _inefficient(report, definition.reflection)


async def follow_up(store: Store, state: RunState, report: RunReport, definition: Definition) -> None:
    if notice := state.request.notice:
        if notice.kind == "frozen":
            await _thaw(store, state.request.id)
        elif notice.kind == "fact" and state.reviewed_outcome:
            await share(store, state.request.tenant, notice)
        return
    if _cites(state, definition):
        await count_citations(store, state, definition)
    if report.handed_off:
        await _note_gap(store, state, report, definition.reflection or Reflection())
    if definition.reflection and _inefficient(report, definition.reflection):
        await _freeze(store, state, definition.reflection)


def _cites(state: RunState, definition: Definition) -> bool:
    return bool(definition.memory and definition.memory.long_term and cited_facts(state))


def _inefficient(report: RunReport, reflection: Reflection | None) -> bool:
    floor = reflection.freeze_below if reflection else None
    return floor is not None and report.tool_efficiency is not None and report.tool_efficiency < floor


async def _note_gap(store: Store, state: RunState, report: RunReport, reflection: Reflection) -> None:
    request = state.request
    sql = (
        "SELECT id FROM heptad.runs WHERE handed_off AND (tenant, topic, app, agent) = (%s, %s, %s, %s)"
        " ORDER BY created_at LIMIT %s"
    )
    runs = await store.archive.query(
        sql, [request.tenant, report.topic, request.app, request.agent, reflection.gap_after]
    )
    if len(runs) == reflection.gap_after:
        topic = f"task {request.task}" if request.task else "one question"
        question = (
            f"{request.agent} handed {topic} to a person {len(runs)} times, in runs "
            f"{', '.join(run for (run,) in runs[:5])}. Note it as a knowledge gap?"
        )
        await _raise(store, state, Notice("lesson", question, {"topic": report.topic}))


async def _freeze(store: Store, state: RunState, reflection: Reflection) -> None:
    """Only runs since the last freeze count, even if an earlier one is archived again after the thaw."""
    request = state.request
    whose = (request.tenant, request.app, request.agent)
    if any((each.tenant, each.app, each.agent) == whose for each in (await current_config(store))[1].frozen):
        return
    sql = """
        SELECT id, tool_efficiency FROM heptad.runs
        WHERE (tenant, app, agent) = (%s, %s, %s) AND task <> 'loadtest'
          AND ((tool_efficiency IS NOT NULL AND created_at <= to_timestamp(%s))
               OR (task = 'notice' AND id LIKE 'frozen-%%'))
        ORDER BY created_at DESC LIMIT %s
    """
    latest = await store.archive.query(sql, [*whose, request.at / 1000, reflection.freeze_after])
    floor = reflection.freeze_below
    low = [run for run, efficiency in latest if efficiency is not None and floor and efficiency < floor - 1e-6]
    if len(low) < reflection.freeze_after:
        return
    question = (
        f"{request.agent} takes no new runs: its tool efficiency was under {floor:g} in {len(low)} runs in a row "
        f"({', '.join(low[:5])}). Let it go on?"
    )
    frozen = Frozen(
        tenant=request.tenant,
        app=request.app,
        agent=request.agent,
        notice=await _raise(store, state, Notice("frozen", question, {"after": request.id})),
    )
    await change_config(store, lambda config: _with_frozen(config, (*_others(config, frozen.notice), frozen)), _AUTHOR)


async def _thaw(store: Store, notice: str) -> None:
    await change_config(store, lambda config: _with_frozen(config, _others(config, notice)), _AUTHOR)


def _others(config: Config, notice: str) -> tuple[Frozen, ...]:
    return tuple(each for each in config.frozen if each.notice != notice)


def _with_frozen(config: Config, frozen: tuple[Frozen, ...]) -> Config:
    return msgspec.structs.replace(config, frozen=frozen)


async def _raise(store: Store, state: RunState, notice: Notice) -> str:
    request = state.request
    return await raise_notice(store, request.tenant, request.app, request.agent, request.definition, notice)
