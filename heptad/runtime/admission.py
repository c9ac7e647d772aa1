"""Accepting a run: durably, once for each id, or with a reason why not."""

import os
from collections.abc import Sequence

from heptad.core import events as e
from heptad.core.goals import Goal
from heptad.core.stops import stop
from heptad.core.values import digest
from heptad.errors import Conflict, Overloaded, Unavailable
from heptad.runtime.deployment import Target
from heptad.runtime.ownership import creation
from heptad.runtime.process import now_ms
from heptad.runtime.requests import RunRequest, check_context, check_goal
from heptad.store import codec
from heptad.store.partition import Op, Partition
from heptad.store.store import Store, conversation_key, run_key

_ATTEMPTS = 5


def new_id() -> str:
    """Ids that begin with the time keep the archive's index compact."""
    return f"{now_ms():011x}{os.urandom(8).hex()}"


class Admission:
    def __init__(self, store: Store, max_queued_runs: int) -> None:
        self._store, self._max_queued = store, max_queued_runs

    async def admit(self, tenant: str, target: Target, request: RunRequest, run: str) -> tuple[str, bool]:
        """The id of the run that has the message, and whether it is a new one that nothing holds up.

        That is another run's id when the message answers a question which that run had asked.
        """
        check_context(target, request.context)
        definition = await self._store.definition(target.definition)
        if request.timezone or isinstance(request.input, Goal):
            check_goal(definition, request, now_ms())
        text, goal = (
            (request.input.objective, request.input) if isinstance(request.input, Goal) else (request.input, None)
        )
        admitted = e.Admitted(
            now_ms(),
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
            task=request.task or "",
            priority=request.priority,
            stream=request.stream,
            fresh=request.fresh,
        )
        asked = (
            request.agent,
            request.input,
            request.user,
            request.context,
            request.conversation,
            request.task,
            request.timezone,
        )
        op = await self._op([admitted], target, digest(asked))
        if request.conversation:
            op["conversation"] = conversation_key(tenant, request.user, request.conversation)
            op["refuse_if_busy"] = request.if_busy == "refuse"
            if request.if_busy == "supersede":
                op["supersede"] = codec.encode(e.Stopping(0, stop("superseded", f"Run {run} took its place.")))
        return await self._create(admitted, op, chosen_id=request.id is not None)

    async def admit_journal(self, journal: Sequence[e.Event], target: Target, asked: object, chosen_id: bool) -> None:
        """A run that begins with a history, outside its conversation's turns."""
        assert isinstance(journal[0], e.Admitted)
        await self._create(journal[0], await self._op(journal, target, digest(asked)), chosen_id)

    async def _op(self, journal: Sequence[e.Event], target: Target, fingerprint: str) -> Op:
        op = creation(journal, target, fingerprint)
        op["op"], op["max_queued"] = "admit", self._max_queued
        if codec.too_large(op["journal"]):
            op["journal"] = await codec.spill(self._store.blobs, op["run"].partition(":")[0], op["journal"])
        return op

    async def _create(self, request: e.Admitted, op: Op, chosen_id: bool) -> tuple[str, bool]:
        partition = self._store.partition_of(op.get("conversation") or op["run"])
        for _ in range(_ATTEMPTS):
            reply = await self._recall(request, op, partition) if chosen_id else None
            match reply or await partition.call(op):
                case ["admitted", held_up]:
                    return request.id, not held_up
                case ["known", alias]:
                    return alias.partition(":")[2] or request.id, False
                case ["asked", asker, position]:
                    if await partition.call(_answer(request, op, asker, int(position))):
                        return asker.partition(":")[2], False
                case ["conflict"]:
                    raise Conflict(f"The id {request.id} belongs to a different request. Choose another id.")
                case ["busy", active]:
                    raise Conflict(f"The conversation is busy with run {active.partition(':')[2]}. Wait for it to end.")
                case ["full", queued]:
                    raise Overloaded(f"{queued} runs are queued, and max_queued_runs is {self._max_queued}. Try later.")
                case ["memory"]:
                    raise Overloaded("Redis is near its memory limit. Try later, and check that PostgreSQL is up.")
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
        return None if home is partition or await home.call({"op": "reserve"} | identity) else ["conflict"]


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
