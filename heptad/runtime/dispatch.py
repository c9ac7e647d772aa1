"""An instance's side of tool calls: find an executor, send the call, and learn how it ended whatever fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from heptad.core.calls import Call
from heptad.core.values import Failure, Outcome
from heptad.mailbox import spawn
from heptad.runtime import effects
from heptad.runtime.exchange import Answer, Peer, Remote
from heptad.runtime.process import has_ended
from heptad.store.partition import Partition
from heptad.store.store import run_key

Locate = Callable[[str], Awaitable[list[Remote]]]  # waits until some replica of the named executor is up
_TRACE_EVERY_S = 0.1
_RELOCATE_S = 5.0
_LOST = Failure("transient", "executor_lost", "Its executor died or stopped answering.")


class Executors:
    """The replicas of each executor, as far as this instance knows."""

    def __init__(self, locate: Locate) -> None:
        self._locate = locate
        self._peers: dict[str, list[Peer]] = {}
        self._searches: dict[str, asyncio.Task[None]] = {}
        self._found_at: dict[str, float] = {}

    def ready(self, name: str, replicas: int) -> Peer | None:
        peers = self._peers.get(name, ())
        if replicas == 1:
            return peers[0] if peers and not peers[0].broken else None
        peers = [peer for peer in peers if not peer.broken]
        if peers and len(peers) < replicas and time.monotonic() - self._found_at[name] > _RELOCATE_S:
            self._search(name)
        return min(peers, key=lambda peer: len(peer.waiting), default=None)

    async def find(self, name: str, replicas: int) -> Peer:
        while not (peer := self.ready(name, replicas)):
            await asyncio.shield(self._search(name))
        return peer

    def _search(self, name: str) -> asyncio.Task[None]:
        if name not in self._searches:
            self._searches[name] = spawn(self._refresh(name))
        return self._searches[name]

    async def _refresh(self, name: str) -> None:
        try:
            self._peers[name] = [Peer(remote) for remote in await self._locate(name)]
            self._found_at[name] = time.monotonic()
        finally:
            del self._searches[name]


class Dispatch:
    """One call on its way. Only an effect has a `token`."""

    __slots__ = (
        "_answered", "_executors", "_name", "_partition", "_peer", "_replicas", "_request", "_token",
        "call", "patience_s", "sent_at", "veto",
    )  # fmt: skip

    def __init__(
        self,
        executors: Executors,
        name: str,
        replicas: int,
        call: Call,
        timeout_s: float,
        partition: Partition,
        token: str,
    ) -> None:
        self._executors, self._name, self._replicas = executors, name, replicas
        self.call, self._partition, self._token = call, partition, token
        self.patience_s = 2 * timeout_s + 5  # an executor may let it wait for as long as it may run
        self.sent_at: float | None = None
        self.veto: Failure | None = None
        self._peer: Peer | None = None
        self._request = 0
        self._answered: asyncio.Future[Answer] | None = None

    async def read(self) -> Outcome:
        try:
            answer = await self._send()
        except asyncio.CancelledError:
            self._withdraw()
            raise
        return answer.outcome or Outcome(error=answer.refusal or _LOST)

    async def effect(self, maybe_sent: bool) -> Outcome | None:
        """None if the run has gone on without this call, or under another owner."""
        run, began = run_key(self.call.tenant, self.call.run), time.monotonic()
        send = not maybe_sent
        while True:
            if send and not self.veto:
                answer = await self._send()
                if answer.outcome:
                    return answer.outcome
                self.veto = self.veto or answer.refusal
                began = self.sent_at or began
            overdue = time.monotonic() - began > self.patience_s
            op = effects.trace(
                run, self._token, self.call.position, self.veto or (_UNSENT if overdue else None), overdue
            )
            verdict = effects.traced(await self._partition.call(op, None), has_ended)
            if isinstance(verdict, Outcome) or verdict == "gone":
                return verdict if isinstance(verdict, Outcome) else None
            if send or verdict == "running":
                await asyncio.sleep(_TRACE_EVERY_S)
            send = verdict == "unclaimed"

    def stop(self, veto: Failure) -> None:
        """Keep an effect from starting, or interrupt it. Its fate is then read from the store."""
        if not self.veto:
            self.veto = veto
            self._withdraw()
            self._answer(Answer(0))

    def give_up_if_overdue(self, now: float) -> None:
        if self._peer and self.sent_at and now - self.sent_at > self.patience_s:
            self._peer.break_off()

    async def _send(self) -> Answer:
        self._answered = asyncio.get_running_loop().create_future()
        if peer := self._executors.ready(self._name, self._replicas):
            self._ask(peer)
            return await self._answered
        search = spawn(self._ask_when_found())
        try:
            return await self._answered
        finally:
            search.cancel()

    async def _ask_when_found(self) -> None:
        self._ask(await self._executors.find(self._name, self._replicas))

    def _ask(self, peer: Peer) -> None:
        self._peer, self.sent_at = peer, time.monotonic()
        self._request = peer.ask(self.call, self._partition.number, self._token, self._answer)

    def _answer(self, answer: Answer) -> None:
        self._peer = None
        if self._answered and not self._answered.done():
            self._answered.set_result(answer)

    def _withdraw(self) -> None:
        if self._peer:
            self._peer.withdraw(self._request)


_UNSENT = Failure("transient", "executor_lost", "No executor took it up.", unapplied=True)
