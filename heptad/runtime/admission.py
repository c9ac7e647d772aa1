"""Accepting a run: durably, once for each id, or with a reason why not."""

import os
from collections.abc import Sequence

import msgspec

from heptad.core import events as e
from heptad.core.config import Config
from heptad.core.definition import Definition
from heptad.core.goals import Goal
from heptad.core.stops import stop
from heptad.core.tenancy import screened, share
from heptad.core.values import Message, digest
from heptad.core.view import root_of
from heptad.errors import BadRequest, Conflict, Overloaded, Unavailable
from heptad.runtime.deployment import Target
from heptad.runtime.flood import Flood
from heptad.runtime.live_config import LiveConfig
from heptad.runtime.ownership import creation
from heptad.runtime.process import now_ms
from heptad.runtime.quotas import check_spending
from heptad.runtime.release_routing import released
from heptad.runtime.requests import RunRequest, check_context, check_goal
from heptad.store import codec
from heptad.store.partition import Op, Partition
from heptad.store.store import Store, conversation_key, run_key

_ATTEMPTS = 5
_LONG_QUEUE = 1000  # a shorter one could run dry while a flood is being refused
Admittance = tuple[str, e.Admitted | None]


def new_id() -> str:
    """Ids that begin with the time keep the archive's index compact."""
    return f"{now_ms():011x}{os.urandom(8).hex()}"


def admitted(
    tenant: str, target: Target, definition: Definition, request: RunRequest, run: str, now: int
) -> e.Admitted:
    check_context(target, request.context)
    if request.timezone or isinstance(request.input, Goal):
        check_goal(definition, request, now)
    text, goal = (request.input.objective, request.input) if isinstance(request.input, Goal) else (request.input, None)
    turns: list[list[Message]] = []
    for message in request.history:
        if message.role == "user" or not turns:
            turns.append([])
        turns[-1].append({"role": message.role, "content": message.content})
    return e.Admitted(
        now,
        format=e.JOURNAL_FORMAT,
        tenant=tenant,
        id=run,
        app=target.app,
        agent=target.agent,
        definition=target.definition,
        input=text,
        goal=goal,
        timezone=request.timezone or (None if definition.timezone == "UTC" else definition.timezone),
        user=request.user,
        context=request.context,
        conversation=request.conversation,
        history=tuple(turns[-definition.history_turns :]),
        task=request.task or "",
        priority=request.priority,
        stream=request.stream,
        fresh=request.fresh,
        traceparent=request.traceparent,
    )


def guarded(request: e.Admitted, config: Config) -> e.Admitted:
    """The request as the input guards leave it. History that a caller gives is its input too."""
    guards = [guard for guard in config.guards if guard.covers(request.tenant, request.agent)]
    if not guards:
        return request
    said = [each["content"] for turn in request.history for each in turn if each["role"] == "user"]
    text = next(left := iter(screened([request.input, *said], guards)))
    goal = request.goal and msgspec.structs.replace(request.goal, objective=text)
    history = tuple(
        [each | {"content": next(left)} if each["role"] == "user" else each for each in turn]
        for turn in request.history
    )
    return msgspec.structs.replace(request, input=text, goal=goal, history=history)


