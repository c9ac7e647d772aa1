"""Carries out the rows of a run's pending-call table: each becomes a task that ends in the run's next input."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from heptad.core import events as e
from heptad.core import tokens
from heptad.core.calls import model_tool
from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Outcome, Reply, digest
from heptad.errors import Unavailable
from heptad.llm.clients import Client, Meter, client_for
from heptad.observe.logs import call_log
from heptad.runtime.deployment import Deployment
from heptad.runtime.dispatch import Dispatch, Executors, Locate
from heptad.runtime.ownership import Ownership
from heptad.runtime.paging import read_result
from heptad.runtime.process import now_ms
from heptad.runtime.reservations import reserve
from heptad.store.blobs import BlobsAway, outlasting
from heptad.store.history import read_turns
from heptad.store.partition import Partition
from heptad.store.store import Store, conversation_key

_ADVICE_PATIENCE_S = 30.0
_SILENT_PATIENCE_S = 1.0
_SCORE_PATIENCE_S = 3.0  # for a router or terminator that is up, since a run does well enough without


class LiveRun:
    """A run in an instance's memory."""

    __slots__ = (
        "committing", "cpu_s", "dispatches", "has_history", "inherited", "inputs", "owned", "partition", "priority",
        "scheduled", "tasks", "tenant",
    )  # fmt: skip

    def __init__(self, owned: Ownership, partition: Partition) -> None:
        request = owned.state.request
        self.owned, self.partition = owned, partition
        self.tenant, self.priority = request.tenant, request.priority
        self.inherited = owned.saved  # an earlier owner may have sent the rows before this position
        self.inputs: deque[e.Event] = deque()
        self.tasks: dict[int, asyncio.Task[None]] = {}
        self.dispatches: dict[int, Dispatch] = {}
        self.cpu_s = 0.0
        self.has_history = request.conversation is None
        self.scheduled = self.committing = False


