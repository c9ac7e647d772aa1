"""What Heptad promises, whatever fails. The ledger checks for itself that nothing is done twice."""

from collections import Counter

import msgspec

from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.state import Turn
from heptad.core.view import child_id
from heptad.store.store import run_key
from simulation.ledger import entry
from simulation.people import CONVERSATION, TENANT
from simulation.schedule import Violation
from simulation.workload import CONTRACTS, UNDO, rules_of

decode_turn = msgspec.json.Decoder(Turn).decode
_PERMANENT_KEYS = {"leases", "queued", "registry:latest"}


def effect_is_authorised(world, call):
    journal = world.journal(run_key(call.tenant, call.run))
    row = journal[call.position] if call.position < len(journal) else None
    if not (type(row) is e.Called and row.tool == call.tool):
        raise Violation(f"no effect without a durable entry: {call.tool} at {call.position} of {call.run}")
    allowed, approved = journal[row.step].arguments, False
    for event in journal[row.step : call.position]:
        if type(event) is e.Reviewed and event.decision == "approve":
            asked = journal[event.call]
            if (asked.step, asked.kind) == (row.step, "approval"):
                allowed, approved = event.arguments or allowed, True
    guarded = any(type(event) is e.Guarded and event.tool == call.tool for event in journal[: call.position])
    if call.arguments != allowed or ((guarded or CONTRACTS[call.tool].approval) and not approved):
        raise Violation(f"no effect without its approval: {call.tool} at {call.position} of {call.run}")


def claim_is_the_owner_s(world, op):
    """A claim that is sent again may be granted again, whoever owns the run by then."""
    if op["claimant"] not in world.claims and world.store.peek("HGET", f"run:{op['run']}", "token") != op["token"]:
        raise Violation(f"a replaced owner starts no effect: {op['call']} of {op['run']}")
    world.claims.add(op["claimant"])


def journal_refolds(world, owned):
    if fold(world.journal(owned.key)[: owned.state.version]) != owned.state:
        raise Violation(f"the journal refolds to its owner's state: {owned.key}")


def at_the_end(world):
    _no_run_is_stuck(world)
    journals = {run: world.journal(run) for run in world.archive}
    states = {run: fold(journal) for run, journal in journals.items()}
    _no_run_is_lost(world, journals, states)
    for run, journal in journals.items():
        _one_result_per_call(run, journal, states[run])
    _effects_are_accounted_for(world, states.values())
    _turns_are_in_order(world, [states[run] for run in world.accepted if world.accepted[run]])
    _nothing_is_left(world)


def _no_run_is_stuck(world):
    for key in world.store.lasting_keys():
        if key.startswith("run:"):
            raise Violation(f"every run ends and is archived: {key} is left with {world.store.peek('HGETALL', key)}")


def _no_run_is_lost(world, journals, states):
    children = [
        child_id(run, position)
        for run, journal in journals.items()
        for position, event in enumerate(journal)
        if type(event) is e.Spawned and _was_committed_open(journal, position)
    ]
    for run in (*world.accepted, *children):
        if run not in states or not states[run].stop:
            raise Violation(f"no accepted run is lost: {run}")


def _was_committed_open(journal, position):
    """A child that is withdrawn may never have been made."""
    return not any(type(event) is e.Withdrawn and event.call == position for event in journal)


def _one_result_per_call(run, journal, state):
    closings = (e.Replied, e.AskFailed, e.Reviewed, e.Withdrawn, e.Returned)
    closed = Counter(event.call for event in journal if type(event) in closings)
    late = Counter(event.call for event in journal if type(event) is e.Returned and event.late)
    for position, event in enumerate(journal):
        if isinstance(event, e.Row) and not 1 <= closed[position] <= 1 + min(1, late[position]):
            raise Violation(f"one result per call: {position} of {run} has {closed[position]}")
    if sorted(event.step for event in journal if type(event) is e.Settled) != list(state.steps):
        raise Violation(f"one result per call: a step of {run} is not settled exactly once")
    asked = [call["id"] for message in state.messages for call in message.get("tool_calls", ())]
    answered = [message["tool_call_id"] for message in state.messages if message["role"] == "tool"]
    if asked != answered or len(set(asked)) < len(asked):
        raise Violation(f"one result per call: the model of {run} asked {asked} and was told {answered}")


def _effects_are_accounted_for(world, states):
    done, admitted_possible = set(), set(world.reviewers.could_not_tell)
    for state in states:
        for step in state.steps.values():
            if step.effect != "read" and step.plan.same_as is None and step.via != "delegate":
                key = state.key(state.steps[step.plan.about] if step.via == UNDO else step)
                if step.succeeded:
                    done.add(entry(key, step.via))
                elif step.effect == "idempotent" and step.touched:
                    admitted_possible.add(entry(key, step.via))
    if hidden := world.ledger.applied.keys() - done - admitted_possible:
        raise Violation(f"every write is recorded or put to a person: {sorted(hidden)}")
    if invented := done - world.ledger.applied.keys():
        raise Violation(f"what is recorded as done was done: {sorted(invented)}")


def _turns_are_in_order(world, states):
    began = [state for state in states if state.began]
    if not began:
        return
    [(_, turns)] = world.execute("checker", [{"op": "turns", "conversation": CONVERSATION, "most": 100}])
    stored = [decode_turn(turn).messages[0]["content"] for turn in turns]
    expected = [state.request.input for state in began]
    if rules_of(world.agent.definition).definition.overtake_reviews:
        stored, expected = sorted(stored), sorted(expected)
    elif (seen := [state.began.history[1] for state in began]) != list(range(len(began))):
        raise Violation(f"each turn sees all those before it: {expected} saw {seen}")
    if stored != expected:
        raise Violation(f"turns appear once and in order: {stored} instead of {expected}")


def _nothing_is_left(world):
    store = world.store
    left = sorted(set(store.lasting_keys()) - _PERMANENT_KEYS)
    if (
        left
        or store.peek("HGET", "queued", TENANT) != "0"
        or store.peek("HGET", f"conversation:{CONVERSATION}", "active")
    ):
        raise Violation(f"nothing is left behind: {left or 'a count of queued runs, or a turn'}")
