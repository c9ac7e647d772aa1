"""`heptad tools`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from heptad.cli._shared import App, AsJson, Tenant, connect, plain, print_json, print_table, tell, write_output
from heptad.core.definition import Contract, Definition
from heptad.errors import DefinitionError

if TYPE_CHECKING:
    from heptad.agent import Agent

command = typer.Typer(help="List, check and draft tools' contracts.", no_args_is_help=True)

_FORMAT = 1


class _Offered(msgspec.Struct):
    version: str
    tools: list[Contract]


class _Record(msgspec.Struct):
    format: int
    agents: dict[str, _Offered]


@command.command("list")
def list_tools(app: App, as_json: AsJson = False) -> None:
    """The tools that each of an app's agents offers its model. With --json, their whole contracts."""
    offered = {agent.name: _offered(agent.definition).tools for agent in _agents(app)}
    if as_json:
        print_json(offered)
        return
    rows = [
        (agent, c.name, c.effect if c.served_by == "code" else c.served_by, c.version, _guards(c), _gist(c))
        for agent, contracts in offered.items()
        for c in contracts
    ]
    print_table(["AGENT", "TOOL", "EFFECT", "VERSION", "GUARDS", "DESCRIPTION"], rows)


@command.command()
def check(
    app: App,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, APP.tools.json.")] = None,
    locked: Annotated[bool, typer.Option("--locked", help="For CI: fail if the record is not up to date.")] = False,
    tenant: Tenant = "default",
) -> None:
    """Fail if a tool has changed incompatibly with no new version. Otherwise, record the contracts as they are.

    With no record yet, it compares with the agents' last archived runs.
    """
    agents = _agents(app)
    file = record or Path(f"{Path(app).with_suffix('') if Path(app).is_file() else app}.tools.json")
    now = _Record(_FORMAT, {agent.name: _offered(agent.definition) for agent in agents})
    recorded = _read(file) if file.exists() else None
    before = recorded.agents if recorded else {} if locked else _last_run(agents, tenant)
    faults = [f"{name}: {fault}" for name, old in before.items() for fault in _faults(old, now.agents.get(name))]
    if locked and not faults and recorded != now:
        faults.append(
            f"{file} is {'out of date' if recorded else 'missing'}. Run this without --locked, and commit it."
        )
    if faults:
        print(plain("\n".join(faults)))
        raise typer.Exit(1)
    compared = sum(len(old.tools) for name, old in before.items() if name in now.agents)
    print(f"No incompatible change. Tools compared: {compared}." if before else "There is nothing to compare with yet.")
    if recorded != now:
        try:
            file.write_bytes(msgspec.json.format(msgspec.json.encode(now)) + b"\n")
        except OSError as error:
            raise DefinitionError(f"{file} cannot be written: {error.strerror}. Choose another --record.") from None
        tell(f"Recorded the contracts in {file}. Commit it with the app.")


@command.command()
def draft(
    openapi: Annotated[Path, typer.Argument(metavar="FILE", help="An OpenAPI 3 file, in YAML or JSON.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, standard output.")] = None,
) -> None:
    """Draft contracts from an OpenAPI file, for a person to fill in each one's effect."""
    from heptad.tools.sources.openapi import openapi_draft

    write_output(openapi_draft(openapi), out)


def _agents(app: str) -> "list[Agent]":
    from heptad.apps import load_app

    return list(dict.fromkeys(each for agent in load_app(app) for each in agent.family()))


def _offered(definition: Definition) -> _Offered:
    return _Offered(definition.version, [contract for contract in definition.contracts if contract.offered])


def _guards(contract: Contract) -> str:
    names = ("approval", "precondition", "lookup", "verify", "undo", "fallback")
    return ",".join(name for name in names if getattr(contract, name)) or "-"


def _gist(contract: Contract) -> str:
    return contract.description.partition("\n")[0][:100]


def _faults(old: _Offered, new: _Offered | None) -> Iterator[str]:
    from heptad.tools.compat import incompatibility

    if new is None:
        return
    current = {contract.name: contract for contract in new.tools}
    for was in old.tools:
        if was.name not in current:
            if new.version == old.version:
                yield f"{was.name} was removed. Put it back, or give the agent a version= other than {old.version!r}."
        elif current[was.name].version == was.version and (why := incompatibility(was, current[was.name])):
            yield f"{was.name} changed: {why}. Undo that, or give the tool a version= other than {was.version!r}."


def _read(file: Path) -> _Record:
    try:
        record = msgspec.json.decode(file.read_text("utf-8-sig"), type=_Record)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise DefinitionError(f"{file} is not a record of contracts: {error}. Restore it, or delete it.") from None
    if record.format != _FORMAT:
        raise DefinitionError(f"{file} has format {record.format}. Upgrade Heptad to read it.")
    return record


def _last_run(agents: "Sequence[Agent]", tenant: str) -> dict[str, _Offered]:
    from heptad.deploying import app_name
    from heptad.settings import load_settings

    settings, found = load_settings(), {}
    if settings.url or not (settings.postgres_url or settings.home.exists()):
        return {}
    sql = (
        "SELECT definition FROM heptad.runs WHERE (tenant, app, agent) = (%s, %s, %s) ORDER BY created_at DESC LIMIT 1"
    )
    with connect(ray=False) as session:
        for agent in agents:
            for (name,) in session.call(
                session.store.archive.query(sql, [tenant, app_name(agent, settings), agent.name])
            ):
                found[agent.name] = _offered(session.call(session.store.definition(name)))
    return found
