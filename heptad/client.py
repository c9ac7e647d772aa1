"""The typed client of the HTTP API, for callers that have a URL and a key but not the agents' code."""

import weakref
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from heptad.background import Background, blocking, iterating
from heptad.client_transport import Transport
from heptad.core.events import Review
from heptad.core.goals import Goal
from heptad.core.values import Json
from heptad.core.view import RunView
from heptad.errors import DefinitionError
from heptad.runtime.admission import new_id
from heptad.runtime.feedback import Feedback, Report
from heptad.runtime.keys import Key, KeyRequest, NewKey, Role
from heptad.runtime.operations import AgentView, ConversationView, Decided, Items, Page, reply_events
from heptad.runtime.quotas import TenantUsage
from heptad.runtime.requests import CancelRequest, Decision, ForkRequest, RunOptions, RunRequest, from_python
from heptad.settings import load_settings

T = TypeVar("T")


class AsyncClient:
    """`url` and `key` default to HEPTAD_URL and HEPTAD_API_KEY. Use it on one event loop."""

    def __init__(self, url: str | None = None, key: str | None = None, *, patience_s: float = 30.0) -> None:
        if not (url and key):
            settings = load_settings()
            url, key = url or settings.url, key or settings.api_key
        if not (url and key):
            raise DefinitionError("To reach Heptad over HTTP, set both HEPTAD_URL and HEPTAD_API_KEY.")
        self.tenant: str | None = None  # if set, a key of any other tenant is refused
        self._transport = Transport(url, key.strip(), patience_s)

    async def run(self, agent: str, input: str | Goal, **options: Unpack[RunOptions]) -> RunView:
        """Returns when the run has ended, or waits for a person."""
        return await self.submit(from_python(RunRequest, agent=agent, input=input, wait=True, **options))

    async def start(self, agent: str, input: str | Goal, **options: Unpack[RunOptions]) -> RunView:
        """Returns as soon as the run is durably accepted."""
        return await self.submit(from_python(RunRequest, agent=agent, input=input, **options))

    async def stream(self, agent: str, input: str | Goal, **options: Unpack[RunOptions]) -> AsyncGenerator[Json, None]:
        """The run's events, with the model's text as `token` events, and last `{"type": "result", "run": RunView}`."""
        options["id"] = message = options.get("id") or new_id()
        run = await self.submit(from_python(RunRequest, agent=agent, input=input, stream=True, **options))
        async with aclosing(reply_events(self, run.id, message)) as events:
            async for event in events:
                yield event
        yield {"type": "result", "run": await self.wait(run.id)}

    async def submit(self, request: RunRequest) -> RunView:
        """Every try has the same id, so there is one run however many it takes."""
        return await self.call("POST", "/v1/runs", RunView, replace(request, id=request.id or new_id()))

    async def get(self, run: str) -> RunView:
        return await self.call("GET", _path("runs", run), RunView)

    async def wait(self, run: str) -> RunView:
        return await self.call("GET", _path("runs", run), RunView, wait=True)

    async def cancel(self, run: str, force: bool = False, wait: bool = False) -> RunView:
        return await self.call("POST", _path("runs", run, "cancel"), RunView, CancelRequest(force=force, wait=wait))

    async def fork(self, run: str, request: ForkRequest) -> RunView:
        return await self.call("POST", _path("runs", run, "fork"), RunView, replace(request, id=request.id or new_id()))

    async def latest(self, limit: int = 50, status: str | None = None, agent: str | None = None) -> list[RunView]:
        return (await self.call("GET", "/v1/runs", Items[RunView], limit=limit, status=status, agent=agent)).items

    async def journal(self, run: str) -> list[Json]:
        return (await self.call("GET", _path("runs", run, "journal"), Items[Json])).items

    def events(
        self, run: str, after: int = -1, characters: int = 0, until_waiting: bool = False
    ) -> AsyncGenerator[Json, None]:
        query = {"after": f"{after}.{characters}" if after >= 0 else None, "until_waiting": until_waiting}
        return self._transport.follow(
            self._transport.request("GET", _path("runs", run, "events"), self.tenant, query=query)
        )

    async def reviews(self, limit: int = 1000, offset: int = 0) -> Page[Review]:
        return await self.call("GET", "/v1/reviews", Page[Review], limit=limit, offset=offset)

    async def review(self, id: str) -> Review:
        return await self.call("GET", _path("reviews", id), Review)

    async def decide(self, id: str, decision: Decision | str) -> Decided:
        """A review takes one decision, so one that is sent again after a lost reply raises Conflict."""
        decision = Decision(decision=decision) if isinstance(decision, str) else decision
        return await self.call("POST", _path("reviews", id), Decided, decision)

    async def feedback(self, run: str, feedback: Feedback | bool) -> Report:
        feedback = Feedback(success=feedback) if isinstance(feedback, bool) else feedback
        return await self.call("POST", _path("runs", run, "feedback"), Report, feedback)

    async def report(self, run: str) -> Report:
        return await self.call("GET", _path("runs", run, "report"), Report)

    async def agents(self) -> list[AgentView]:
        return (await self.call("GET", "/v1/agents", Items[AgentView])).items

    async def conversation(self, name: str, user: str | None = None, limit: int = 100) -> ConversationView:
        return await self.call("GET", _path("conversations", name), ConversationView, user=user, limit=limit)

    async def usage(self) -> TenantUsage:
        return await self.call("GET", "/v1/usage", TenantUsage)

    async def list_keys(self, tenant: str | None = None) -> list[Key]:
        return (await self.call("GET", "/v1/keys", Items[Key], tenant=tenant)).items

    async def create_key(self, role: Role = "run", name: str | None = None, tenant: str | None = None) -> NewKey:
        body = KeyRequest(role=role, name=name, tenant=tenant)
        return await self.call("POST", "/v1/keys", NewKey, body, repeatable=False)

    async def revoke_key(self, id: str) -> Key:
        return await self.call("DELETE", _path("keys", id), Key)

    async def call(
        self, /, method: str, path: str, reply: type[T], body: object = None, *, repeatable: bool = True, **query: Any
    ) -> T:
        """Any route, with its reply decoded as that type."""
        request = self._transport.request(method, path, self.tenant, body, query)
        return msgspec.json.decode((await self._transport.send(request, repeatable=repeatable)).content, type=reply)

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _path(topic: str, name: str, *rest: str) -> str:
    return "/".join(["/v1", topic, quote(name, safe="").replace(".", "%2E"), *rest])  # or ".." would climb the path


