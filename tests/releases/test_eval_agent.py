import json
import runpy

from helpers import heptad, until

CASES = """
- name: refunds a late order
  input: ORD-1
  tools: {refund: paid}
  expect: ["output == 'paid'"]
- input: ORD-2
  expect: ["output == 'refunded by 1'"]
"""


def test_cases_give_an_exit_status_and_run_no_effect_unless_told_to(app):
    (cases := app.file.with_name("cases.yaml")).write_text(CASES)
    command = ("eval", "agent", app.write("1"), "--cases", cases)
    scored = heptad(*command, code=1)
    assert "1 of 2 passed" in scored.stdout, scored.stderr
    assert "FAIL ORD-2" in scored.stdout and "refund has effects" in scored.stdout
    assert app.ledger.read_text() == ""

    scored = heptad(*command, "--effects", "--json")
    assert json.loads(scored.stdout)["score"] == 1
    assert app.ledger.read_text() == "1 ORD-2\n"


def test_a_mistake_in_a_case_is_given_by_line(app):
    (cases := app.file.with_name("cases.yaml")).write_text(CASES.replace("output == 'paid'", "answer == 'paid'"))
    refused = heptad("eval", "agent", app.write("1"), "--cases", cases, code=1)
    assert "cases.yaml" in refused.stderr and "5" in refused.stderr
    assert "answer" in refused.stderr


def test_archived_runs_are_rehearsed_with_no_tool_run(stack, app):
    run = runpy.run_path(str(app.write("1")))["agent"].run_sync("ORD-3")
    until(lambda: stack.call(stack.store.archive.query("SELECT 1 FROM heptad.runs WHERE id = %s", [run.id])))
    assert "1 of 1 passed" in heptad("eval", "agent", app.write("2"), "--archived", 1).stdout
    scored = heptad("eval", "agent", app.write("3", "look"), "--archived", 1, code=1)
    assert "It never called refund." in scored.stdout
    assert app.ledger.read_text() == "1 ORD-3\n"
