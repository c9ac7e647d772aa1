"""From replayed conversations to live runs, on the real stack: train as a Ray job, promote, serve and roll back."""

import json
import time
from datetime import UTC, datetime

import pytest
from helpers import heptad
from learned_data import recordings, toolset, write, write_tools

from heptad import Agent, FunctionModel
from heptad.cli import models
from heptad.errors import BadRequest, Conflict
from heptad.models.archived import Selection, archived_decisions, archived_runs
from heptad.models.evaluation import Trained
from heptad.models.kinds import TrainingOptions, train
from heptad.models.registry import add_version, evaluation_of, model_file
from heptad.runtime.learned_models import list_versions, promote, roll_back, was_rolled_back
from heptad.testing import call

AGENT = "office"
STOPPED, SPARED = "office-x", "office-1"  # an id decides whether its run is exempt
OURS = Selection(tenant="default", agent=AGENT)


async def clerk(prompt, _):
    """Says what it was offered; or searches and then calls; or looks seven times for what does not exist."""
    request = next(message["content"] for message in reversed(prompt.messages) if message["role"] == "user")
    step = sum(message["role"] == "tool" for message in prompt.messages)
    if "case" in request:
        return call("get_invoice", id=1000 + step) if step < 7 else "I gave up."
    if "search" in request and step < 2:
        return [call("find_tools", query="print_lesson"), call("print_lesson", id=1)][step]
    return json.dumps([tool["function"]["name"] for tool in prompt.tools])


