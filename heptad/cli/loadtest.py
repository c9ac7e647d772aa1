"""`heptad loadtest`."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from heptad.cli._shared import (
    AgentName,
    AsJson,
    Context,
    Tenant,
    User,
    connect,
    print_fields,
    print_json,
    read_fields,
    tell,
)
from heptad.errors import BadRequest

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.background import Background
    from heptad.pipelines.loadtest import Load, Send, Summary
    from heptad.runtime.requests import RunRequest

_LATE_MS = 50


def _stub_option(*names: str, **options: Any) -> Any:
    return typer.Option(*names, rich_help_panel="The stub model", **options)


def command(
    target: Annotated[
        str | None, typer.Argument(metavar="[APP|URL]", help="By default, a sample agent on the stub model.")
    ] = None,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Inputs, used in turn.")] = None,
    rate: Annotated[float | None, typer.Option(help="Open loop: start so many runs a second. Default: 20.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Closed loop: keep so many runs under way.")] = None,
    duration: Annotated[float, typer.Option(help="Seconds for which runs are started.")] = 10,
    timeout: Annotated[float, typer.Option(help="Seconds after which a run counts as an error.")] = 60,
    plot: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="In SVG.")] = Path("loadtest.svg"),
    job: Annotated[bool, typer.Option("--job", help="Generate an app's load from a Ray job.")] = False,
    agent: AgentName = None,
    user: User = None,
    context: Context = None,
    stub: Annotated[bool, _stub_option("--stub", help="Use it in place of the app's models.")] = False,
    stub_call: Annotated[
        list[str] | None, _stub_option(metavar="'TOOL {JSON}'", help="A call that it makes before it answers.")
    ] = None,
    stub_latency: Annotated[float, _stub_option(min=0, max=600, help="Seconds that each reply takes.")] = 0,
    stub_port: Annotated[int, _stub_option(min=0, max=65535, help="Where a served app expects its model.")] = 0,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Measure latency, throughput and errors under load. Tools really run. Exits with 1 if any run had an error."""
    from heptad.pipelines import loadtest, loadtest_stub

    rate = 20 if rate is None and concurrency is None else rate
    load = loadtest.Load(rate=rate, concurrency=concurrency, duration_s=duration, timeout_s=timeout)
    if not plot.parent.is_dir():
        raise BadRequest(f"There is no folder {plot.parent} for the plot. Choose another --plot.")
    calls = [(name, read_fields(rest)) for name, *rest in (each.split(maxsplit=1) or [""] for each in stub_call or ())]
    is_url = (target or "").startswith(("http://", "https://"))
    stubbed = target is None or any((stub, calls, stub_latency, stub_port))
    if is_url and stubbed and not stub_port:
        raise BadRequest("A served app keeps its own model. Point it at a port of this machine, and give --stub-port.")
    if is_url and job:
        raise BadRequest("--job takes an app, and not a URL.")
    if is_url and tenant != "default":
        raise BadRequest("At a URL, the tenant is the key's. Leave --tenant out, and set HEPTAD_API_KEY to its key.")
    with ExitStack() as held:
        server = loadtest_stub.stub_model(
            calls or ([] if target else loadtest_stub.SAMPLE_CALLS), stub_latency, stub_port
        )
        try:
            stub_url = held.enter_context(server).url if stubbed else None
        except OSError as error:
            raise BadRequest(f"The stub cannot listen: {error.strerror}. Choose another --stub-port.") from None
        if target and is_url:
            summary = _against_url(target, load, _requests(agent, texts, user, read_fields(context or ())))
        else:
            from heptad.cli._requests import context_for

            chosen = _agent(target, agent, stub_url, [name for name, _ in calls])
            requests = _requests(chosen.name, texts, user, context_for(chosen, context))
            summary = _against_app(chosen, tenant, load, requests, job)
    (print_json if as_json else _show)(summary)
    try:
        plot.write_text(loadtest.plot(summary), encoding="utf-8")
    except OSError as error:
        raise BadRequest(f"{plot} cannot be written: {error.strerror}. Choose another --plot.") from None
    tell(f"The plot is in {plot}")
    raise typer.Exit(1 if summary.errors else 0)


