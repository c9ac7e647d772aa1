import re
from pathlib import Path

import msgspec
import pytest
from helpers import until

from heptad.core.config import Config, Frozen
from heptad.errors import DefinitionError
from heptad.runtime.configuration import change_config, current_config
from heptad.runtime.policies import read_policies
from heptad.settings import Settings, load_settings

CONFIGS = Path(__file__).parents[2] / "configs"
TOOL_APP = '''
from heptad import Agent, tool

@tool(effect="read", version="{version}")
def find({parameters}) -> str:
    """Find it."""

finder = Agent("finder", model="ollama:qwen3", tools=[find])
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With no settings but those that a test gives."""
    monkeypatch.chdir(tmp_path)
    for name in Settings.model_fields:
        monkeypatch.delenv(f"HEPTAD_{name.upper()}", raising=False)
    return tmp_path


@pytest.fixture
def policies(stack, tmp_path):
    def write(text):
        (tmp_path / "policies.yaml").write_text(text)
        return tmp_path / "policies.yaml"

    yield write
    stack.call(change_config(stack.store, lambda _: Config(), "the tests"))


def test_the_sample_settings_are_the_defaults_and_name_every_setting(folder):
    defaults, sample = load_settings(), (CONFIGS / "heptad.yaml").read_text()
    (folder / "heptad.yaml").write_text(sample)
    assert load_settings().model_dump() == defaults.model_dump()
    (folder / "heptad.yaml").write_text(re.sub(r"^# (?=[a-z_]+: )", "", sample, flags=re.MULTILINE))
    assert load_settings().model_fields_set == set(Settings.model_fields)


def test_a_variable_wins_over_the_file_as_windows_saves_it(folder, monkeypatch):
    (folder / "heptad.yaml").write_bytes("app: 1.10\r\ndebug: yes\r\nhome:\r\nlease_s: 9\r\n".encode("utf-16"))
    monkeypatch.setenv("HEPTAD_LEASE_S", "4")
    settings = load_settings()
    assert (settings.app, settings.debug, settings.lease_s) == ("1.10", True, 4)


@pytest.mark.parametrize("line", ["lease: 3", "lease_s: soon", "drain_s: -1", "app: again", "redis_url: [a, b]"])
def test_a_bad_setting_is_reported_with_its_line(folder, line):
    (folder / "heptad.yaml").write_text(f"app: shop\n{line}\n")
    with pytest.raises(DefinitionError, match=r"^heptad\.yaml:2: "):
        load_settings()


def test_a_bad_variable_is_named(heptad, folder, monkeypatch):
    monkeypatch.setenv("HEPTAD_IDLE_S", "never")
    assert "HEPTAD_IDLE_S" in heptad("status", status=1).err


def test_the_sample_policies_fill_every_section_that_a_file_can(policies, monkeypatch):
    monkeypatch.setenv("REVIEW_WEBHOOK_SECRET", "sixteen letters or more")
    sample = (CONFIGS / "policies.yaml").read_text()
    config = read_policies(policies(re.sub(r"^# (?=webhooks:|  - url|    secret)", "", sample, flags=re.MULTILINE)))
    assert {name for name in Config.__struct_fields__ if not getattr(config, name)} == set(Config.MANAGED)


def test_policies_take_effect_and_roll_back_and_leave_managed_sections_alone(heptad, app, stack, policies):
    frozen = (Frozen(tenant="other", app="shop", agent="clerk", notice="n"),)
    stack.call(change_config(stack.store, lambda config: msgspec.structs.replace(config, frozen=frozen), "runtime"))
    file = policies("limits:\n  - {task: terse, set: {max_turns: 1}}\n")
    assert "Changed: limits." in heptad("config", "apply", file).out
    assert "max_turns" in heptad("run", app, "branch", "--task", "terse", status=1).err
    assert "Changed: nothing." in heptad("config", "apply", policies(heptad("config", "show").out)).out
    heptad("config", "rollback")
    heptad("run", app, "branch", "--task", "terse")
    changes = [each["changed"] for each in heptad("config", "history", "--json").json["items"]]
    assert changes[:3] == [["limits"], ["limits"], ["frozen"]]
    assert stack.call(current_config(stack.store))[1] == Config(frozen=frozen)


def test_a_mistake_in_policies_has_its_line_and_the_nearest_name(heptad, policies):
    told = heptad("config", "check", policies("limits:\n  - set:\n      max_turn: 3\n"), status=1).err
    assert "policies.yaml:3" in told and "max_turns" in told


def test_a_rule_for_no_known_name_is_warned_of_and_an_empty_file_refused(heptad, app, policies):
    rules = "tools:\n  - {agent: COUNTER, tool: sto*, set: {}}\n  - {agent: counter, tool: stock., set: {}}\n"
    told = heptad("config", "check", policies(rules)).err
    assert re.findall(r"No (\w+) .* matches '(.*)'", told) == [("agent", "COUNTER"), ("tool", "stock.")]
    assert "is empty" in heptad("config", "apply", policies(""), status=1).err
    heptad("config", "apply", policies("{}"))


def test_handlers_that_would_have_stopped_good_runs_are_refused_unless_forced(heptad, app, stack, policies):
    run = heptad("run", app, "stock", "--json").json["id"]
    until(lambda: stack.call(stack.store.archive.query("SELECT 1 FROM heptad.runs WHERE id = %s", [run])))
    handlers = "handlers:\n  - {name: sold_out, level: business, tool: stock, then: %s}\n"
    assert "100%" in heptad("config", "check", policies(handlers % "skip")).out
    assert "would stop a run that went well" in heptad("config", "check", policies(handlers % "fail"), status=1).out
    assert "--force" in heptad("config", "apply", policies(handlers % "fail"), status=1).err
    assert "handlers" not in heptad("config", "show").out
    heptad("config", "apply", policies(handlers % "fail"), "--force")
    heptad("run", app, "stock", status=1)


def test_an_incompatible_tool_needs_a_new_version(heptad, folder):
    def check(name, parameters, version, *options, status=0):
        (folder / f"{name}.py").write_text(TOOL_APP.format(parameters=parameters, version=version))
        return heptad("tools", "check", f"{name}.py", "--record", "tools.json", *options, status=status).out

    assert "missing" in check("finder_a", "name: str", 1, "--locked", status=1)
    check("finder_a", "name: str", 1)
    check("finder_b", "name: str, most: int = 5", 1)
    assert "find changed" in check("finder_c", "number: int", 1, status=1)
    check("finder_d", "number: int", 2)
    assert re.search(r"finder +find +read +2 ", heptad("tools", "list", "finder_d.py").out)


def test_contracts_are_drafted_from_openapi(heptad, folder):
    paths = {"/orders": {"get": {"operationId": "list_orders", "summary": "List them.", "responses": {}}}}
    document = {"openapi": "3.1.0", "info": {"title": "Shop"}, "servers": [{"url": "http://127.0.0.1"}], "paths": paths}
    (folder / "api.json").write_bytes(msgspec.json.encode(document))
    assert "list_orders" in heptad("tools", "draft", "api.json").out


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("absent", None, "There is no file"),
        ("agentless", "x = 1", "has no agent"),
        ("broken", "x = 1\n1 / 0", 'broken.py", line 2'),
        ("eager", "import heptad\nheptad.Agent('a', model='ollama:q').run_sync('Hi')", "__main__"),
    ],
)
def test_an_app_that_cannot_be_loaded_says_why(heptad, folder, name, source, cause):
    if source:
        (folder / f"{name}.py").write_text(source)
    assert cause in heptad("tools", "list", f"{name}.py", status=1).err
