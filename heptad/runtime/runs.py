"""Everything that a caller does with runs, whichever interface it came through."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress

import msgspec

from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.redaction import Redactor
from heptad.core.state import RunState
from heptad.core.stops import ENDED, stop
from heptad.core.values import Json
from heptad.core.view import RunView, redacted_run, run_view
from heptad.errors import NotFound, Unavailable
from heptad.runtime.admission import Admission, new_id
from heptad.runtime.deployment import Target
from heptad.runtime.following import Follower
from heptad.runtime.live_config import LiveConfig
from heptad.runtime.requests import RunRequest
from heptad.runtime.waiting import Watch
from heptad.store import codec
from heptad.store.finding import Wanted, slices
from heptad.store.store import Store, run_key

_FOLLOW_EVERY_S = 1.0
_views = msgspec.json.Decoder(RunView)


class Runs:
    def __init__(self, store: Store, max_queued_runs: int) -> None:
        self.store = store
        self.live = LiveConfig(store)
        self.admission = Admission(store, self.live, max_queued_runs)
        self._watch = Watch(store)

    async def submit(self, tenant: str, target: Target, request: RunRequest, run: str | None = None) -> RunView:
        """Returns once the run is durable; with `request.wait`, once it has ended or needs a person."""
        run = request.id or run or new_id()
        if not request.wait:
            run, first = await self.admission.admit(tenant, target, request, run)
            return run_view(fold([first])) if first else await self.get(tenant, run)
        key = run_key(tenant, run)
        signal = self._watch.expect(key)
        try:
            run, under_way = await self.admission.admit(tenant, target, request, run)
            if under_way and (view := await signal):
                with suppress(Unavailable):  # the run is accepted, so its caller waits for Redis below
                    return redacted_run(_views.decode(view), await self.redactor())
        finally:
            self._watch.forget(key, signal)
        return await self.wait(tenant, run)

    async def wait(self, tenant: str, run: str) -> RunView:
        key = run_key(tenant, run)
        while True:
            signal = self._watch.expect(key)
            try:
                view = await self.get(tenant, run)
                if view.status in ENDED or view.status == "waiting" or view.blocked_by:
                    return view
                if ended := await signal:
                    return redacted_run(_views.decode(ended), await self.redactor())
            except Unavailable:
                await asyncio.sleep(_FOLLOW_EVERY_S)  # the run is accepted, and goes on when the servers are back
            finally:
                self._watch.forget(key, signal)

    async def get(self, tenant: str, run: str) -> RunView:
        lines, blocker, _ = await self._read(tenant, run, 0)
        view = run_view(fold(await codec.load_events(self.store.blobs, tenant, lines)))
        view = redacted_run(view, await self.redactor())
        if blocker:
            return msgspec.structs.replace(view, blocked_by=blocker.partition(":")[2])
        # A decision is in the store a moment before it is in the journal.
        asking = [self.store.find({"op": "review", "id": run_key(tenant, review.id)}) for review in view.reviews]
        undecided = tuple(
            review for review, found in zip(view.reviews, await asyncio.gather(*asking), strict=True) if found
        )
        if undecided == view.reviews:
            return view
        return msgspec.structs.replace(view, reviews=undecided, status=view.status if view.stop else "running")

    async def redactor(self) -> Redactor:
        await self.live.refresh()
        return self.live.redactor

    async def journal(self, tenant: str, run: str) -> list[e.Event]:
        """With real values, so not for showing."""
        return await codec.load_events(self.store.blobs, tenant, (await self._read(tenant, run, 0))[0])

    async def cancel(self, tenant: str, run: str, force: bool = False, wait: bool = False) -> RunView:
        """A run that has ended is left as it is. With `force`, nothing is undone or cleaned up."""
        letter = codec.encode(e.Stopping(0, stop("cancelled", "The caller cancelled the run."), force))
        await self.store.find({"op": "post", "run": run_key(tenant, run), "event": letter, "urgent": True})
        if wait:  # until the owner has read it, a run that was waiting would still seem to be
            async with aclosing(self.events(tenant, run)) as events:
                async for event in events:
                    if event["type"] == "stopping" and event.get("force", False) >= force:
                        break
        return await (self.wait if wait else self.get)(tenant, run)

    async def events(
        self, tenant: str, run: str, after: int = -1, characters: int = 0, until_waiting: bool = False
    ) -> AsyncGenerator[Json, None]:
        """Masked events past position `after`, until the run ends, with `token` events for a run that streams.

        `characters` is how much of the reply under way the caller has had already.
        """
        poked, follower = asyncio.Event(), Follower(after, characters, await self.redactor())
        channel, listener = f"feed:{run_key(tenant, run)}", lambda _: poked.set()
        for partition in self.store.partitions:
            partition.channels.listen(channel, listener)
        offset = 0
        try:
            while True:
                poked.clear()
                with suppress(Unavailable):  # the run goes on when the servers are back, and so does its feed
                    lines, _, draft = await self._read(tenant, run, offset, follower.draft_bytes)
                    events = await codec.load_events(self.store.blobs, tenant, lines)
                    offset += len(lines.encode())
                    for event in follower.take_events(events):
                        yield event
                    state = follower.state
                    assert state is not None
                    if state.stop or (until_waiting and await self._waits(tenant, state)):
                        return
                    for token in follower.take_draft(*draft) if draft else ():
                        yield token
                reminder = asyncio.get_running_loop().call_later(_FOLLOW_EVERY_S, poked.set)
                await poked.wait()
                reminder.cancel()
        finally:
            for partition in self.store.partitions:
                partition.channels.unlisten(channel, listener)

    async def latest(
        self, tenant: str, most: int, status: str | None = None, agent: str | None = None
    ) -> list[RunView]:
        """Newest first, from Redis and the archive together."""
        wanted = Wanted(tenant, most, status, agent)
        found = {state.request.id: state async for each in slices(self.store, wanted) for state in each.runs}

        async def view(state: RunState) -> RunView:
            return run_view(state) if state.stop else await self.get(tenant, state.request.id)

        views = await asyncio.gather(*map(view, found.values()))
        return [each for each in views if status in (None, each.status)][:most]

    async def check_served(self, targets: Iterable[Target]) -> None:
        for target in targets:
            if not all(await self.store.everywhere({"op": "served", "deployment": target.deployment}, patience_s=1)):
                raise Unavailable(f"No instance of {target.agent} is up yet.")

    def close(self) -> None:
        self._watch.close()

    async def _waits(self, tenant: str, state: RunState) -> bool:
        """For a person, itself or behind an earlier run of its conversation."""
        if not (state.status == "waiting" or (state.status == "queued" and state.request.conversation)):
            return False
        view = await self.get(tenant, state.request.id)
        return view.status == state.status and (view.status == "waiting" or view.blocked_by is not None)

    async def _read(
        self, tenant: str, run: str, offset: int, draft_bytes: int | None = None
    ) -> tuple[str, str | None, tuple[int, str] | None]:
        """The journal from a byte offset, the run that blocks this one, and the call and text of its draft."""
        op = {"op": "read", "run": run_key(tenant, run), "offset": offset, "draft_bytes": draft_bytes}
        if found := await self.store.find(op):
            lines, blocker, draft = found[1]
            return lines, blocker, draft
        if run.isprintable():
            sql = "SELECT journal FROM heptad.runs WHERE tenant = %s AND id = %s"
            for (journal,) in await self.store.archive.query(sql, [tenant, run]):
                return journal[offset:].decode(), None, None
        raise NotFound(f"There is no run {run[:200]!r}. `heptad runs` lists the latest.")
