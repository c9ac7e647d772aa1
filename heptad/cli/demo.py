"""`heptad demo`."""

import sys
from typing import Annotated

import typer

from heptad.cli._shared import check_keys, connect, tell
from heptad.errors import BadRequest


def command(
    model: Annotated[
        str | None, typer.Option(envvar="HEPTAD_DEMO_MODEL", help="Such as openai:gpt-5 or ollama:qwen3.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(envvar="HEPTAD_DEMO_BASE_URL", help="Of any OpenAI-compatible server.")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Serve the API and console, with runs to look at.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve. 0 takes any free one.")] = 8000,
) -> None:
    """See a shop's support agent work, crash and recover, on the real stack. It needs no key and no set-up."""
    import asyncio

    from heptad.cli._tour import Tour
    from heptad.cli.serve import serving
    from heptad.demo.app import support_agent
    from heptad.demo.customer import Customer

    if base_url and not model:
        raise BadRequest("Say which of that server's models to use, with --model.")
    agent = support_agent(model, base_url)
    check_keys([agent])
    typer.secho("Heptad demo: a shop's support agent, on Ray, Redis and PostgreSQL", bold=True)
    if model:
        typer.echo(f"The model {model} decides. If it does not answer, playbooks take over.\n")
    else:
        typer.echo("No model is configured, so playbooks decide and no model is called.")
        typer.echo("For a real one, add --model openai:gpt-5, or --model NAME --base-url URL.\n")
    if not serve:
        with connect() as session:
            return session.call(Tour(session, agent).give())
    with serving([agent], "127.0.0.1", port) as (session, service):
        customer = Customer(session, agent)
        session.call(customer.arrive())
        session.call(customer.try_everything())
        signs_in = sys.stderr.isatty() and not session.settings.api_key  # a key must not end up in a log
        where = f"{service.url}/#key={service.key}" if signs_in else f"{service.url}/ and sign in with that key"
        tell(f"\nOpen {where}\nA refund waits there for your approval. Ctrl-C stops.")
        if model:  # its calls may cost money
            session.call(asyncio.Event().wait())
        return session.call(customer.keep_asking())
