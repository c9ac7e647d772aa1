"""What the harness only imitates: locks and quotas in Redis, and results too large for a journal."""

import pytest

from heptad import Agent, PlanStep, Playbook, Toolset

WHO = {"name": "${goal.name}"}


@pytest.fixture(scope="module")
def agent(stack):
    doors = Toolset("doors")

    @doors.tool(effect="read")
    def banned() -> list[str]:
        """List who may not come in."""
        return [f"visitor{number}" for number in range(40_000)]

    @doors.tool(effect="write", approval=True, quota_per_day=2)
    def admit(name: str) -> str:
        """Let someone in."""
        return name

    def playbook(verb, *steps, **options):
        return Playbook(name=verb, match=[rf"{verb} (?P<name>\w+)"], steps=steps, answer="In.", **options)

    screened = PlanStep("list", "banned"), PlanStep("enter", "banned", when="!(goal.name in steps.list)")
    playbooks = [playbook("admit", PlanStep("enter", "admit", WHO), locks=["door"]), playbook("screen", *screened)]
    return Agent("doorman", model="ollama:unused", tools=[doors], playbooks=playbooks)


def test_a_lock_is_held_through_an_approval_and_a_quota_is_reserved(agent):
    first, second = agent.run_sync("admit ann"), agent.start_sync("admit bo")
    assert first.reviews[0].decide_sync("approve").output == "In."
    second = second.wait_sync()
    [ended] = [event["at"] for event in first.events_sync() if event["type"] == "stopped"]
    [asked] = [event["at"] for event in second.events_sync() if event["type"] == "review_opened"]
    assert asked >= ended
    assert second.reviews[0].decide_sync("approve").output == "In."
    third = agent.run_sync("admit cy")
    assert third.status == "failed" and "too few calls left" in third.stop.message


def test_only_a_wait_that_would_close_a_circle_is_refused(stack):
    def ask(op, run, *locks):
        request = {"op": op, "run": f"circle:{run}", "plan": 1, "locks": locks, "quotas": []}

        async def send():
            return await stack.store.partitions[0].call(request)

        return stack.call(send())

    assert [ask("reserve_plan", run, run.upper()) for run in "abc"] == [["held"]] * 3
    assert ask("reserve_plan", "a~c1", "A") == ["held"]
    assert ask("reserve_plan", "a~c2~c1", "B") == ask("reserve_plan", "b~c1", "C") == ["locked"]
    assert ask("reserve_plan", "c~c1", "A") == ["deadlock"]
    ask("release_plan", "b~c1")
    assert ask("reserve_plan", "c~c2", "A") == ["locked"]
    for run in "abc":
        ask("release_plan", run)


def test_no_condition_is_judged_by_the_beginning_of_a_huge_result(agent):
    run = agent.run_sync("screen visitor39999")
    assert run.status == "failed" and "cannot be worked out" in run.stop.message