class Admission:
    def __init__(self, store: Store, live: LiveConfig, max_queued_runs: int) -> None:
        self._store, self._live, self._max_queued = store, live, max_queued_runs
        self._floods: dict[tuple[str, int], Flood] = {}  # by tenant and partition

    async def admit(self, tenant: str, target: Target, request: RunRequest, run: str) -> Admittance:
        """The id of the run that has the message, with its first event if it is new and nothing holds it up.

        That is another run's id when the message answers a question which that run, or a child of it, had asked.
        """
        if self._floods and not (request.id or request.conversation):  # either could name a run that is accepted
            where = tenant, self._store.partition_of(run_key(tenant, run)).number
            if (flood := self._floods.get(where)) and flood.is_over:
                del self._floods[where]
            elif flood:
                await flood.hold()
        first = admitted(tenant, target, await self._store.definition(target.definition), request, run, now_ms())
        asked = (
            request.agent,
            request.input,
            request.user,
            request.context,
            request.conversation,
            request.history,
            request.task,
            request.timezone,
        )
        placing: Op = {}
        if request.conversation:
            placing["conversation"] = conversation_key(tenant, request.user, request.conversation)
            placing["refuse_if_busy"] = request.if_busy == "refuse"
            if request.if_busy == "supersede":
                placing["supersede"] = codec.encode(e.Stopping(0, stop("superseded", f"Run {run} took its place.")))
        return await self._create([first], target, digest(asked), placing, chosen_id=request.id is not None)

    async def admit_journal(self, journal: Sequence[e.Event], target: Target, asked: object, chosen_id: bool) -> None:
        """A run that begins with a history, outside its conversation's turns."""
        await self._create(journal, target, digest(asked), {}, chosen_id)

    def _full(self, tenant: str, partition: Partition, why: str) -> Overloaded:
        self._floods[tenant, partition.number] = Flood(why)
        return Overloaded(why)

    async def _vetted(self, request: e.Admitted) -> e.Admitted:
        config, quota = self._live.config, self._live.quota(request.tenant)
        for frozen in config.frozen:
            if (frozen.tenant, frozen.app, frozen.agent) == (request.tenant, request.app, request.agent):
                raise Conflict(f"Agent {frozen.agent} is frozen until the review of run {frozen.notice} is approved.")
        if quota.tokens_per_day or quota.cost_per_day:
            await check_spending(self._store, quota)
        return guarded(request, config) if config.guards else request

    async def _op(self, tenant: str, journal: Sequence[e.Event], target: Target, fingerprint: str) -> Op:
        op = creation(journal, target, fingerprint)
        op["op"], op["max_queued"] = "admit", self._max_queued
        if most := self._live.quota(tenant).queued_runs:
            op["max_queued"] = min(self._max_queued, share(most, len(self._store.partitions)))
        if codec.too_large(op["journal"]):
            op["journal"] = await codec.spill(self._store.blobs, tenant, op["journal"])
        return op

    async def _create(
        self, journal: Sequence[e.Event], target: Target, fingerprint: str, placing: Op, chosen_id: bool
    ) -> Admittance:
        """Even a refusal goes to Redis, where its configuration may prove stale or its id already accepted."""
        first = journal[0]
        assert isinstance(first, e.Admitted)
        for _ in range(_ATTEMPTS):
            version, request, refusal = self._live.version, first, None
            try:
                request = await self._vetted(first)
                chosen = target
                if len(journal) == 1 and (release := self._live.config.release_of(target.app, target.agent)):
                    chosen = await released(self._store, release, target, placing.get("conversation") or first.id)
                    check_context(chosen, first.context)
                    request = msgspec.structs.replace(request, definition=chosen.definition)
                op = await self._op(first.tenant, [request, *journal[1:]], chosen, fingerprint)
            except (BadRequest, Conflict, Overloaded) as error:
                refusal = error
                op = {"op": "admit", "run": run_key(first.tenant, first.id), "digest": fingerprint, "refused": True}
            op |= placing
            op["config"] = version
            partition = self._store.partition_of(op.get("conversation") or op["run"])
            reply = await self._recall(request, op, partition) if chosen_id else None
            match reply or await partition.call(op):
                case ["admitted", held_up]:
                    return request.id, None if held_up else request
                case ["known", alias]:
                    return alias.partition(":")[2] or request.id, None
                case ["asked", asker, position]:
                    if await partition.call(_answer(request, op, asker, int(position))):
                        return root_of(asker.partition(":")[2]), None
                case ["reconfigured", current]:
                    await self._live.catch_up(int(current))
                case ["refused"] if refusal:
                    raise refusal
                case ["conflict"]:
                    raise Conflict(f"The id {request.id} belongs to a different request. Choose another id.")
                case ["busy", active]:
                    raise Conflict(f"The conversation is busy with run {active.partition(':')[2]}. Wait for it to end.")
                case ["full", queued]:
                    limit = "max_queued_runs" if op["max_queued"] == self._max_queued else "the quota queued_runs"
                    why = f"{queued} runs are queued, which is all that {limit} allows. Try later."
                    raise self._full(first.tenant, partition, why) if int(queued) >= _LONG_QUEUE else Overloaded(why)
                case ["memory"]:
                    why = "Redis is near its memory limit. Try later, and check that PostgreSQL is up."
                    raise self._full(first.tenant, partition, why)
                case other:
                    assert other == ["stale"], other
        raise Unavailable(f"The id {request.id} could not be checked in time. Try again.")

    async def _recall(self, request: e.Admitted, op: Op, partition: Partition) -> list[str] | None:
        """Whether an id has been used: Redis first, then the archive, whose answer holds for Redis's grace."""
        identity = {"run": op["run"], "digest": op["digest"]}
        reply: list[str] = await partition.call({"op": "recall"} | identity)
        if reply[0] != "unknown":
            return reply
        op["checked_at"] = reply[1]
        sql = "SELECT request FROM heptad.runs WHERE tenant = %s AND id = %s"
        for (earlier,) in await self._store.archive.query(sql, [request.tenant, request.id]):
            return ["known", ""] if earlier == op["digest"] else ["conflict"]
        home = self._store.partition_of(op["run"])
        if home is partition or op.get("refused"):
            return None
        return None if await home.call({"op": "reserve"} | identity) else ["conflict"]


def _answer(request: e.Admitted, admit: Op, asker: str, position: int) -> Op:
    answer = e.Reviewed(0, position, "answer", request.user or "the user", result=request.input)
    return {
        "op": "answer",
        "run": asker,
        "position": position,
        "nonce": request.id,
        "event": codec.encode(answer),
        "message": run_key(request.tenant, request.id) if "checked_at" in admit else None,
        "digest": admit["digest"],
    }