def _close(client: AsyncClient, background: Background) -> None:
    background.stop(client.close())


class Client:
    """`AsyncClient` for code that is not async. Threads may share one."""

    def __init__(self, url: str | None = None, key: str | None = None, *, patience_s: float = 30.0) -> None:
        self._client, self._background = AsyncClient(url, key, patience_s=patience_s), Background()
        self._closing = weakref.finalize(self, _close, self._client, self._background)

    run = blocking(AsyncClient.run)
    start = blocking(AsyncClient.start)
    stream = iterating(AsyncClient.stream)
    submit = blocking(AsyncClient.submit)
    get = blocking(AsyncClient.get)
    wait = blocking(AsyncClient.wait)
    cancel = blocking(AsyncClient.cancel)
    fork = blocking(AsyncClient.fork)
    latest = blocking(AsyncClient.latest)
    journal = blocking(AsyncClient.journal)
    events = iterating(AsyncClient.events)
    reviews = blocking(AsyncClient.reviews)
    review = blocking(AsyncClient.review)
    decide = blocking(AsyncClient.decide)
    feedback = blocking(AsyncClient.feedback)
    report = blocking(AsyncClient.report)
    agents = blocking(AsyncClient.agents)
    conversation = blocking(AsyncClient.conversation)
    usage = blocking(AsyncClient.usage)
    list_keys = blocking(AsyncClient.list_keys)
    create_key = blocking(AsyncClient.create_key)
    revoke_key = blocking(AsyncClient.revoke_key)
    call = blocking(AsyncClient.call)

    def close(self) -> None:
        self._closing()

    def _async_side(self) -> tuple[Background, AsyncClient]:
        return self._background, self._client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
