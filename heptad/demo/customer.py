"""The demo shop's customer, who gives the agent something to do."""

import asyncio
import itertools
from contextlib import suppress

from heptad.agent import Agent
from heptad.core.view import RunView
from heptad.demo.shop import CUSTOMER, open_shop
from heptad.errors import Unavailable
from heptad.runtime.admission import new_id
from heptad.runtime.feedback import Feedback, give_feedback
from heptad.runtime.requests import RunRequest
from heptad.session import TENANT, Session

_OWN = "demo-"  # begins the id of each run, so that nobody else's is cancelled
_PAUSE_S = 2
_EVERYDAY = ("Where is ORD-1004?", "Where's my order ORD-1002?", "订单 ORD-1004 到哪了？", "Where is ORD-1001?")


class Customer:
    def __init__(self, session: Session, agent: Agent) -> None:
        self._session, self._runs, self._agent = session, session.runs, agent

    async def arrive(self) -> None:
        """Finds the shop as new and the agent ready. An earlier demo's unfinished run must not refund anything now."""
        target = await self._session.deployer.deploy(self._agent)
        for status in ("queued", "running", "waiting"):
            for run in await self._runs.latest(TENANT, 100, status, self._agent.name):
                if run.id.startswith(_OWN):
                    await self._runs.cancel(TENANT, run.id, force=True, wait=True)
        await open_shop(self._session.stack.endpoints.postgres_url, afresh=True)
        while not all(await self._session.store.everywhere({"op": "served", "deployment": target.deployment})):
            await asyncio.sleep(0.05)

    async def ask(self, text: str, conversation: str | None = None, wait: bool = False) -> RunView:
        request = RunRequest(
            agent=self._agent.name, input=text, user=CUSTOMER, conversation=conversation, task="demo", wait=wait
        )
        return await self._runs.submit(TENANT, await self._session.deployer.deploy(self._agent), request, _new_id())

    async def try_everything(self) -> None:
        """A conversation, feedback of both kinds, a run that fails, and a refund that waits for approval."""
        conversation = _new_id()
        await self.ask("Where is ORD-1001?", conversation, wait=True)
        refunded = await self.ask("Please refund ORD-1002, it arrived broken.", conversation, wait=True)
        await self.ask("Refund ORD-1004", conversation, wait=True)
        puzzled = await self.ask("Do you ship to Lisbon?", wait=True)
        await self.ask("Where is ORD-9999?", wait=True)
        for text in _EVERYDAY:
            await self.ask(text, wait=True)
        await self.ask("Please refund ORD-1003, it leaks.", wait=True)
        for run, success, note in ((refunded, True, "The money arrived."), (puzzled, False, "That was no answer.")):
            if run.stop:
                await give_feedback(self._runs, TENANT, run.id, Feedback(success=success, note=note), CUSTOMER)

    async def keep_asking(self) -> None:
        for text in itertools.cycle(_EVERYDAY):
            await asyncio.sleep(_PAUSE_S)
            with suppress(Unavailable):  # a server may have been killed, to see it come back
                await self.ask(text)


def _new_id() -> str:
    return f"{_OWN}{new_id()[-12:]}"
