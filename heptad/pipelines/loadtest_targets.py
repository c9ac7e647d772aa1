"""What a load test is aimed at: the store that this process holds, or a gateway's URL."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import aiohttp
import msgspec

from heptad.core.values import Json, Stop
from heptad.errors import BadRequest, Unavailable
from heptad.pipelines.loadtest import Load, Send, Summary, generate
from heptad.runtime.admission import new_id
from heptad.runtime.deployment import Target
from heptad.runtime.requests import RunRequest
from heptad.runtime.runs import Runs
from heptad.store.store import Store

TASK = "loadtest"  # training and the trial of handlers leave such runs out
_NEEDS_A_PERSON = "waits_for_a_person"
_WARM_UP_S = 120
_MISTAKES = (400, 401, 403, 404, 405, 413, 422)  # no run will fare better


class Order(msgspec.Struct, frozen=True):
    tenant: str
    target: Target
    requests: list[RunRequest]
    load: Load
    max_queued_runs: int


class _Answer(msgspec.Struct):
    id: str
    status: str
    stop: Stop | None = None


async def warm_up_and_generate(
    send: Send, load: Load, progress: Callable[[str], None], stop: asyncio.Event | None = None
) -> Summary:
    """One run goes first and is not counted, so that starting actors is not measured and a mistake shows at once."""
    progress("Warming up with one run")
    try:
        if error := await asyncio.wait_for(send(-1), _WARM_UP_S):
            progress(f"That run did not succeed: {error}")
    except TimeoutError:
        raise Unavailable(f"A single run took over {_WARM_UP_S} s. `heptad runs` shows how far it got.") from None
    return await generate(send, load, progress, stop)


async def loadtest(store: Store, progress: Callable[[str], None], **arguments: object) -> Summary:
    """As a Ray job. Its arguments are the fields of `Order`."""
    order = msgspec.convert(arguments, Order)
    runs = Runs(store, order.max_queued_runs)
    try:
        async with on_store(runs, order.tenant, order.target, order.requests) as send:
            return await warm_up_and_generate(send, order.load, progress)
    finally:
        runs.close()


@asynccontextmanager
async def on_store(runs: Runs, tenant: str, target: Target, requests: Sequence[RunRequest]) -> AsyncIterator[Send]:
    """Runs that are left waiting, for a person or for their turn, are cancelled at the end."""
    marked, unfinished = _marked(requests), set[str]()

    async def send(number: int) -> str | None:
        unfinished.add(run := new_id())
        try:
            view = await runs.submit(tenant, target, marked[number % len(marked)], run)
        except Exception:
            unfinished.discard(run)
            raise
        if view.stop:
            unfinished.discard(run)
        return _error(view.status, view.stop)

    try:
        yield send
    finally:
        await asyncio.gather(*(runs.cancel(tenant, run) for run in unfinished), return_exceptions=True)


@asynccontextmanager
async def over_http(url: str, key: str, requests: Sequence[RunRequest]) -> AsyncIterator[Send]:
    """A run that waits for a person is cancelled."""
    bodies = [msgspec.json.encode(_given(request)) for request in _marked(requests)]
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    runs_url = f"{url.rstrip('/')}/v1/runs"
    connector, no_timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=no_timeout, headers=headers) as http:

        async def send(number: int) -> str | None:
            try:
                async with http.post(runs_url, data=bodies[number % len(bodies)], allow_redirects=False) as reply:
                    body = await reply.read()
                if reply.status in _MISTAKES and number < 0:
                    raise BadRequest(f"{runs_url} answered {reply.status}: {_message(body)}")
                if reply.status >= 300:
                    return f"http_{reply.status}"
                answer = msgspec.json.decode(body, type=_Answer)
                if answer.status == "waiting":
                    async with http.post(f"{runs_url}/{quote(answer.id)}/cancel", allow_redirects=False):
                        pass
            except (aiohttp.ClientError, msgspec.DecodeError) as error:
                if number < 0:
                    raise Unavailable(f"No Heptad answers at {url}: {error}. Start one with `heptad serve`.") from None
                return "connection_failed" if isinstance(error, aiohttp.ClientError) else "unreadable_reply"
            return _error(answer.status, answer.stop)

        yield send


def _marked(requests: Sequence[RunRequest]) -> list[RunRequest]:
    return [msgspec.structs.replace(request, task=TASK, wait=True) for request in requests]


def _given(request: RunRequest) -> Json:
    return {name: value for name, value in msgspec.structs.asdict(request).items() if value}


def _error(status: str, stop: Stop | None) -> str | None:
    return None if status == "succeeded" else stop.reason if stop else _NEEDS_A_PERSON


def _message(body: bytes) -> str:
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(body)["error"]["message"])
    return body[:200].decode(errors="replace")
