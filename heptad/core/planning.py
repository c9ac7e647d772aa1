"""Following a plan: each of its steps becomes an ordinary step once those that it needs are done."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import dropwhile

import msgspec

from heptad.core import events as e
from heptad.core import provenance, routing, verify
from heptad.core.conditions import expressions_in, holds, names, render, vet, vet_growth
from heptad.core.decisions import memory
from heptad.core.decisions.goal import choose_playbook, inputs_of
from heptad.core.decisions.tools import refused, under_earlier_key
from heptad.core.people import in_question
from heptad.core.plans import Fallback, PlanStep, Playbook, check_literals, check_steps
from heptad.core.routing_tools import matching
from heptad.core.rules import RESERVE, Rules
from heptad.core.schema import checker
from heptad.core.state import RunState, Step
from heptad.core.stops import stop
from heptad.core.values import Failure, Json, Outcome, as_text
from heptad.errors import DefinitionError

MODEL_MAY_NAME = ("goal", "steps", "today")  # the context stays hidden from it
_SHOWN_PER_STEP = 3


def follow(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    pursuit = state.pursuit
    if in_question(state) or pursuit.draft_at:
        return
    if not pursuit.plans:
        if state.steps or state.turns:
            return  # a playbook that came to fit later would know nothing of what has been done
        if playbook := choose_playbook(state, rules):
            yield from adopt(state, rules, e.PlanMade(now, playbook.steps, "the request fits it", playbook.name))
        elif rules.definition.planning == "planned":
            yield from _ask_for_plan(state, rules, now)
        return
    if (reserving := _reservation(state)) and not reserving.succeeded:
        if reserving.phase == "settled":
            yield _give_up(reserving, now)
        return
    failed = yield from _advance(state, rules, now)
    if state.open_steps or state.pending or state.stopping:
        return
    unfinished = any(each.id not in pursuit.step_results() for each in pursuit.plans[-1].steps)
    if (failed or (unfinished and pursuit.doubted)) and _may_replan(state, rules, failed):
        yield from _ask_for_plan(state, rules, now)
    elif failed:
        yield _give_up(failed, now)
    elif not unfinished and (playbook := _playbook(state, rules)) and playbook.answer:
        try:
            answer = render(playbook.answer, state.facts())
        except ValueError as error:
            yield e.Stopping(now, stop("plan_failed", f"The answer of playbook {playbook.name} failed: {error}"))
        else:
            yield from verify.draft(
                state, rules, answer if rules.definition.output_schema else as_text(answer), "plan", now
            )


def _ask_for_plan(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    """Memory and the router are consulted first, as before any turn."""
    for adviser in (memory, routing):
        if adviser.applies(rules):
            yield from adviser.seek(state, rules, now)
    if not state.pending:
        yield e.Asked(now, purpose="plan")


def tools_for_plan(state: RunState, rules: Rules) -> tuple[list[str], int]:
    """Those to show, and how many more there are. A planner cannot search, so the best matches are shown too."""
    allowed = [name for name in rules.offered if may_plan(rules, name)]
    routed = [rules.contracts[name] for name in allowed if name in rules.routes]
    most = max(rules.definition.routing.above or 0, _SHOWN_PER_STEP * rules.limits.max_plan_steps)
    if len(routed) <= most:
        return allowed, 0
    chosen = {*routing.kept(state), *matching(state.request.input, routed)[:most]}
    shown = [name for name in allowed if name in chosen or name not in rules.routes]
    return shown, len(allowed) - len(shown)


def adopt(state: RunState, rules: Rules, plan: e.PlanMade) -> Iterator[e.Event]:
    """Locks and quotas are taken first and all at once, so a run holds none of its own while it waits."""
    now = plan.at
    yield plan
    playbook = _playbook(state, rules)
    quotas = {
        tool: [count, per_day]
        for tool, count in Counter(each.tool for each in plan.steps).items()
        if (per_day := rules.policy(tool).quota_per_day)
    }
    try:
        locks = sorted({as_text(lock) for lock in render(playbook.locks, state.facts())}) if playbook else []
    except ValueError as error:
        yield e.Stopping(now, stop("plan_failed", f"A lock of playbook {plan.playbook} has no name: {error}"))
        return
    if locks or quotas:
        wanted = {"plan": len(state.pursuit.plans), "locks": locks, "quotas": quotas}
        yield e.Planned(now, RESERVE.name, wanted, by="runtime")


def stand_in(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    """When no model answers. The playbook knows nothing of earlier effects, so after any, its own need approval."""
    playbook, inputs = choose_playbook(state, rules, standby=True), state.pursuit.inputs
    if playbook is None or state.pursuit.plans or state.pursuit.draft_at:
        return
    declared = rules.definition.inputs
    if any(
        inputs.get(name) is None and (name not in declared or declared[name].required) for name in inputs_of(playbook)
    ):
        return
    if any(_had_effect(rules, step) for step in state.steps.values()):
        for tool in sorted(_effects(rules, playbook.steps)):
            yield e.Guarded(now, tool, "this run has had effects already")
    yield from adopt(state, rules, e.PlanMade(now, playbook.steps, "no model answered", playbook.name))


def read_plan(state: RunState, rules: Rules, answer: Json, now: int) -> e.PlanMade | str:
    """The model's plan, or what is wrong with it. A later plan keeps the locked steps, and redoes no effect."""
    pursuit = state.pursuit
    done = pursuit.step_results()
    locked = [each for plan in pursuit.plans[-1:] for each in plan.steps if each.locked and each.id not in done]
    earlier = [each for plan in pursuit.plans for each in plan.steps]
    spent = {name for name, step in pursuit.named.items() if _had_effect(rules, step)}
    closed = {each.tool for each in locked} | _effects(rules, (each for each in earlier if each.id in spent))
    passed_over = _effects(rules, (each for each in earlier if each.id in pursuit.skipped))
    closed |= passed_over - {each.tool for each in earlier if each.id not in done}
    try:
        steps = msgspec.convert(answer["steps"], tuple[PlanStep, ...])
        for each in steps:
            for source in each.expressions():
                known = dict.fromkeys(MODEL_MAY_NAME) | {"goal": {"properties": pursuit.inputs}}
                vet(source, known, condition=source == each.when)
                vet_growth(source)
            for call in each.calls():
                _check_call(state, rules, call, closed)
        check_steps([*steps, *locked], done, rules.limits.max_plan_steps, rules.limits.max_plan_depth, "steps")
    except (msgspec.ValidationError, DefinitionError) as error:
        return str(error)
    return e.PlanMade(now, (*steps, *locked), "the plan before it failed" if pursuit.plans else "no playbook fits")


