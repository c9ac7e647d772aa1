"""The command line. Each public module here is one command, named `command`, and only the one asked for is imported."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer
from typer.core import TyperGroup

from heptad.errors import HeptadError

COMMANDS = {  # under the headings of `heptad --help`
    "Begin": ("demo", "init"),
    "Run agents": ("run", "chat", "serve", "batch", "submit"),
    "The stack": ("up", "down", "status", "doctor"),
    "Look into runs": ("runs", "reviews", "signals", "report", "audit"),
    "Test": ("tools", "eval", "replay", "loadtest"),
    "Operate": ("config", "release", "keys", "memory", "erase"),
    "Learned models": ("train", "predict", "models"),
}


class _InOrder(TyperGroup):
    """Typer would list the commands that have subcommands last."""

    def list_commands(self, ctx: object) -> list[str]:
        return [name for names in COMMANDS.values() for name in names if name in self.commands]


def main() -> None:
    gc.set_threshold(200_000)  # most of a short command is imports, which leave no garbage to find
    atexit.register(gc.freeze)  # nor is there any point in looking for some on the way out
    headings = {name: heading for heading, names in COMMANDS.items() for name in names}
    app = typer.Typer(
        cls=_InOrder, callback=_heptad, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for name in headings.keys() & sys.argv[1:2] or headings:
        module = import_module(f"{__name__}.{name}")
        command = module.command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=headings[name])
        else:
            app.command(name, context_settings=getattr(module, "PARSING", None), rich_help_panel=headings[name])(
                command
            )
    try:
        app(prog_name="heptad")
    except HeptadError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"heptad {version('heptad')}")
        raise typer.Exit


def _heptad(_: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False) -> None:
    """A durable, fast runtime for LLM agents."""
