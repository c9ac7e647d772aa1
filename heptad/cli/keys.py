"""heptad keys"""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from heptad.cli._shared import AsJson, connect, print_json, print_table, tell

if TYPE_CHECKING:
    from heptad.client import AsyncClient
    from heptad.run import Work
    from heptad.store.store import Store

T = TypeVar("T")
command = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)


@command.command()
def create(
    tenant: Annotated[str | None, typer.Option(help="Whose key it is. A tenant begins with its first key.")] = None,
    role: Annotated[str, typer.Option(help="run, review or admin.")] = "run",
    name: Annotated[str | None, typer.Option(help="Who or what uses it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from heptad.core.tenancy import FIRST_TENANT
    from heptad.errors import BadRequest
    from heptad.runtime.keys import ROLES, KeyRequest, create_key
    from heptad.runtime.requests import from_python

    if role not in ROLES:
        raise BadRequest(f"--role is one of {', '.join(ROLES)}.")
    asked = from_python(KeyRequest, tenant=tenant, role=role, name=name)
    made = _do(
        lambda store: create_key(store, tenant or FIRST_TENANT, asked.role, name),
        lambda client: client.create_key(asked.role, name, tenant),
    )
    if as_json:
        return print_json(made)
    print(made.key)
    return tell(f"Key {made.id} has the role {made.role} in the tenant {made.tenant}. It cannot be shown again.")


@command.command("list")
def list_(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None, as_json: AsJson = False
) -> None:
    """List the keys, oldest first."""
    from heptad.runtime.keys import list_keys

    keys = _do(lambda store: list_keys(store, tenant), lambda client: client.list_keys(tenant))
    if as_json:
        return print_json(keys)
    rows = ((key.id, key.tenant, key.role, key.name, _day(key.created_at), _day(key.revoked_at)) for key in keys)
    return print_table(("ID", "TENANT", "ROLE", "NAME", "CREATED", "REVOKED"), rows)


@command.command()
def revoke(id: Annotated[str, typer.Argument(help="As `heptad keys list` shows it.")]) -> None:
    """Revoke a key. Every gateway refuses it within a second."""
    from heptad.runtime.keys import revoke_key

    key = _do(lambda store: revoke_key(store, None, id), lambda client: client.revoke_key(id))
    tell(f"Key {key.id} of the tenant {key.tenant} is revoked.")


def _do(here: "Callable[[Store], Work[T]]", remotely: "Callable[[AsyncClient], Work[T]]") -> T:
    from heptad.settings import load_settings

    if load_settings().url:
        from heptad.remote import RemoteSession

        with RemoteSession(load_settings()) as remote:
            return remote.call(remotely(remote.client))
    with connect(ray=False) as session:
        return session.call(here(session.store))


def _day(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"