def _agent(app: str | None, name: str | None, stub_url: str | None, called: list[str]) -> "Agent":
    from heptad.apps import choose_agent, load_app
    from heptad.pipelines.loadtest_stub import sample_agent, with_stub

    agent = choose_agent(load_app(app), name) if app else sample_agent(stub_url or "")
    tools = {contract.name for each in agent.family() for contract in each.definition.contracts if contract.offered}
    for unknown in set(called) - tools:
        raise BadRequest(f"{agent.name} has no tool {unknown!r} for the stub to call, only {', '.join(sorted(tools))}.")
    return with_stub(agent, stub_url) if app and stub_url else agent


def _requests(agent: str | None, texts: list[str] | None, user: str | None, context: object) -> "list[RunRequest]":
    from heptad.runtime.requests import RunRequest, from_python

    if agent is None:
        raise BadRequest("Say which of the served agents to run, with --agent.")
    return [
        from_python(RunRequest, agent=agent, input=text, user=user, context=context or None)
        for text in texts or ["Hello"]
    ]


def _against_app(agent: "Agent", tenant: str, load: "Load", requests: "list[RunRequest]", job: bool) -> "Summary":
    from heptad.pipelines.loadtest import Summary
    from heptad.pipelines.loadtest_targets import Order, on_store
    from heptad.runtime.deployment import Target
    from heptad.store.jobs import run_job

    with connect() as session:

        async def deploy() -> Target:
            return await session.deployer.deploy(agent)

        target = session.call(deploy())
        if not job:
            return _measure(session, on_store(session.runs, tenant, target, requests), load)
        order = msgspec.to_builtins(Order(tenant, target, requests, load, session.settings.max_queued_runs))
        running = run_job(session.store, "heptad.pipelines.loadtest_targets:loadtest", order, tell)
        return msgspec.convert(session.call(running), Summary)


def _against_url(url: str, load: "Load", requests: "list[RunRequest]") -> "Summary":
    from urllib.parse import urlsplit

    from heptad.background import Background
    from heptad.pipelines.loadtest_targets import over_http
    from heptad.settings import load_settings

    settings = load_settings()
    own_key = settings.home / "api_key"
    is_here = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")  # this home's key goes nowhere else
    key = settings.api_key or (own_key.read_text() if is_here and own_key.exists() else None)
    if not key:
        raise BadRequest(f"Set HEPTAD_API_KEY to a key of {url}.")
    return _measure(Background(), over_http(url, key.strip(), requests), load)


def _measure(background: "Background", target: "AbstractAsyncContextManager[Send]", load: "Load") -> "Summary":
    from heptad.pipelines.loadtest_targets import warm_up_and_generate

    stop = asyncio.Event()

    async def measure() -> "Summary":
        async with target as send:
            return await warm_up_and_generate(send, load, tell, stop)

    _on_first_interrupt(lambda: background.loop.call_soon_threadsafe(stop.set))
    return background.call(measure())


def _on_first_interrupt(act: Callable[[], object]) -> None:
    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        tell("\nWaiting for the runs under way. Ctrl-C again stops at once.")
        act()

    signal.signal(signal.SIGINT, handle)


def _show(summary: "Summary") -> None:
    load = summary.load
    print_fields(
        {
            "load": f"open loop, {load.rate:g} runs a second"
            if load.rate
            else f"closed loop, {load.concurrency} at once",
            "runs": f"{summary.runs:,} in {summary.seconds:.1f} s, of which {summary.succeeded:,} succeeded",
            "throughput": f"{summary.succeeded_per_s:,.1f} successful runs a second",
            "latency": "  ".join(f"{name} {ms:,.1f} ms" for name, ms in summary.latency_ms.items()),
            "errors": ", ".join(f"{error} {count:,}" for error, count in summary.errors.items()) or "none",
        }
    )
    if summary.late_start_ms > _LATE_MS:
        tell(f"The generator itself ran up to {summary.late_start_ms:,.0f} ms late, which the latencies include.")
