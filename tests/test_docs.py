"""Each page's `python` blocks run in order, as one script. Its links must lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from heptad.core.config import Config
from heptad.runtime.configuration import change_config
from heptad.testing.model_server import ModelServer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_URL = "http://127.0.0.1:8000/v1"
EXAMPLE_VALUES = {"string": "ORD-1", "number": 10, "integer": 1, "boolean": True, "array": [], "object": {}}


def script_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE))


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
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
