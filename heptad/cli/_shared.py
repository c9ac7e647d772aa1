"""What commands have in common. Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

if TYPE_CHECKING:
    from heptad.session import Session

App = Annotated[str, typer.Argument(metavar="APP", help="A .py or .yaml file, or a module, that defines agents.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str, typer.Option(help="Whose data to use.")]
_CONTROLS = {code: "\ufffd" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"} | {0x0D: ""}


def connect(ray: bool = True) -> "Session":
    """Starts the stack if need be. A command that only reads or writes the stores needs no Ray."""
    from heptad.session import Session
    from heptad.settings import load_settings

    return Session(load_settings(), ray=ray, progress=tell)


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