class Caller:
    def __init__(self, store: Store, deployment: Deployment, locate: Locate) -> None:
        self._store, self._deployment = store, deployment
        self._executors = Executors(locate)
        self._silent: set[str] = set()
        self._clients: dict[bytes, Client] = {}
        self._client_of: dict[int, tuple[ModelSpec, Client]] = {}

    async def perform(self, run: LiveRun, position: int, row: e.Work) -> e.Event | None:
        call_log.started(run.owned.key, position, row)
        if happened := await self._perform(run, position, row):
            call_log.ended(run.owned.key, position, row, happened)
        return happened

    async def _perform(self, run: LiveRun, position: int, row: e.Work) -> e.Event | None:
        if isinstance(row, e.Sought):
            await self._recover_history(run)
            advice = await self._consult(run, position, row, row.service, _ADVICE_PATIENCE_S)
            return e.Advised(now_ms(), position, advice.value, advice.error)
        if isinstance(row, e.Called):
            outcome = await self._call_tool(run, position, row)
            return e.Returned(now_ms(), position, outcome) if outcome else None
        await _wait_out(row)
        meter = Meter()
        run.owned.meters[position] = meter.usage
        try:
            reply = await self._ask_model(run, position, row, meter)
        finally:
            run.owned.meters.pop(position, None)
        if isinstance(reply, Reply):
            return e.Replied(now_ms(), position, reply)
        return e.AskFailed(now_ms(), position, reply, usage=meter.usage() if meter.sent else None)

    async def load_history(self, run: LiveRun, most: int, last: int | None = None) -> int:
        """Waits while the archive is down, if it has the turns: an answer without them would be wrong."""
        request = run.owned.state.request
        assert request.conversation is not None
        conversation = conversation_key(request.tenant, request.user, request.conversation)
        while True:
            try:
                last, run.owned.history = await read_turns(self._store, conversation, most, last)
            except (Unavailable, BlobsAway):
                await asyncio.sleep(0.5)
            else:
                run.has_history = True
                return last

    async def _recover_history(self, run: LiveRun) -> None:
        if not run.has_history and run.owned.state.began:
            first, last = run.owned.state.began.history
            await self.load_history(run, last - first, last)

    async def _consult(self, run: LiveRun, position: int, row: e.Work, service: str, patience_s: float) -> Outcome:
        """A service may have to start first. One that has let a run down gets little patience until it answers."""
        request, target = run.owned.state.request, self._deployment.target
        call = msgspec.structs.replace(
            run.owned.call(position, row), definition=request.definition, app=request.app, deployment=target.deployment
        )
        name, answer_s = f"@{service}", patience_s if service == "memory" else _SCORE_PATIENCE_S
        if service in self._silent:
            patience_s = answer_s = _SILENT_PATIENCE_S
        with suppress(TimeoutError):
            for _ in range(2):  # the first may go to an actor that has since retired
                if not self._executors.ready(name, 0):
                    await asyncio.wait_for(self._executors.find(name, 0), patience_s)
                async with asyncio.timeout(answer_s):
                    outcome = await Dispatch(self._executors, name, 0, call, patience_s, run.partition, "").read()
                if not (outcome.error and outcome.error.code == "executor_lost"):
                    self._silent.discard(service)
                    return outcome
        self._silent.add(service)
        return Outcome(error=Failure("transient", "unavailable", f"The {service} actor did not answer."))

    async def _ask_model(self, run: LiveRun, position: int, row: e.Asked, meter: Meter) -> Reply | Failure:
        owned = run.owned
        if not run.has_history:
            await self._recover_history(run)
        spec = owned.rules.models[row.model]
        if spec.provider != "function":
            on_text = _streamer(run, position) if owned.state.request.stream and row.purpose == "step" else None
            prompt = owned.prompt(row)
            if too_long := tokens.overflow(spec, prompt):
                return too_long
            reply = await self._client(row.model, spec).complete(prompt, on_text, meter, run.tenant)
            return tokens.audited(prompt, reply) if isinstance(reply, Reply) else reply
        if model_tool(row.model) not in self._deployment.executor_of:
            return Failure("fault", "unknown_model", f"The code of model {spec.name} is no longer deployed.")
        outcome = await self._dispatch(run, position, row, spec.timeout_s, "").read()
        if outcome.error:
            return outcome.error
        value = await self._blob(run.tenant, outcome.blob) if outcome.blob else outcome.value
        return msgspec.convert(value, Reply)

    async def _call_tool(self, run: LiveRun, position: int, row: e.Called) -> Outcome | None:
        owned = run.owned
        contract, veto = owned.rules.contracts[row.tool], owned.veto(row)
        if contract.service and not veto:
            await _wait_out(row)
            return await self._consult(run, position, row, contract.service, contract.timeout_s)
        if row.effect == "read":
            if veto:
                return Outcome(error=veto)
            if contract.served_by == "pager":
                return await read_result(owned.state, owned.state.steps[row.step].arguments, self._blob)
            if contract.served_by == "store":
                return await reserve(self._store, owned.state, owned.state.steps[row.step].arguments)
            await _wait_out(row)
            return await self._dispatch(run, position, row, contract.timeout_s, "").read()
        dispatch = self._dispatch(run, position, row, contract.timeout_s, owned.token)
        dispatch.veto = veto
        while (left := row.at + row.delay_ms - now_ms()) > 0 and row.delay_ms and not dispatch.veto:
            await asyncio.sleep(min(left / 1000, 0.2))
        return await dispatch.effect(maybe_sent=position < run.inherited)

    async def _blob(self, tenant: str, name: str) -> object:
        return await outlasting(partial(self._store.blobs.get, tenant, name))

    def _dispatch(self, run: LiveRun, position: int, row: e.Asked | e.Called, timeout_s: float, token: str) -> Dispatch:
        call = run.owned.call(position, row)
        name = self._deployment.executor_of.get(call.tool, "")
        replicas = self._deployment.executors[name].replicas if name else 1
        run.dispatches[position] = Dispatch(self._executors, name, replicas, call, timeout_s, run.partition, token)
        return run.dispatches[position]

    def _client(self, index: int, spec: ModelSpec) -> Client:
        if known := self._client_of.get(id(spec)):
            return known[1]
        keys = self._deployment.model_keys
        key = keys.get(f"{index} {spec.base_url}", keys.get(spec.base_url)) or None
        shared = msgspec.json.encode((spec, key))  # definitions that name the same model share its connections
        if shared not in self._clients:
            pace = partial(self._pace, spec) if spec.requests_per_minute else None
            self._clients[shared] = client_for(spec, key, pace)
        self._client_of[id(spec)] = (spec, self._clients[shared])
        return self._clients[shared]

    async def _pace(self, spec: ModelSpec) -> None:
        assert spec.requests_per_minute is not None
        name = digest((spec.base_url, spec.name))
        op = {"op": "pace", "name": name, "per_s": spec.requests_per_minute / 60, "most_ms": 1000}
        granted = False
        while not granted:
            granted, wait_ms = await self._store.partition_of(name).call(op)
            await asyncio.sleep((wait_ms if granted else wait_ms - 1000) / 1000)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


async def _wait_out(row: e.Asked | e.Called) -> None:
    if row.delay_ms:
        await asyncio.sleep((row.at + row.delay_ms - now_ms()) / 1000)


def _streamer(run: LiveRun, position: int) -> Callable[[str], None]:
    """Each piece says where in the draft it belongs, so sending it twice does no harm."""
    offset = 0

    def send(text: str) -> None:
        nonlocal offset
        text = text if offset else f"{position} {text}"
        run.partition.post(
            {"op": "stream", "run": run.owned.key, "token": run.owned.token, "offset": offset, "text": text}
        )
        offset += len(text.encode())

    return send
