"""`heptad replay`, as a user runs it."""

import gzip
import json

import pytest
from helpers import heptad

from heptad.testing import call

ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in ("find", "cancel")]
ASK, ANSWER = {"role": "user", "content": "Where is A? 在哪里"}, {"role": "assistant", "content": "Shipped."}


def step(tool="find", result="shipped", **arguments):
    return [call(tool, **arguments or {"id": "A"}), {"role": "tool", "tool_call_id": "", "content": result}]


RECORDINGS = {
    "two turns": ([{"role": "system", "content": "Be brief."}, ANSWER, ASK, *step(), ANSWER, ASK, ANSWER, ASK], True),
    "loop": ([ASK, *step() * 5, ANSWER], True),
    "errors": ([ASK, *(m for id in "ABC" for m in step(result="Error: closed", id=id)), ANSWER], False),
    "not on offer": ([ASK, *step("cancel") * 3, ANSWER], False),
    "cut short": ([ASK, *step()], True),
    "empty answer": ([ASK, {"role": "assistant", "content": ""}], None),
}
REASONS = {
    "two turns": ["completed", "completed"],
    "loop": ["no_progress"],
    "errors": ["repeated_failure"],
    "not on offer": ["unknown_tool"],
    "cut short": ["recording_ended"],
    "empty answer": ["answer_refused"],
}
LINES = [
    json.dumps({"id": id, "task_id": 7, "tools": ["find"], "messages": messages, "success": success})
    for id, (messages, success) in RECORDINGS.items()
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    return tmp_path


def replay(file, *options, code=0):
    out = file.with_name("out.jsonl")
    done = heptad("replay", file, "--out", out, *options, code=code)
    return done, {each["id"]: each for each in map(json.loads, out.read_text().splitlines() if out.exists() else ())}


def test_every_run_ends_by_name_and_is_archived_with_its_recordings_outcome(stack, folder):
    file = folder / "runs.jsonl.gz"
    file.write_bytes(gzip.compress("\n".join(LINES).encode()))
    done, replayed = replay(file, "--json", "--tenant", "replayed")
    assert {id: each["reasons"] for id, each in replayed.items()} == REASONS
    summary = json.loads(done.stdout)
    assert (summary["archived"], summary["successful"], summary["stopped"]) == (7, 3, {"no_progress": 1})
    outcomes = stack.call(stack.store.archive.query("SELECT id, good FROM heptad.outcomes WHERE tenant = 'replayed'"))
    assert dict(outcomes) == {run: each["success"] for each in replayed.values() for run in each["runs"]}


def test_bad_lines_are_reported_by_number_and_the_others_go_on(folder):
    stray = {"role": "tool", "tool_call_id": "x", "content": ""}
    bad = [{"messages": [ANSWER]}, {"messages": [ASK, stray]}, {"messages": [ASK, ANSWER], "tools": ["fly"]}, []]
    file = folder / "runs.jsonl"
    file.write_text("\r\n".join(['{"messages": [', "", *map(json.dumps, bad), *LINES]), encoding="utf-8-sig")
    done, replayed = replay(file, "--in-process", code=1)
    assert "stopped 1 of 3 successful" in done.stdout
    assert [number for number in range(1, 13) if f"line {number}:" in done.stderr] == [1, 3, 4, 5, 6]
    assert {id: each["reasons"] for id, each in replayed.items()} == REASONS


def test_a_missing_tools_file_says_what_to_give(tmp_path):
    (tmp_path / "runs.jsonl").write_text(LINES[0])
    done, _ = replay(tmp_path / "runs.jsonl", code=1)
    assert "--tools" in done.stderr
