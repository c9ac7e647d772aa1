"""Where an MCP server is and how to reach it, as data that can travel to an executor."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from heptad.tools.resources import Secret


@dataclass(frozen=True)
class Server:
    url: str | None
    command: tuple[str, ...]
    headers: Mapping[str, str | Secret]
    env: Mapping[str, str | Secret]
    cwd: Path | None
    defined_in: Path
    connect_timeout_s: float

    def folder(self) -> Path | None:
        """Relative paths in the command mean what they meant where it was written, if that folder is here."""
        return self.cwd or (self.defined_in if self.defined_in.is_dir() else None)

    def secrets(self) -> dict[str, Secret]:
        values = (*self.headers.values(), *self.env.values())
        return {f"secret {value.variable}": value for value in values if isinstance(value, Secret)}


def revealed(values: Mapping[str, str | Secret]) -> dict[str, str]:
    return {name: value().strip() if isinstance(value, Secret) else value for name, value in values.items()}
