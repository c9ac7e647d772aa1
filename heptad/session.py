"""A process's connection to Heptad. It talks to Redis and PostgreSQL, and never imports Ray."""

import asyncio
import atexit
import getpass
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from heptad import stack
from heptad.connection import Connection
from heptad.core.tenancy import FIRST_TENANT, check_tenant
from heptad.core.view import RunView
from heptad.errors import DefinitionError, HeptadError, StackError, Unavailable
from heptad.mailbox import spawn
from heptad.runtime import forks
from heptad.runtime.operations import LocalOperations
from heptad.runtime.process import EXECUTOR_MARK
from heptad.runtime.requests import ForkRequest, RunRequest
from heptad.runtime.reviews import Reviews
from heptad.runtime.runs import Runs
from heptad.settings import Settings, load_settings
from heptad.stack.layout import Layout
from heptad.store.store import Addresses, Store

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.deploying import Deployer

TENANT = FIRST_TENANT
NEEDS_THE_STORES = "This needs Heptad's own Redis and PostgreSQL, and cannot go over HTTP. Unset HEPTAD_URL."
_RENEW_EVERY_S = 2
_SUPERVISOR_PATIENCE_S = 60


class Session(Connection):
    """Holds the stack, starting it if need be."""

    def __init__(self, settings: Settings, *, ray: bool = True, progress: Callable[[str], None] | None = None) -> None:
        self.settings = settings
        self.stack = stack.attach(settings, ray=ray, progress=progress)
        super().__init__()
        endpoints = self.stack.endpoints
        self.store = Store(
            Addresses(endpoints.redis_urls, endpoints.postgres_url, settings.blobs, settings.postgres_replica_url)
        )
        self.runs = Runs(self.store, settings.max_queued_runs)
        self.reviews = Reviews(self.runs)
        self._closed, self._user = False, local_user()

    @cached_property
    def deployer(self) -> "Deployer":
        from heptad.deploying import Deployer

        self._keeper = spawn(self._keep_holding())
        return Deployer(self.store, self.settings)

    def operations(self, tenant: str | None = None) -> LocalOperations:
        return LocalOperations(self.runs, self.reviews, TENANT if tenant is None else check_tenant(tenant), self._user)

    async def hold(self, agent: "Agent") -> None:
        await self.deployer.deploy(agent)

    async def admit(self, agent: "Agent", request: RunRequest, run: str | None) -> RunView:
        return await self.runs.submit(request.tenant or TENANT, await self.deployer.deploy(agent), request, run)

    async def admit_fork(self, agent: "Agent", tenant: str | None, run: str, request: ForkRequest) -> RunView:
        return await forks.fork(self.runs, tenant or TENANT, run, await self.deployer.deploy(agent), request)

    def close(self) -> None:
        """Stops the stack if this was its last user and `heptad up` has not pinned it."""
        if not self._closed:
            self._closed = True
            try:
                with suppress(HeptadError, TimeoutError):
                    self.call(self._disconnect())
            finally:
                self.stack.close()

    async def _disconnect(self) -> None:
        async with asyncio.timeout(3):
            if "deployer" in vars(self):
                self._keeper.cancel()
                await self.deployer.release_all()
            self.runs.close()
            await self.store.close()

    async def _keep_holding(self) -> None:
        """Also notices when nothing will ever answer, so that callers do not wait for ever."""
        supervised_at = time.monotonic()
        while True:
            await asyncio.sleep(_RENEW_EVERY_S)
            try:
                if await self.deployer.renew(patience_s=1):
                    supervised_at = time.monotonic()
            except Unavailable:
                supervised_at = time.monotonic()
            if time.monotonic() - supervised_at > _SUPERVISOR_PATIENCE_S:
                log = Layout(self.settings.home).log_tail("keeper")
                return self.fail(StackError(f"Heptad's actors do not start on Ray. Accepted runs stay queued.\n{log}"))
            if await asyncio.to_thread(stack.status, self.settings) is None:
                return self.fail(StackError("The stack was stopped. Accepted runs go on when it is started again."))


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def open_connection(
    settings: Settings, *, ray: bool = True, progress: Callable[[str], None] | None = None
) -> Connection:
    if not settings.url:
        return Session(settings, ray=ray, progress=progress)
    from heptad.remote import RemoteSession

    return RemoteSession(settings)


_shared: Connection | None = None
_sharing = threading.Lock()
refusal: str | None = None  # why agents may not run in this process just now


def connection() -> Connection:
    """The one that agents' own methods use. It lasts until the process ends."""
    global _shared
    if why := refusal or (EXECUTOR_MARK in os.environ and _INSIDE_EXECUTOR):
        raise DefinitionError(why)
    with _sharing:
        if _shared is None or _shared.failure:
            _shared = open_connection(load_settings())
            atexit.register(_shared.close)
        return _shared


async def connection_async() -> Connection:
    return _shared if _shared and not _shared.failure else await asyncio.to_thread(connection)


def shared() -> Session:
    """That connection, for work that needs the stores themselves."""
    if not isinstance(session := connection(), Session):
        raise DefinitionError(NEEDS_THE_STORES)
    return session


def _forget_shared() -> None:
    global _shared
    if _shared:
        atexit.unregister(_shared.close)
    _shared = None


os.register_at_fork(after_in_child=_forget_shared)  # its thread does not survive a fork

_INSIDE_EXECUTOR = (
    "An agent was run inside a tool, or while a tool's module was being imported. List the agent in tools= instead, "
    'and put top-level runs under `if __name__ == "__main__":`.'
)
