"""What the commands of memory have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli._shared import tell

if TYPE_CHECKING:
    from heptad.memories import Memories

Conversation = Annotated[str | None, typer.Option(help="In place of a user: a conversation whose runs had none.")]


@contextmanager
def open_memories(tenant: str, ray: bool = False) -> Iterator["Memories"]:
    from heptad.memories import Memories
    from heptad.session import open_connection
    from heptad.settings import load_settings

    with open_connection(load_settings(), ray=ray, progress=tell) as connection:
        yield Memories(tenant, connection=connection)
