"""A run outlives the code that began it, and a fork never repeats a write unasked."""

import gc
import subprocess
import sys

from ledger_tools import note
from puppet import call, error_codes, results

from heptad import Agent, RunContext, tool


def shipper(model, release):
    async def ship(ctx: RunContext, parcel: int) -> None:
        note(ctx, f"{parcel} by release {release}")

    async def ship_insured(ctx: RunContext, parcel: int, insurance: int) -> None:
        note(ctx, f"{parcel} insured for {insurance}")

    shipping = tool(
        ship if release < 3 else ship_insured, effect="write", name="ship", description="Ship.", approval=True
    )
    return Agent("shipper", model=model, tools=[shipping])


def test_an_approval_runs_newer_code_if_its_contract_fits_and_otherwise_asks_again(case, model):
    first, second = (case.run(call("ship", parcel=parcel), agent=shipper(model, 1)).id for parcel in (1, 2))

    def approve_under(release, run):
        gc.collect()  # a deployment is held for as long as its agent exists
        return shipper(model, release).get_sync(run).reviews[0].decide_sync("approve")

    assert approve_under(2, first).status == "succeeded"
    [change] = approve_under(3, second).reviews
    assert (change.kind, "insurance" in change.question) == ("contract", True)
    assert case.lines() == ["1 by release 2"]
    assert change.decide_sync("approve", arguments={"insurance": 50}).status == "succeeded"
    assert case.lines() == ["1 by release 2", "2 insured for 50"]


NOTEBOOK = """
import asyncio
from heptad import Agent, tool
from heptad.testing import ScriptedModel, call

@tool(effect="read")
def quote() -> int:
    "Give the price."
    return price

agent = Agent("quoter", model=ScriptedModel(call("quote"), lambda asked: asked.messages[-1]["content"]), tools=[quote])

async def cell():
    print(agent.run_sync("How much?").output)

for price in (1, 2):
    asyncio.run(cell())
"""


def test_a_notebook_s_tools_see_what_later_cells_changed_and_run_sync_works_inside_its_loop(stack, tmp_path):
    ran = subprocess.run([sys.executable, "-"], input=NOTEBOOK, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.split() == ["1", "2"], ran.stderr


def test_a_fork_keeps_earlier_results_repeats_reads_and_asks_before_each_write(case):
    original = case.run(call("pay", label="a"), call("look", label="look"), call("pay", label="b"))
    [review] = original.fork_sync(turn=2).reviews
    assert (review.kind, review.arguments) == ("approval", {"label": "b"})

    fork = review.decide_sync("reject")
    assert (results(fork)[:2], error_codes(fork)[2]) == (["paid a", "seen"], "rejected")
    assert case.lines() == ["a", "look", "b", "look"]


def test_a_fork_of_an_archived_run_writes_again_only_once_approved(case, faults, puppet):
    original = case.run(call("pay", label="a"))
    faults.archived(original)
    [review] = original.fork_sync(instructions="Be brief.").reviews
    assert case.lines() == ["a"]
    assert results(review.decide_sync("approve")) == ["paid a"]
    assert case.lines() == ["a", "a"]


def test_a_cancelled_fork_does_not_undo_the_original_s_writes(case):
    original = case.run(call("book", label="a"), call("book", label="b"))
    assert original.fork_sync(turn=2).cancel_sync().status == "cancelled"
    assert case.lines() == ["book a", "book b"]
