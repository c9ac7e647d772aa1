import inspect
import json
from pathlib import Path
from typing import Any

import pytest

from heptad import Agent, Role
from heptad.agent_files import load_agents, load_playbook, schemas
from heptad.core.config import Config
from heptad.errors import DefinitionError
from heptad.yaml_files import located, read_yaml

TOOLS = '''
from heptad import tool

@tool(effect="read")
def look(id: str) -> dict:
    """Look."""

@tool(effect="write")
def act(id: str) -> dict:
    """Act."""

def sound(output: str) -> bool:
    return True
'''
HEAD = "name: a\nmodel: ollama:qwen3\ntools: [desk_tools.py]\n"
ROLE = "name: r\ninitial: on\nstates:\n  on:\n    transitions:\n      - event: look\n        to: no\n  no:\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "desk_tools.py").write_text(TOOLS)

    def write(text, name="agent.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def test_an_agent_has_its_tools_role_and_playbook_from_other_files(write):
    write(ROLE, "role.yaml")
    write("name: p\nwhen: true\nsteps:\n  - {id: s, tool: look, args: {id: 007}}\n", "p.yaml")
    more = "version: 1.10\nrole: role.yaml\nplaybooks: [p.yaml]\nvalidators: [desk_tools:sound]\nrollback: yes\n"
    boss = "---\nname: boss\nmodel: {name: m, base_url: 'http://127.0.0.1:1/v1'}\ntools: [a, heptad:ask_user]\n"
    path = write(f"{HEAD}description: Helps.\n{more}limits: {{max_tokens: 10_000}}\n{boss}")
    agent, boss = load_agents(path)
    made = agent.definition
    assert (made.version, made.rollback, made.validators, made.limits.max_tokens) == ("1.10", True, ("sound",), 10000)
    assert list(made.role.states) == ["on", "no"]
    assert made.playbooks == (load_playbook(path.with_name("p.yaml")),)
    assert made.playbooks[0].steps[0].args == {"id": "007"}
    assert [contract.name for contract in boss.definition.contracts] == ["a", "ask_user"]
    assert agent.origin == path


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("instrctions: x\n", 4, "Did you mean instructions"),
        ("name: b\n", 4, "given twice, first on line 1"),
        ("limits:\n  timeout_s: 5\n  max_turns: 0\n", 6, ">= 1"),
        ("inputs:\n  a: {}\n  b:\n    type: day\n", 7, "none of"),
        ("inputs:\n  a: {}\n  b:\n    required: 3\n", 7, "bool"),
        ("constraints:\n  - args.id != ''\n  - args.idd == ''\n", 6, "no args.idd"),
        ("constraints:\n  - !has(args.id)\n", 5, "Quote text"),
        ("validators:\n  - desk_tools:sound\n  - desk_tools:lost\n", 6, "has no lost"),
        ("cleanup: [nowhere_at_all:x]\n", 4, "cannot be imported"),
        ("role: lost.yaml\n", 4, "no file"),
        ("version:\xa02\nrollback: true\n", 4, "xa0.*plain space"),
        ("rollback： true\nversion: 2\n", 4, "plain space or colon"),
        ("```\n", 4, "Markdown fence"),
        ("timezone: Mars/Base\n", 4, "not a time zone"),
        ("limits:\n\tmax_turns: 3\n", 5, "Indent with spaces"),
        ("playbooks:\n  - name: p\n    when: true\n    steps:\n      - {id: s, tool: lok}\n", 8, "no tool 'lok'"),
        ("---\n" + HEAD, 5, "two agents"),
    ],
)
def test_a_mistake_has_its_line(write, text, line, words):
    with pytest.raises(DefinitionError, match=rf"agent\.yaml:{line}: .*{words}"):
        load_agents(write(HEAD + text))


def test_a_mistake_in_an_included_file_names_that_file(write):
    write(ROLE.replace("to: no", "to: off"), "role.yaml")
    with pytest.raises(DefinitionError, match=r"role\.yaml:7: .*no state 'off'"):
        load_agents(write(HEAD + "role: role.yaml\n"))


def test_untyped_values_follow_yaml_1_2(write):
    path = write("base: &b {a: no, b: 2027-01-04, c: 1:30, d: 1e3}\nmore: {<<: *b, a: true, e: '1', f: ~, g: -2}")
    expected = {"a": True, "b": "2027-01-04", "c": "1:30", "d": 1000.0, "e": "1", "f": None, "g": -2}
    assert read_yaml(path, dict[str, Any])["more"] == expected
    assert read_yaml(path, dict[str, Any])["base"]["a"] == "no"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(write, encoding):
    text = ROLE.replace("name: r", "name: 审核").replace("\n", "\r\n")
    assert read_yaml(write(text.encode(encoding)), Role).name == "审核"


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 600))
HUGE = {
    "values": BOMB,
    "levels": "[" * 60 + "]" * 60,
    "deep": CHAIN,
    "complete": "&a [*a]",
    "larger": "#" * 2_000_001,
    "UTF-8": b"a: 1\nb: caf\xe9\n",
}


@pytest.mark.parametrize("words", HUGE)
def test_files_past_a_limit_are_refused(write, words):
    with pytest.raises(DefinitionError, match=words):
        read_yaml(write(HUGE[words]), Any)


def test_later_checks_get_lines_too(write):
    path = write("limits:\n  - set: {}\n  - set:\n      max_turns: 0\n")
    read_yaml(path, Config)
    with pytest.raises(DefinitionError, match=r"yaml:4: too low"), located(path):
        raise DefinitionError("too low - at `$.limits[1].set.max_turns`")


def test_the_published_schemas_are_current():
    folder = Path(__file__).parents[2] / "schemas"
    published = {file.stem: json.loads(file.read_bytes()) for file in folder.glob("*.json")}
    stale = [name for name, schema in json.loads(json.dumps(schemas())).items() if published.get(name) != schema]
    assert not stale, "schemas/ is out of date. Run `uv run scripts/write_schemas.py`, and commit the result."
    assert list(published["agent"]["$defs"]["Agent"]["properties"]) == list(inspect.signature(Agent).parameters)