def refusal(state: RunState, rules: Rules, step: Step) -> Failure | None:
    """After a plan the model writes the answer. It may not redo an effect of the plan, or do one that was skipped."""
    plans = state.pursued.plans if state.pursued and step.plan.by == "model" and step.is_action else ()
    if plans and step.via in _effects(rules, (each for plan in plans for each in plan.steps)):
        return refused("forbidden", f"The plan has already dealt with {step.via}. Do not call it.")
    return None


def may_plan(rules: Rules, tool: str) -> bool:
    """A plan may pass through several of a role's states, and each step is checked again when it starts."""
    role = rules.definition.role
    return tool in rules.offered and (role is None or any(role.allows(at, tool) for at in role.states))


def _check_call(state: RunState, rules: Rules, call: PlanStep | Fallback, closed: set[str]) -> None:
    if not may_plan(rules, call.tool):
        raise DefinitionError(f"There is no tool named {call.tool!r}.")
    if call.tool in closed:
        raise DefinitionError(f"{call.tool} is done already or locked, so the new plan may not call it.")
    schema = rules.contracts[call.tool].input_schema
    for name in set(schema.get("required", ())) - call.args.keys():
        raise DefinitionError(f"{call.tool} needs the argument {name}.")
    check_literals(call, schema, rules.sensitive)
    known = [state.messages[0]["content"], state.pursuit.inputs, state.pursuit.step_results(), schema]
    known += [memory.instructions(state, rules), [item["text"] for item in memory.recalled(state)]]
    for value in provenance.invented(call.args, known, words_too=_acts(rules, call.tool)):
        raise DefinitionError(f"{value!r} comes from neither the goal nor a step. Use ${{...}}, or submit no steps.")


def _advance(state: RunState, rules: Rules, now: int) -> Generator[e.Event, None, Step | None]:
    """Start what can start. Returns a step that has failed for good, after which nothing more starts."""
    pursuit, steps = state.pursuit, state.pursuit.plans[-1].steps
    for each in steps:
        step = pursuit.named.get(each.id)
        if step is None or step.phase != "settled" or step.succeeded or each.id in pursuit.skipped:
            continue
        harmless = not _had_effect(rules, state.steps[step.plan.same_as or step.id])
        if each.fallback and harmless and not step.plan.fallback and step.refusal != "rejected":
            yield from _begin(state, rules, each, each.fallback, now)
        elif each.optional and harmless:
            yield e.Skipped(now, each.id, f"it is optional, and failed with {step.error_code}")
        else:
            return step
    if pursuit.doubted and _may_replan(state, rules, None):
        return None
    behind_any = False
    for each in steps:  # an effect waits for all that is listed before it, and holds back all that is listed after
        if each.id in (done := pursuit.step_results()):
            continue
        acts = any(rules.contracts[call.tool].effect != "read" for call in each.calls())
        waits = each.id not in pursuit.named
        if waits and pursuit.needs[each.id] <= done.keys() and not (acts and behind_any):
            yield from _branch(state, rules, each, now)
        if each.id not in pursuit.step_results():
            if acts:
                break
            behind_any = True
    return None


