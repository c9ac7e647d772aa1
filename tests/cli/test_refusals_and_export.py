import pytest
from terminal import APP

from heptad.apps import load_app
from heptad.cli._export import as_test
from heptad.cli._watch import show_ending
from heptad.testing import Harness, ScriptedModel
from heptad.testing.model_server import ModelServer

CARD = "4111 1111 1111 1111"


def test_an_exported_run_has_no_card_number_and_still_passes():
    [agent] = load_app(APP)
    harness = Harness(agent, model=ScriptedModel(f"I have noted {CARD}."))
    run = harness.run_sync(f"My card is {CARD}.")
    source, names = as_test(run.id, str(APP), agent, lambda _: harness.journal(run)), {}
    assert "4111" not in source
    exec(source, names)
    [test] = [value for name, value in names.items() if name.startswith("test_")]
    test()


@pytest.mark.parametrize("group, action", [("runs", "cancel"), ("reviews", "approve")])
def test_a_tenant_before_the_subcommand_is_not_ignored(heptad, group, action):
    assert "Put options after" in heptad(group, "--tenant", "acme", action, "job-1", status=2).err
    assert "Usage" in heptad(group, action, "--help").out


def test_a_load_test_of_a_url_takes_no_tenant(heptad):
    with ModelServer(lambda _: "Not asked.") as server:
        assert "the key's" in heptad("loadtest", server.url, "--tenant", "acme", status=1).err


def test_the_commands_that_decide_a_review_name_its_tenant(capsys):
    [agent] = load_app(APP)
    run = Harness(agent).run_sync('pay {"amount": 5}')
    show_ending(run.view, "acme", as_json=False)
    assert f"heptad reviews approve '{run.reviews[0].id}' --tenant acme\n" in capsys.readouterr().err


@pytest.mark.parametrize("command", [("run", "Hi"), ("chat",), ("serve",)])
def test_a_missing_key_is_named_before_anything_starts(heptad, tmp_path, monkeypatch, command):
    monkeypatch.setenv("HEPTAD_HOME", str(tmp_path / "home"))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    app = tmp_path / f"keyless_{command[0]}.py"
    app.write_text("from heptad import Agent\nagent = Agent('a', model='openai:gpt-5')")
    assert "Set OPENAI_API_KEY" in heptad(command[0], app, *command[1:], status=1).err
    assert not (tmp_path / "home").exists()