@pytest.fixture(scope="module")
def office(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("office")
    write_tools(folder / "tools.json")
    heptad("replay", write(folder / "runs.jsonl", recordings(120)), "--agent", AGENT)
    return Agent(AGENT, model=FunctionModel(clerk), tools=[toolset()], max_instances=1)


def label(stack, runs, success):
    """And wait until they are archived."""
    sql = "SELECT count(*) FROM heptad.runs WHERE id = ANY(%s)"
    for run in runs:
        run.feedback_sync(success)
    while stack.call(stack.store.archive.query(sql, [[run.id for run in runs]])) != [(len(runs),)]:
        time.sleep(0.1)


def in_service(stack):
    return {each.kind: each.version for each in stack.call(list_versions(stack.store, "default")) if each.in_service}


@pytest.mark.timeout(400)  # three Ray jobs, on a machine that may be busy
def test_models_are_trained_promoted_used_and_rolled_back_with_no_restart(stack, office, monkeypatch, capsys):
    ids = iter(["lost-0", "lost-1", "lost-2"])  # none is exempt

    def behaviour():
        asked = office.start_sync("Please cancel the huddle.")
        lost = office.start_sync("Get the chit for case 9-9.", id=next(ids))
        return json.loads(asked.wait_sync().output)[1] == "cancel_meeting", lost.wait_sync().stop.reason

    assert behaviour() == (False, "completed")
    retrained = heptad("models", "retrain", "--agent", AGENT)
    assert retrained.stderr.count("Starting Ray job") == 2
    assert in_service(stack) == {"router": 1, "termination": 1}, retrained.stdout
    assert behaviour() == (True, "futile")

    since = Selection(tenant="default", agent=AGENT, since=datetime.now(UTC))
    stopped, spared = (office.run_sync("Get the chit for case 9-9.", id=id) for id in (STOPPED, SPARED))
    assert (stopped.stop.reason, spared.stop.reason) == ("futile", "completed")
    label(stack, [stopped, spared], success=False)
    assert [(run.id, run.weight) for run in stack.call(archived_runs(stack.store, since))] == [(SPARED, 20)]

    refused = heptad("train", "termination", "--agent", "nobody", "--promote", code=1)
    assert "Too little data" in refused.stderr and "known outcome" in refused.stderr
    assert in_service(stack) == {"router": 1, "termination": 1}

    assert "No router model is in service" in heptad("models", "rollback", "router", "--agent", AGENT).stdout
    assert stack.call(roll_back(stack.store, "default", "termination", AGENT, "a test")) is None
    assert behaviour() == (False, "completed")

    monkeypatch.setattr(models, "train_from_archive", lambda *_: 1)  # as the same data would give, without the jobs
    models.retrain(AGENT)
    assert capsys.readouterr().out.count("was rolled back") == 2
    assert in_service(stack) == {}


def test_only_a_sound_and_better_version_replaces_the_one_in_service(stack, office):
    store, runs = stack.store, stack.call(archived_runs(stack.store, OURS))
    good = train("termination", runs, None, TrainingOptions(), lambda _: None)
    no_better = train("termination", runs, good.model, TrainingOptions(), lambda _: None)

    def add(trained, rival):
        return stack.call(add_version(store, "acme", "*", trained, rival, "a test"))

    def serving():
        return [each.version for each in stack.call(list_versions(store, "acme")) if each.in_service]

    assert (add(good, None), add(good, None)) == (1, 1)
    stack.call(promote(store, "acme", "termination", 1, "a test"))
    rotten = add(good, 9)
    stack.call(store.archive.query("UPDATE heptad.models SET model = 'x' WHERE tenant = 'acme' AND version = 2"))
    for version, message in (
        (rotten, "damaged in PostgreSQL"),
        (add(Trained(good.model[:-9], good.evaluation), 1), "is damaged, or is not a model"),
        (add(Trained(no_better.model + b" ", no_better.evaluation), 1), "new to the model in service"),
        (add(good, 7), "not compared with version 1"),
    ):
        with pytest.raises((Conflict, BadRequest), match=message):
            stack.call(promote(store, "acme", "termination", version, "a test"))
    assert serving() == [1]

    better = add(good, 1)
    stack.call(promote(store, "acme", "termination", better, "a test"))
    assert serving() == [better]
    assert stack.call(model_file(store, "acme", "termination", better)) == good.model
    assert stack.call(evaluation_of(store, "acme", "termination", better)) == good.evaluation
    place = (store, "acme", "termination", "*")
    assert not stack.call(was_rolled_back(*place))
    assert (stack.call(roll_back(*place, "a test")), stack.call(was_rolled_back(*place))) == (1, True)
    stack.call(promote(store, "acme", "termination", better, "a test"))
    assert not stack.call(was_rolled_back(*place))
    assert [stack.call(roll_back(*place, "a test")) for _ in range(2)] == [1, None]
    with pytest.raises(Conflict, match="nothing to roll back"):
        stack.call(roll_back(store, "acme", "termination", "*", "a test"))


def test_training_takes_labelled_runs_as_they_were_seen_and_no_load_tests(stack, office):
    since = Selection(tenant="default", agent=AGENT, since=datetime.now(UTC))
    office.run_sync("Copy the photo", conversation="taught")
    taught = office.run_sync("search", conversation="taught")
    label(stack, [taught, office.run_sync("search", task="loadtest")], success=True)

    assert [run.id for run in stack.call(archived_runs(stack.store, since))] == [taught.id]
    [decision] = stack.call(archived_decisions(stack.store, since))
    assert decision.gold == ("print_lesson",) and "print_lesson" not in decision.offered
    situation = decision.situation
    assert (situation.request, situation.unserved, situation.calls) == ("search", "Copy the photo", ())


def test_a_model_from_files_goes_into_service_by_the_commands(stack, tmp_path):
    runs, folder, tenant = write(tmp_path / "runs.jsonl", recordings(120)), tmp_path / "model", ("--tenant", "files")
    heptad("train", "termination", "--data", runs, "--out", folder, "--promote", *tenant)
    assert "Version 1 " in heptad("models", "add", folder, *tenant).stdout
    (folder / "model.npz").write_bytes(b"PK")
    assert "model.npz is damaged" in heptad("models", "add", folder, *tenant, code=1).stderr
    [_, row] = heptad("models", "list", *tenant).stdout.splitlines()
    assert row.endswith("in service")
    heptad("models", "report", "termination", 1, "--out", tmp_path / "report.html", *tenant)
    assert (tmp_path / "report.html").read_text() == (folder / "report.html").read_text()
    stack.call(roll_back(stack.store, "files", "termination", "*", "a test"))
