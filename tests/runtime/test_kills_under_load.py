"""No accepted run is lost and no write is repeated, whichever process dies."""

import pytest
from helpers import until
from puppet import call, events, results, turn

from heptad import Agent

RUNS = 60


@pytest.mark.parametrize("victim", ["instance", "executor", "supervisor", "archiver", "redis", "postgres"])
def test_a_kill_under_load_loses_nothing_and_repeats_nothing(case, faults, victim):
    writing, thinking, flood = case.gate(), case.gate(), case.gate()
    runs = [case.start(call("pay", label="0", gate=writing)), case.start(turn(call("pay", label="1"), gate=thinking))]
    runs += [case.start(turn(call("pay", label=str(n)), gate=flood)) for n in range(2, RUNS)]
    find = {
        "instance": lambda: faults.owner(runs[0]),
        "executor": writing.reached,
        "supervisor": lambda: until(lambda: faults.actors("Supervisor"))[0],
        "archiver": lambda: until(lambda: faults.actors("Archiver"))[0],
    }
    writing.reached()
    pid = find[victim]() if victim in find else faults.service(victim)
    flood.open()
    until(lambda: len(case.lines()) > 1)
    faults.kill(pid)
    case.open_gates()

    for number, run in enumerate(runs):
        for review in (run := run.wait_sync()).reviews:
            assert (victim, review.kind) == ("executor", "uncertain")
            run = review.decide_sync("done" if str(number) in case.lines() else "not_done")
        assert run.status == "succeeded"
    assert sorted(map(int, case.lines())) == list(range(RUNS))
    assert all(map(faults.archived, runs))


def test_closed_database_connections_during_a_model_call_are_opened_again(case, faults):
    faults.archived(case.run())
    gate = case.gate()
    run = case.start(turn(call("pay", label="a"), gate=gate))
    gate.reached()
    assert faults.redis.client_kill_filter(_type="normal") + faults.redis.client_kill_filter(_type="pubsub")
    assert faults.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE application_name = 'heptad' AND pid <> pg_backend_pid()"
    )
    gate.open()

    assert results(run.wait_sync()) == ["paid a"]
    assert faults.archived(run)
    assert case.lines() == ["a"]


def test_runs_go_on_while_postgres_is_away_and_the_archive_catches_up(case, faults):
    postgres = faults.processes()[faults.service("postgres")]
    with faults.suspended(postgres.pid), faults.suspended(*(child.pid for child in postgres.children())):
        runs = [case.run(call("pay", label=str(n))) for n in range(5)]
        assert [faults.header(run)["status"] for run in runs] == ["succeeded"] * 5
        faults.kill(postgres.pid)
    assert all(map(faults.archived, runs))


def test_a_run_that_keeps_killing_its_owner_is_tried_alone_and_then_fails_by_name(case, faults, model):
    agent, gate = Agent("poisoned", model=model, max_instances=1), case.gate()
    poison = case.start(turn(gate=gate), agent=agent)
    bystander_gate = case.gate()
    bystander = case.start(turn(gate=bystander_gate), agent=agent)
    bystander_gate.reached()
    killed = []

    def next_owner():
        owner = until(lambda: (pid := faults.owner(poison)) not in killed and pid)
        until(lambda: len(events(poison, "resumed")) >= len(killed))
        return owner

    for _ in range(3):
        killed.append(next_owner())
        until(lambda: faults.owner(bystander) == killed[-1])
        faults.kill(killed[-1])
    until(lambda: faults.header(poison).get("deaths") == "3")
    alone = next_owner()
    assert faults.owner(bystander) != alone
    assert faults.owner(case.start(turn(gate=bystander_gate), agent=agent)) != alone
    bystander_gate.open()
    assert bystander.wait_sync().status == "succeeded"
    assert faults.owner(poison) == alone
    faults.kill(alone)

    assert poison.wait_sync().stop.reason == "crashed_owner"
