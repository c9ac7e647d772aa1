import json
import runpy

import pytest


@pytest.fixture
def waiting(heptad, app):
    def start(text='pay {"amount": 500}'):
        return heptad("run", app, text, "--json", status=3).json

    return start


def test_a_run_is_listed_shown_explained_and_replayed(heptad, app):
    run = heptad("run", app, "branch", "--context", "floor=7", "--json").json["id"]
    assert run in heptad("runs", "--agent", "counter", "--limit", "1").out
    assert run not in heptad("runs", "list", "--status", "failed").out
    assert "completed" in heptad("runs", "show", run).out
    events = [json.loads(line) for line in heptad("runs", "events", run).out.splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("admitted", "stopped")
    assert heptad("runs", "events", run, "--follow").out.count("\n") == len(events)
    assert "branch gave" in heptad("runs", "explain", run).out
    assert '.result: {"postcode":"","floor":7}' in heptad("runs", "replay", run).out
    first = heptad("runs", "prompt", run, "--turn", "1", "--json").json
    assert [message["content"] for message in first["messages"]] == ["Serve.", "branch"]
    assert "[tool]" in heptad("runs", "prompt", run).out
    assert "There is no run" in heptad("runs", "show", run, "--tenant", "other", status=1).err


def test_feedback_becomes_the_outcome(heptad, app):
    run = heptad("run", app, "Hello", "--json").json["id"]
    heptad("runs", "feedback", run, "bad", "--note", "Curt.")
    assert "bad, from feedback" in heptad("runs", "show", run).out


def test_an_approval_may_edit_the_call_and_works_once(heptad, waiting):
    view = waiting()
    [review] = [each["id"] for each in view["reviews"]]
    assert review in heptad("reviews", "--limit", "1000").out
    assert "pay(amount=500)" in heptad("reviews", "show", view["id"]).out
    assert "amount" in heptad("reviews", "approve", review, "--set", "amount=lots", status=1).err
    assert heptad("reviews", "approve", review, "--set", "amount=20").out.startswith('Result: {"paid":20}')
    assert "already closed" in heptad("reviews", "reject", review, status=1).err


def test_the_model_reads_why_a_call_was_rejected(heptad, waiting):
    assert "Too much." in heptad("reviews", "reject", waiting()["id"], "--note", "Too much.").out


def test_a_question_takes_an_answer_and_no_approval(heptad, waiting):
    run = waiting('ask_user {"question": "Which size?"}')["id"]
    assert "takes one of: answer, reject" in heptad("reviews", "approve", run, status=1).err
    assert "Large" in heptad("reviews", "answer", run, "Large").out


def test_a_traceback_is_shown_and_a_person_settles_the_uncertain_write(heptad, app):
    ran = heptad("run", app, "post", "--json", status=3)
    assert 'raise KeyError("no postbox")' in ran.err
    assert '{"sent":true}' in heptad("reviews", "done", ran.json["id"], "--result", '{"sent": true}').out


def test_cancelling_a_waiting_run_closes_its_review(heptad, waiting):
    run = waiting()["id"]
    assert heptad("runs", "cancel", run, "--json").json["status"] == "cancelled"
    assert run not in heptad("reviews", "--limit", "1000").out


def test_a_fork_has_the_new_instructions(heptad, app):
    run = heptad("run", app, "branch", "--json").json["id"]
    fork = heptad("runs", "fork", run, app, "--turn", "2", "--instructions", "Be brief.", "--json").json["id"]
    assert fork != run
    assert "Be brief." in heptad("runs", "prompt", fork).out


def test_an_exported_run_passes_as_a_test_until_it_is_changed(heptad, app, waiting, tmp_path):
    run, file = waiting()["id"], tmp_path / "test_paid.py"
    heptad("reviews", "approve", run, "--set", "amount=20")
    heptad("runs", "export", run, app, "--out", file)
    assert "File exists" in heptad("runs", "export", run, app, "--out", file, status=1).err

    def play():
        [test] = [value for name, value in runpy.run_path(file).items() if name.startswith("test_")]
        test()

    play()
    file.write_text(file.read_text().replace("'approve', {'arguments': {'amount': 20}}", "'reject', {}"))
    with pytest.raises(AssertionError):
        play()


def test_status_counts_what_waits(heptad, waiting):
    before = heptad("status", "--json").json["open_reviews"]
    waiting()
    assert heptad("status", "--json").json["open_reviews"] == before + 1
    assert "counter" in heptad("status").out


def test_with_a_url_commands_go_over_http_or_refuse(heptad, app, gateway, monkeypatch, tmp_path):
    for name, value in {"URL": gateway.url, "API_KEY": gateway.key, "HOME": tmp_path / "unused"}.items():
        monkeypatch.setenv(f"HEPTAD_{name}", str(value))
    run = heptad("run", app, 'pay {"amount": 9}', "--json", status=3).json["id"]
    assert heptad("reviews", "approve", run).out == 'Result: {"paid":9}\n'
    assert "pay gave" in heptad("runs", "explain", run).out
    assert "Unset HEPTAD_URL" in heptad("config", "show", status=1).err
    assert not (tmp_path / "unused").exists()


def test_a_card_number_is_hidden_however_a_run_is_shown(heptad, app):
    run = heptad("run", app, "Mine is 4111 1111 1111 1111", "--json").json["id"]
    for command in ("show", "events", "explain", "replay"):
        assert "4111 1111" not in heptad("runs", command, run).out


def test_a_prompt_hides_a_card_unless_it_is_asked_for_exactly(heptad, app):
    card = "4111111111111111"
    run = heptad("run", app, f'branch {{"postcode": "卡{card}"}}', "--json").json["id"]
    [_, request, asked, _] = heptad("runs", "prompt", run, "--json").json["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"postcode": "卡***"}
    assert request["content"] == 'branch {"postcode": "卡***"}'
    assert heptad("runs", "prompt", run, "--unmasked").out.count(card) == 2
