"""`heptad init`."""

import json
import re
import shlex
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from heptad.errors import BadRequest


def command(folder: Annotated[Path, typer.Argument(file_okay=False, help="Made if it is not there.")] = Path()) -> None:
    """Write a small project that works at once: an agent, its tests and a file of goals. Nothing is overwritten."""
    name = "-".join(re.findall("[a-z0-9]+", folder.resolve().name.lower()))
    values = {"name": "my-agent" if name in ("", "heptad") else name, "requirement": json.dumps(_requirement())}
    texts = {
        folder / each.name.removesuffix(".in"): Template(each.read_text(encoding="utf-8")).substitute(values)
        for each in files("heptad.cli").joinpath("_starter").iterdir()
    }
    if taken := sorted(file.name for file in texts if file.exists()):
        raise BadRequest(f"{folder} already has {', '.join(taken)}. Name a new folder: heptad init my-agent.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadRequest(f"{folder} cannot be written: {error.strerror}. Name another folder.") from None
    print(f"Wrote {', '.join(sorted(file.name for file in texts))}. Next:\n")
    if folder.resolve() != Path.cwd():
        print(f"  cd {shlex.quote(str(folder))}")
    print('  uv run pytest\n  uv run heptad run app.py "Where is ORD-1?"')


def _requirement() -> str:
    """The Heptad that is running, from wherever it was installed."""
    installed = distribution("heptad")
    source = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := source.get("vcs_info"):
        return f"heptad @ {vcs['vcs']}+{source['url']}@{vcs['commit_id']}"
    return f"heptad @ {source['url']}" if source else f"heptad>={installed.version}"