def _branch(state: RunState, rules: Rules, each: PlanStep, now: int) -> Iterator[e.Event]:
    lacking = sorted(state.pursuit.needs[each.id] & state.pursuit.skipped)
    verdict = holds(each.when, _facts(state, each)) if each.when else not lacking
    if verdict:
        yield from _begin(state, rules, each, each, now)
    elif verdict is None and not lacking:
        yield from _fail_at_once(state, each, each, f"Its condition cannot be worked out: {each.when}", now)
    else:
        yield e.Skipped(
            now, each.id, f"{each.when} is false" if verdict is False and each.when else f"{lacking[0]} was skipped"
        )


def _begin(state: RunState, rules: Rules, each: PlanStep, call: PlanStep | Fallback, now: int) -> Iterator[e.Event]:
    contract = rules.contracts[call.tool]
    hidden = tuple(name for name, value in call.args.items() if any(names(x, "context") for x in expressions_in(value)))
    try:
        arguments = render(call.args, _facts(state, each))
        if (fault := rules.check_arguments(call.tool, arguments)) and hidden:
            fault = checker(contract.input_schema, (*rules.sensitive, *hidden))(arguments)
    except ValueError as error:
        fault = str(error)
    if fault:
        yield from _fail_at_once(state, each, call, fault, now)
    else:
        planned = e.Planned(
            now,
            call.tool,
            arguments,
            contract.effect,
            by="plan",
            name=each.id,
            fallback=call is not each,
            handoff=contract.handoff,
            same_as=_twin(state, rules, each, call.tool, arguments),
            from_context=hidden,
        )
        yield under_earlier_key(state, rules, planned)


def _twin(state: RunState, rules: Rules, each: PlanStep, tool: str, arguments: Json) -> int | None:
    """In a model's plan, an identical step with no other effect since. If that took its fallback, then the fallback."""
    pursuit = state.pursuit
    if pursuit.plans[-1].playbook or each.locked:
        return None
    begun = [
        step
        for step in state.steps.values()
        if step.id > pursuit.planned_at and step.plan.name not in (None, each.id) and step.refusal != "bad_arguments"
    ]
    acted = [step.plan.name for step in begun if _acts(rules, step.via) and not step.plan.same_as]
    for step in dropwhile(lambda step: acted and step.plan.name != acted[-1], begun):
        if step.plan.name in pursuit.named and (step.plan.tool, step.plan.arguments) == (tool, arguments):
            twin = pursuit.named[step.plan.name]
            return twin.plan.same_as or twin.id
    return None


def _fail_at_once(
    state: RunState, each: PlanStep, call: PlanStep | Fallback, fault: str, now: int
) -> Iterator[e.Event]:
    step = state.version
    yield e.Planned(now, call.tool, {}, by="plan", name=each.id, fallback=call is not each)
    yield e.Settled(now, step, Outcome(error=refused("bad_arguments", fault)), "firewall")


def _facts(state: RunState, each: PlanStep) -> Json:
    facts = state.facts()
    return facts if each.locked or state.pursuit.plans[-1].playbook else {name: facts[name] for name in MODEL_MAY_NAME}


def _acts(rules: Rules, tool: str) -> bool:
    """Another agent is called like a read, but may do anything."""
    contract = rules.contracts.get(tool)
    return contract is not None and (contract.effect != "read" or contract.served_by == "agent")


def _had_effect(rules: Rules, step: Step) -> bool:
    """Or may have had."""
    return step.is_action and (step.succeeded or step.touched or step.in_doubt) and _acts(rules, step.via)


def _effects(rules: Rules, steps: Iterable[PlanStep]) -> set[str]:
    """The tools by which these steps act, and all that can stand in for them."""
    tools = [call.tool for each in steps for call in each.calls() if _acts(rules, call.tool)]
    for tool in tools:
        tools += {rules.contracts[tool].fallback or tool} - set(tools)
    return set(tools)


def _playbook(state: RunState, rules: Rules, index: int = -1) -> Playbook | None:
    name = state.pursuit.plans[index].playbook
    return next((playbook for playbook in rules.definition.playbooks if playbook.name == name), None)


def _reservation(state: RunState) -> Step | None:
    return next(
        (step for step in reversed(state.steps.values()) if step.via == RESERVE.name and not step.is_action), None
    )


def _may_replan(state: RunState, rules: Rules, failed: Step | None) -> bool:
    playbook = _playbook(state, rules, 0)
    allowed = playbook is None or (playbook.on_failure == "replan" and not playbook.standby)
    final = failed is not None and (
        _had_effect(rules, failed) or failed.refusal == "rejected" or _is_locked(state, failed)
    )
    return allowed and not final and len(state.pursuit.plans) <= rules.limits.max_replans


def _is_locked(state: RunState, step: Step) -> bool:
    return any(each.locked and each.id == step.plan.name for each in state.pursuit.plans[-1].steps)


def _give_up(failed: Step, now: int) -> e.Stopping:
    assert failed.outcome is not None and failed.outcome.error is not None
    error = failed.outcome.error
    reason = error.code if failed.refusal in ("constraint_violated", "rejected") else "plan_failed"
    return e.Stopping(
        now, stop(reason, f"Step {failed.plan.name or 'reserve'} failed with {error.code}: {error.message}")
    )
