import json
import signal

import pytest
from helpers import until
from terminal import Terminal


def test_the_answer_alone_goes_to_standard_output(heptad, app):
    ran = heptad("run", app, "branch", "--user", "ann", "--context", "postcode=90210", "--context", "floor=3")
    assert ran.out.count("\n") == 1
    assert json.loads(ran.out.removeprefix("Result: ")) == {"postcode": "90210", "floor": 3}
    assert "branch gave" in ran.err
    assert "asked by ann" in ran.err


def test_text_from_standard_input_cannot_steer_the_terminal(heptad, app):
    assert heptad("run", app, "-", "-q", stdin="你好 \x1b[2J").out == "Message 1: 你好 \ufffd[2J\n"


def test_a_failed_run_exits_with_1_and_says_why(heptad, app):
    ran = heptad("run", app, "stammer", "--json", status=1)
    assert ran.json["status"] == "failed"
    assert ran.json["stop"]["reason"] in ran.err


def test_an_id_gives_one_run_and_refuses_another_request(heptad, app):
    first, again = (heptad("run", app, "Hello", "--id", "cli-once", "--json").json for _ in range(2))
    assert first == again
    assert "cli-once" in heptad("run", app, "Goodbye", "--id", "cli-once", status=1).err


def test_a_run_takes_a_priority_freshness_and_what_to_do_if_busy(heptad, app, stack):
    waiting = heptad("run", app, 'pay {"amount": 1}', "--conversation", "busy", "--json", status=3).json
    again = "run", app, "Hello", "--conversation", "busy", "--if-busy"
    assert waiting["id"] in heptad(*again, "refuse", status=1).err
    run = heptad(*again, "supersede", "--priority", 7, "--fresh", "--json").json
    request = stack.call(stack.runs.journal("default", run["id"]))[0]
    assert (request.priority, request.fresh) == (7, True)


def test_a_goal_is_checked(heptad, app):
    view = heptad("run", app, "branch", "--context", "floor=2", "--success", "results.branch.floor == 2", "--json").json
    assert view["verified"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Say what to do"),
        (["Hi", "--agent", "clerk"], "Choose one with --agent: counter"),
        (["Hi", "--context", "floor=high"], "floor"),
        (["Hi", "--context", "{floor: 1}"], "not a JSON object"),
        (["Hi", "--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["Hi", "--success", "nonsense >"], "success"),
        (["Hi", "--tenant", "a:b"], "cannot name a tenant"),
    ],
)
def test_a_mistake_is_named(heptad, app, arguments, cause):
    assert cause in heptad("run", app, *arguments, status=1).err


def test_a_chat_remembers_and_its_next_line_answers_a_question(heptad, app):
    lines = 'Hello\n\nask_user {"question": "Which size?"}\nLarge\n/exit\nNever sent\n'
    said = heptad("chat", app, "--conversation", "cli-chat", stdin=lines).out.splitlines()
    assert said[:2] == ["Message 1: Hello", "Which size?"]
    assert len(said) == 3 and "Large" in said[2]
    assert not heptad("chat", app, "--conversation", "cli-chat", stdin="Again\n").out.startswith("Message 1")


def test_at_a_terminal_an_approval_is_asked_for_and_can_be_edited(app):
    with Terminal("run", app, 'pay {"amount": 500}') as terminal:
        for typed in ("", "edit"):
            terminal.expect("approve / reject / edit / later? ")
            terminal.type(typed)
        for typed in ("amount=50", ""):
            terminal.expect("NAME=VALUE")
            terminal.type(typed)
        terminal.expect('Result: {"paid":50}')
        assert terminal.process.wait() == 0


def test_ctrl_c_cancels_the_run(heptad, app, tmp_path):
    with Terminal("run", app, f'queue {{"gate": "{tmp_path}/gate"}}', "--id", "cli-interrupted") as terminal:
        until((tmp_path / "gate.reached").exists)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait() == 130
    assert heptad("runs", "show", "cli-interrupted", "--json").json["status"] == "cancelled"


def test_debug_mode_prints_each_change_and_the_line_that_took_memory(heptad, app, monkeypatch):
    monkeypatch.setenv("HEPTAD_DEBUG", "1")
    told = heptad("run", app, "leak", "-q").err
    assert '~ status: "queued" → "running"' in told and ".result: 1" in told
    assert any("+3,072 KB" in line and "counter_app.py" in line for line in told.splitlines())
    told = heptad("run", app, 'pay {"amount": 1, "pin": "opensesame"}', status=3).err
    assert '.arguments: {"amount":1,"pin":"***"}' in told
