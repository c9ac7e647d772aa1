"""The connection that is used when HEPTAD_URL is set. Agents are found by name, and their code stays where it is."""

import copy
from typing import TYPE_CHECKING

from msgspec.structs import replace

from heptad.client import AsyncClient
from heptad.connection import Connection
from heptad.core.tenancy import check_tenant
from heptad.core.view import RunView
from heptad.runtime.requests import ForkRequest, RunRequest
from heptad.settings import Settings

if TYPE_CHECKING:
    from heptad.agent import Agent


class RemoteSession(Connection):
    def __init__(self, settings: Settings) -> None:
        self.client = AsyncClient(settings.url, settings.api_key)
        super().__init__()

    def operations(self, tenant: str | None = None) -> AsyncClient:
        client = copy.copy(self.client)  # it shares the connections
        client.tenant = None if tenant is None else check_tenant(tenant)
        return client

    async def hold(self, agent: "Agent") -> None:
        """`heptad serve` does."""

    async def admit(self, agent: "Agent", request: RunRequest, run: str | None) -> RunView:
        return await self.client.submit(replace(request, id=request.id or run))

    async def admit_fork(self, agent: "Agent", tenant: str | None, run: str, request: ForkRequest) -> RunView:
        return await self.operations(tenant).fork(run, replace(request, agent=agent.name))

    def close(self) -> None:
        self.call(self.client.close())
