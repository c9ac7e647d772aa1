"""`heptad erase`."""

from typing import Annotated

import typer

from heptad.cli._memories import Conversation, open_memories
from heptad.cli._shared import AsJson, Tenant, print_json
from heptad.errors import BadRequest


def command(
    user: Annotated[str | None, typer.Argument(metavar="USER", help="As runs were given it.")] = None,
    conversation: Conversation = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Remove a user's runs, conversations, blobs, caches, audit rows and facts, for good. Live runs are cancelled."""
    if bool(user) == bool(conversation):
        raise BadRequest("Give either a USER, or the --conversation of runs that had no user.")
    if not yes:
        typer.confirm(f"Erase all of {user or conversation!r} for good? (--yes does not ask)", abort=True, err=True)
    with open_memories(tenant, ray=True) as memories:
        erased = memories.erase_sync(user, conversation=conversation)
    if as_json:
        print_json(erased)
    else:
        print(f"Erased {erased.runs:,} runs, {erased.facts:,} facts and {erased.blobs:,} blobs.")
