"""The tool executor."""

import asyncio
import os
import time
import traceback
from collections.abc import Callable

from heptad.actors.base import REFUSAL, Actor, Health, Site
from heptad.core.values import Failure
from heptad.observe.logs import start_logging
from heptad.runtime import code
from heptad.runtime.debugging import with_allocations
from heptad.runtime.exchange import Answer, Desk, OnAnswer, Request
from heptad.runtime.executor import Executor
from heptad.runtime.masking import hide_environment, mask
from heptad.runtime.output import capture_output
from heptad.runtime.plan import Slot
from heptad.runtime.process import EXECUTOR_MARK


class ToolExecutor(Actor):
    """An effect's claim and outcome are in Redis, so an exchange that fails may always be traced and then repeated."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._slot = Slot.named(name)
        self._executor: Executor | None = None
        self._desk: asyncio.Future[Desk] = asyncio.get_running_loop().create_future()
        self.keep_running(self._serve())

    async def _serve(self) -> None:
        if reason := os.environ.get(REFUSAL):
            message = f"Ray cannot set up its image or packages: {reason}. An image needs Podman on every node."
            self._desk.set_result(Desk(_refuse_with(Failure("refused", "no_sandbox", message, unapplied=True))))
            return
        deployment, same_machine = await self.deployment(self._slot.owner)
        bundle = await self.store.get("code", self._slot.owner, code.Bundle, patience_s=None)
        assert bundle is not None
        os.environ.update(bundle.variables | {EXECUTOR_MARK: "1"})
        hide_environment()
        self._capture_output()
        try:
            tools, context_type = await asyncio.to_thread(
                code.unpack, bundle, self._slot.label.partition("/")[2], same_machine
            )
            self._executor = Executor(self.store, deployment.target, tools, context_type, self.site.lease_s)
        except (Exception, SystemExit) as error:
            traceback.print_exception(error)
            message = f"Its code cannot be loaded: {type(error).__name__}: {error}"[:1000]
            self._desk.set_result(Desk(_refuse_with(Failure("fault", "load_failed", message, unapplied=True))))
        else:
            start = self._executor.start
            self._desk.set_result(Desk(with_allocations(start) if deployment.debug else start))
            await self._executor.keep_lease()

    def _capture_output(self) -> None:
        loop, partition = asyncio.get_running_loop(), self.store.partitions[0]
        op = {"op": "say", "channel": f"output:{self._slot.owner}"}
        capture_output(lambda text: loop.call_soon_threadsafe(partition.post, op | {"text": text}))
        start_logging(self.name, mask)  # again, so that what tools log goes the same way

    async def exchange(self, data: bytes) -> bytes:
        return await (await self._desk).exchange(data)

    async def health(self) -> Health:
        await self._desk
        executor = self._executor
        return (
            Health(executor.load, 0 if executor.load else time.monotonic() - executor.last_used)
            if executor
            else Health()
        )

    async def drain(self) -> None:
        if self._executor:
            await self._executor.drain()


def _refuse_with(failure: Failure) -> Callable[[Request, OnAnswer], Callable[[], None]]:
    def refuse(request: Request, answer: OnAnswer) -> Callable[[], None]:
        asyncio.get_running_loop().call_soon(answer, Answer(request.id, refusal=failure))
        return lambda: None

    return refuse
