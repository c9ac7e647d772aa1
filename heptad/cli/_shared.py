"""What commands have in common. Results go to standard output, and everything else to standard error."""

import sys
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from heptad.errors import BadRequest

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.session import Session


def _checked_tenant(name: str) -> str:
    from heptad.core.tenancy import check_tenant

    return check_tenant(name)


App = Annotated[str, typer.Argument(metavar="APP", help="A .py or .yaml file, or a module, that defines agents.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str, typer.Option(help="Whose data to use.", callback=_checked_tenant)]
AgentName = Annotated[str | None, typer.Option("--agent", help="Which of the app's agents, if it has several.")]
User = Annotated[str | None, typer.Option(help="The end user. It scopes conversations, memory and caches.")]
Context = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="For tools and conditions; hidden from the model. Or one JSON object."),
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show the steps.")]
_CONTROLS = {code: "\ufffd" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"} | {0x0D: ""}


def connect(ray: bool = True) -> "Session":
    """Starts the stack if need be. A command that only reads or writes the stores needs no Ray."""
    from heptad.session import NEEDS_THE_STORES, Session
    from heptad.settings import load_settings

    if (settings := load_settings()).url:
        raise BadRequest(NEEDS_THE_STORES)
    return Session(settings, ray=ray, progress=tell)


def check_keys(agents: "Iterable[Agent]") -> None:
    """So that a model's missing key shows before anything starts."""
    for agent in agents:
        for each in agent.family():
            for model in each.models:
                model.key()


def has_subcommand(context: typer.Context) -> bool:
    """Options before a subcommand's name would be ignored, and `--tenant` must never be."""
    for name in context.params if context.invoked_subcommand else ():
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise typer.BadParameter(f"Put options after `{context.invoked_subcommand}`.")
    return context.invoked_subcommand is not None


def plain(text: object) -> str:
    """Users' text must not steer the terminal."""
    return str(text).translate(_CONTROLS)


def tell(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row and nothing cut short, so that ids can be copied and piped."""
    from rich.cells import cell_len

    lines = [list(header), *([" ".join(plain("" if cell is None else cell).split()) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def print_fields(fields: dict[str, object]) -> None:
    """Those that are empty are left out."""
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value not in (None, ""):
            print(name.ljust(width) + plain(value).replace("\n", "\n" + " " * width))


def write_output(text: str, file: Path | None) -> None:
    """To standard output, or to a new file: one that is there may hold someone's edits."""
    if file is None:
        print(text, end="")
        return
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text)
    except OSError as error:
        raise BadRequest(f"{file} cannot be written: {error.strerror}. Choose another --out.") from None
    tell(f"Wrote {file}")


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def read_fields(given: Iterable[str], texts: Collection[str] = ()) -> dict[str, Any]:
    """From JSON objects and NAME=VALUE pairs. A value is JSON if it reads as that, unless its name is among `texts`."""
    fields: dict[str, Any] = {}
    for each in given:
        name, equals, value = each.partition("=")
        if each.lstrip().startswith("{"):
            try:
                fields |= msgspec.json.decode(each, type=dict[str, Any])
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise BadRequest(f"{each[:80]} is not a JSON object: {error}. Quote it, or write NAME=VALUE.") from None
        elif name and equals:
            fields[name] = value if name in texts else json_or_text(value)
        else:
            raise BadRequest(f"{each[:80]!r} is neither NAME=VALUE nor a JSON object.")
    return fields


def json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return text
