"""Each page's `python` blocks run in order, as one script. Links lead somewhere, and every option has a page."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import heptad
from heptad.cli import COMMANDS
from heptad.core.config import Config, ToolPolicy
from heptad.core.monitoring import Monitoring
from heptad.core.releases import Pace
from heptad.core.tenancy import Quota
from heptad.runtime.configuration import change_config
from heptad.runtime.requests import RunOptions
from heptad.settings import Settings
from heptad.testing.model_server import ModelServer
from heptad.tools.options import ToolOptions

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_URL = "http://127.0.0.1:8000/v1"
EXAMPLE_VALUES = {"string": "ORD-1", "number": 10, "integer": 1, "boolean": True, "array": [], "object": {}}


def script_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def respond(body):
    """Calls the first tool that the request names, or else the first on offer, and then answers."""
    last, tools = body["messages"][-1], [tool["function"] for tool in body.get("tools", ())]
    if last["role"] == "tool" or not tools:
        return f"Here is what I found: {last['content']}"
    tool = next((tool for tool in tools if tool["name"] in last["content"].lower()), tools[0])
    schema = tool["parameters"]
    arguments = {name: EXAMPLE_VALUES[schema["properties"][name]["type"]] for name in schema.get("required", ())}
    function = {"name": tool["name"], "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": "1", "type": "function", "function": function}]}


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, stack, tmp_path):
    with ModelServer(respond) as model:
        script = tmp_path / f"{page.stem.replace('-', '_')}_page.py"
        script.write_text(script_of(page).replace(EXAMPLE_URL, model.url))
        ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    stack.call(change_config(stack.store, lambda _: Config(), "the tests"))
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def keywords(kind):
    return [each.name for each in inspect.signature(kind).parameters.values() if each.kind != each.VAR_KEYWORD]


LISTED = {
    "configs/heptad.yaml": [*Settings.model_fields],
    "docs/cli.md": [name for names in COMMANDS.values() for name in names],
    "docs/configuration.md": [*keywords(ToolPolicy), *(set(keywords(Config)) - set(Config.MANAGED))],
    "docs/memory.md": keywords(heptad.Memory),
    "docs/models.md": keywords(heptad.Model),
    "docs/monitoring.md": keywords(Monitoring),
    "docs/reference.md": [*heptad.__all__, *keywords(heptad.Agent), *RunOptions.__annotations__],
    "docs/reflection.md": keywords(heptad.Reflection),
    "docs/releases.md": keywords(Pace),
    "docs/stopping.md": keywords(heptad.Limits),
    "docs/tenants.md": keywords(Quota),
    "docs/tools.md": [*ToolOptions.__annotations__],
}


@pytest.mark.parametrize("file", LISTED)
def test_every_option_is_on_its_page(file):
    assert set(LISTED[file]) - set(re.findall(r"\w+", (ROOT / file).read_text())) == set()
