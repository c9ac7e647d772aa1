"""The tool executor."""

import asyncio
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, TextIO

from heptad.actors.base import Actor, Health, Site
from heptad.core.values import Failure
from heptad.runtime import code
from heptad.runtime.debugging import with_allocations
from heptad.runtime.exchange import Answer, Desk, OnAnswer, Request
from heptad.runtime.executor import Executor
from heptad.runtime.masking import hide_environment, mask
from heptad.runtime.plan import Slot
from heptad.runtime.process import EXECUTOR_MARK

_RAY_LOG_MARKS = (":actor_name:", ":task_name:", ":job_id:")
_MOST_ECHOED = 65_536


class ToolExecutor(Actor):
    """An effect's claim and outcome are in Redis, so an exchange that fails may always be traced and then repeated."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._slot = Slot.named(name)
        self._executor: Executor | None = None
        self._desk: asyncio.Future[Desk] = asyncio.get_running_loop().create_future()
        self.keep_running(self._serve())

    async def _serve(self) -> None:
        deployment, same_machine = await self.deployment(self._slot.owner)
        bundle = await self.store.get("code", self._slot.owner, code.Bundle, patience_s=None)
        assert bundle is not None
        os.environ.update(bundle.variables | {EXECUTOR_MARK: "1"})
        hide_environment()
        sys.stdout, sys.stderr = self._echoed(sys.stdout), self._echoed(sys.stderr)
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

    def _echoed(self, stream: TextIO) -> Any:
        loop, partition = asyncio.get_running_loop(), self.store.partitions[0]
        op = {"op": "say", "channel": f"output:{self._slot.owner}"}
        return _Echo(stream, lambda text: loop.call_soon_threadsafe(partition.post, op | {"text": text}))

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


class _Echo:
    """What tools print goes to Ray's log as usual, and also to whoever deployed them, masked in both."""

    def __init__(self, stream: TextIO, echo: Callable[[str], object]) -> None:
        self._stream, self._echo = stream, echo

    def write(self, text: str) -> int:
        printable = text.encode(errors="replace").decode()
        if not printable.startswith(_RAY_LOG_MARKS):
            printable = mask(printable)
            self._echo(printable[:_MOST_ECHOED])
        self._stream.write(printable)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _refuse_with(failure: Failure) -> Callable[[Request, OnAnswer], Callable[[], None]]:
    def refuse(request: Request, answer: OnAnswer) -> Callable[[], None]:
        asyncio.get_running_loop().call_soon(answer, Answer(request.id, refusal=failure))
        return lambda: None

    return refuse
