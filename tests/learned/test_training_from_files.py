import gzip
import json
import re
from unittest.mock import AsyncMock

import numpy as np
import pytest
from helpers import heptad
from learned_data import TOOLS, decisions, recordings, toolset, write, write_tools

from heptad import Agent, Termination
from heptad.core.config import Config
from heptad.core.learned_policy import ModelInService
from heptad.errors import BadRequest
from heptad.models.evaluation import as_html
from heptad.models.files import read_decisions, read_runs, read_tools
from heptad.models.folders import read_model
from heptad.models.kinds import TrainingOptions, train
from heptad.models.router.model import Router
from heptad.models.splitting import folds_of
from heptad.models.termination.model import Terminator, checkpoints
from heptad.models.termination.service import TerminatorService
from heptad.testing import Harness, RecordedModel


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Both kinds, trained by the commands."""
    folder = tmp_path_factory.mktemp("learned")
    tools, lines = write_tools(folder / "tools.json"), list(recordings(240))
    packed = folder / "more.jsonl.gz"
    packed.write_bytes(gzip.compress(write(folder / "more", lines[120:]).read_bytes()))
    heptad("train", "termination", "--data", write(folder / "runs", lines[:120]), packed, "--out", folder / "t")
    heptad("train", "router", "--data", write(folder / "asks", decisions(200)), "--tools", tools, "--out", folder / "r")
    return folder


def trained(kind, folder, lines, rival=None):
    file = [write(folder / "given.jsonl", lines)]
    examples = read_decisions(file, read_tools([folder / "tools.json"])) if kind == "router" else read_runs(file)
    return train(kind, examples, rival, TrainingOptions(), lambda _: None)


def unlabelled(lines):
    return [{"id": line["id"], "messages": line["messages"]} for line in lines]


def test_a_router_learns_what_descriptions_do_not_say(folder):
    new = decisions(30, seed=1)
    printed = heptad(
        "predict", "router", "--model", folder / "r", "--data", write(folder / "x", unlabelled(new))
    ).stdout
    predicted = [json.loads(line) for line in printed.splitlines()]
    assert [(each["id"], each["tools"][:1]) for each in predicted] == [(each["id"], each["gold"]) for each in new]
    scored = heptad("eval", "router", "--model", folder / "r", "--data", write(folder / "y", new), "--json")
    methods = json.loads(scored.stdout)["tables"]["method"]
    assert methods["this model"]["recall@3"] == 1 and methods["untrained"]["recall@3"] < 0.6


def test_a_router_ranks_a_tool_that_it_never_saw(folder):
    catalogue = read_tools(
        [write_tools(folder / "new.json", TOOLS | {"forecast": "查询天气预报, the weather forecast."})]
    )
    lines = [{"messages": [{"role": "user", "content": text}]} for text in ("What weather is coming?", "明天天气如何")]
    asked = list(read_decisions([write(folder / "x", lines)], catalogue, labelled=False))
    assert Router.load(*read_model(folder / "r")).rank(asked, 1) == [["forecast"]] * 2


def test_a_termination_model_stops_the_runs_that_fail(folder):
    new = list(recordings(30, seed=1))
    printed = heptad("predict", "termination", "--model", folder / "t", "--data", write(folder / "x", unlabelled(new)))
    expected = [{"id": each["id"], "stop_at": None if each["success"] else 5} for each in new]
    assert [json.loads(line) for line in printed.stdout.splitlines()] == expected


def test_features_depend_on_nothing_after_the_step():
    messages = next(recordings(1))["messages"]
    indexes, rows = checkpoints(messages)
    assert len(indexes) == 5
    for index, row in zip(indexes, rows, strict=True):
        assert np.array_equal(checkpoints(messages[: index + 1])[1][-1], row)


@pytest.mark.parametrize(("kind", "baseline"), [("r", "BM25"), ("t", "3 identical calls")])
def test_the_report_has_curves_baselines_and_importance(folder, kind, baseline):
    page = (folder / kind / "report.html").read_text()
    assert baseline in page and "<polyline" in page and re.search("Feature importance.*<rect x=", page)


def test_names_in_a_report_stay_text(folder):
    lines = [line | {"set": "<script>", "model": "<img>"} for line in recordings(120)]
    page = as_html(trained("termination", folder, lines).evaluation)
    assert "&lt;script&gt;" in page and "<script>" not in page and "<img>" not in page


def test_a_task_is_in_one_fold():
    tasks = [f"task {n % 17}" for n in range(100)]
    assert len(set(zip(tasks, folds_of(tasks), strict=True))) == 17 and set(folds_of(tasks)) == set(range(5))


@pytest.mark.parametrize(
    ("kind", "lines", "message"),
    [
        ("termination", [], "there are no runs"),
        ("termination", list(recordings(12)), "at least 50 successful runs, and there are 8"),
        ("termination", [line for line in recordings(120) if line["success"]], "All 80 runs succeeded"),
        ("termination", unlabelled(recordings(2)), "line 1 has no `success`"),
        ("termination", [{"messages": "hello"}], "line 1, is not one JSON object"),
        ("router", decisions(10), "at least 50 decisions, and there are 10"),
        ("router", [line | {"gold": ["get_order"]} for line in decisions(60)], "Every decision chose get_order"),
        ("router", [line | {"task_id": 1} for line in decisions(60)], "at least 10 different tasks"),
        ("router", [line | {"gold": ["fly"]} for line in decisions(60)], "'fly' is not among the tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_that_cannot_teach_is_refused(folder, kind, lines, message):
    with pytest.raises(BadRequest, match=message):
        trained(kind, folder, lines)


@pytest.mark.parametrize("kind", ["router", "termination"])
def test_a_model_must_beat_the_one_in_service_on_data_new_to_both(folder, kind):
    make, (rival, _) = decisions if kind == "router" else recordings, read_model(folder / kind[0])
    assert "new to the model in service" in trained(kind, folder, make(200), rival).evaluation.objection
    assert "the model in service" in trained(kind, folder, make(200, seed=2), rival).evaluation.objection


def test_a_stricter_limit_on_false_stops_needs_more_runs(folder):
    options = "--data", write(folder / "few", recordings(120)), "--out", folder / "s", "--max-false-stops", 0.005
    assert "at least 200 successful runs" in heptad("train", "termination", *options, code=1).stderr


def test_a_damaged_or_wrong_file_is_named(folder):
    data, _ = read_model(folder / "t")
    flips = (data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :] for at in range(100, len(data) // 2, 97))
    for damaged in (b"", b"hello", data[:-30], *flips):
        try:
            model = Terminator.load(damaged, "the file")
        except BadRequest as error:
            assert "the file is damaged" in str(error)
        else:  # some of a zip's bytes mean nothing
            assert model.dump() == data
    with pytest.raises(BadRequest, match="is a termination model, not a router model"):
        Router.load(data, "the file")


def test_a_live_run_is_scored_as_its_recording_is_even_if_the_actor_forgets_it(folder, monkeypatch):
    model, service = Terminator.load(*read_model(folder / "t")), TerminatorService(None)
    monkeypatch.setattr("heptad.models.termination.service.load_version", AsyncMock(return_value=model))
    rows, judge = [], model.judge
    monkeypatch.setattr(model, "judge", lambda batch: rows.extend(batch) or judge(batch))

    async def forgetful(call):
        if len(rows) == 2:
            service._watches.clear()
        return await service.answer(call)

    recorded = RecordedModel(next(recordings(1))["messages"])
    agent = Agent("a", model=recorded, tools=[toolset()], termination=Termination(exempt=1))
    config = Config(models=(ModelInService(kind="termination", version=1),))
    with Harness(agent, services={"terminator": forgetful}, config=config) as harness:
        state = harness.state(harness.run_sync("go"))
    assert [advice.value is None for advice in state.advice["terminator"]].count(True) == 1
    assert np.array_equal(rows, checkpoints([{"role": "system", "content": ""}, *state.messages])[1])
