"""A run waits for a learned model's actor to start, but not for one that has stalled."""

import asyncio
from types import SimpleNamespace

import pytest

from heptad.core.calls import Call
from heptad.core.events import Sought
from heptad.core.values import Outcome
from heptad.runtime import calling
from heptad.runtime.exchange import Answer, Desk


@pytest.mark.parametrize("service", ["router", "terminator"])
@pytest.mark.parametrize("stalled", [False, True])
async def test_only_a_start_is_waited_for(service, stalled, monkeypatch):
    def start(request, answer):
        if not stalled:
            answer(Answer(request.id, Outcome("advice")))
        return lambda: answer(Answer(request.id))

    async def locate(_):
        await asyncio.sleep(0.3)
        return [Desk(start).exchange]

    monkeypatch.setattr(calling, "_SCORE_PATIENCE_S", 0.2)
    monkeypatch.setattr(calling, "_ADVICE_PATIENCE_S", 3600)
    state = SimpleNamespace(request=SimpleNamespace(definition="d", app="a"))
    owned = SimpleNamespace(key="t:r", state=state, call=lambda *_: Call(service, {}, "t", "r", 1, "k"))
    run = SimpleNamespace(owned=owned, has_history=True, partition=SimpleNamespace(number=0))
    caller = calling.Caller(None, SimpleNamespace(target=SimpleNamespace(deployment="d")), locate)
    advised = await caller.perform(run, 1, Sought(0, service))
    assert (advised.value, advised.error and advised.error.code) == (
        (None, "unavailable") if stalled else ("advice", None)
    )
