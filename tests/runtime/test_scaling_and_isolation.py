"""Instances follow the backlog, and hand over their runs before they stop."""

from helpers import until
from ledger_tools import WHOLE, shop
from puppet import call, events, results, script, turn

from heptad import Agent
from heptad.runtime.plan import Slot, emptiest


def test_instances_grow_to_their_maximum_and_drain_with_no_call_repeated(case, faults, model, puppet, clerk):
    agent = Agent("elastic", model=model, tools=[shop], routing=WHOLE, runs_per_instance=2, max_instances=3)
    gates = [case.gate() for _ in range(20)]  # more than one instance takes
    turns = [turn(call("pay", label=str(number)), gate=gate) for number, gate in enumerate(gates)]
    runs = [case.start(each, agent=agent) for each in turns]
    until(lambda: all(gate.arrivals() for gate in gates) and len(faults.instances(agent)) == 3)
    assert len(faults.instances(clerk)) <= 2

    held = list({faults.owner(run): number for number, run in enumerate(runs)}.values())[:2]
    assert len(held) == 2
    for number in set(range(20)).difference(held):
        gates[number].open()
    until(lambda: len(faults.instances(agent)) == 2)  # the idle one has gone, and another waits for its model call
    case.open_gates()

    assert [results(run.wait_sync()) for run in runs] == [[f"paid {number}"] for number in range(20)]
    assert sorted(map(int, case.lines())) == list(range(20))
    assert [len(puppet.prompts[script(each, case=case.name)]) for each in turns] == [2] * 20
    assert any(events(runs[number], "resumed") for number in held)
    until(lambda: len(faults.instances(agent)) == 1)


def test_an_isolated_run_has_a_process_that_no_other_run_ever_uses(case, faults, model):
    agent, owners = Agent("hermit", model=model, isolation="run", max_instances=2), []
    gates = [case.gate() for _ in range(3)]
    runs = [case.start(turn(gate=gate), agent=agent) for gate in gates]
    until(lambda: gates[0].arrivals() and gates[1].arrivals())
    assert not gates[2].arrivals()
    for run, gate in zip(runs, gates, strict=True):
        gate.reached()
        owners.append(faults.owner(run))
        gate.open()
        assert run.wait_sync().status == "succeeded"

    assert len(set(owners)) == 3
    until(lambda: not set(owners) & set(faults.actors("Instance")))


def test_each_node_gets_one_replica_before_any_gets_two():
    placed = {Slot("archiver"): "b", Slot("memory"): "b", Slot("router"): "b", Slot("terminator"): None}
    for slot in (Slot(role, "clerk", "d", number) for number in range(3) for role in ("instance", "executor")):
        placed[slot] = emptiest(["a", "b", "c"], slot, placed)
    for role in ("instance", "executor"):
        assert sorted(node for slot, node in placed.items() if slot.role == role) == ["a", "b", "c"]
