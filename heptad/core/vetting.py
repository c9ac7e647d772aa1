"""Finding mistakes in a definition when it is loaded, and in a goal when it is submitted. Each names its place."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from heptad.core import spans
from heptad.core.conditions import AFTER_CALL, BEFORE_CALL, OF_RUN, expressions_in, vet, vet_growth
from heptad.core.definition import Contract, Definition
from heptad.core.goals import Goal
from heptad.core.plans import Playbook, check_literals, check_steps
from heptad.core.roles import check_role
from heptad.core.values import Json
from heptad.errors import DefinitionError

Schemas = dict[str, Json | None]


def vet_definition(definition: Definition) -> None:
    known = _schemas(definition)
    offered = {contract.name: contract for contract in definition.contracts if contract.offered}
    for contract in definition.contracts:
        _vet_contract(contract, known, definition)
    for index, handler in enumerate(definition.handlers):
        _vet_all([handler.when], AFTER_CALL, known | {"args": None}, f"handlers[{index}].when")
    _vet_conditions(definition.constraints, definition.success, known, "")
    for index, risk in enumerate(definition.risks):
        _vet_all([risk.when], OF_RUN, known, f"risks[{index}].when")
    with _at("timezone"):
        vet_timezone(definition.timezone)
    for name, each in definition.inputs.items():
        with _at(f"inputs.{name}.pattern"):
            re.compile(each.pattern or "")
    for name, preference in definition.preferences.items():
        with _at(f"preferences.{name}.tool"):
            _contract(offered, preference.tool)
        _vet_all([preference.score], (*BEFORE_CALL, "item"), known, f"preferences.{name}.score", condition=False)
    if any(weights := [preference.weight for preference in definition.preferences.values()]):
        _vet_weights(weights, "preferences")
    if role := definition.role:
        check_role(role, [contract.name for contract in definition.contracts if not contract.name.startswith("_")])
        for name, state in role.states.items():
            for index, move in enumerate(state.transitions):
                at = f"role.states.{name}.transitions[{index}]"
                _vet_all(filter(None, [move.when]), AFTER_CALL, known, f"{at}.when")
                _vet_all(move.set.values(), AFTER_CALL, known, f"{at}.set", condition=False)
    for index, playbook in enumerate(definition.playbooks):
        if playbook.name in [earlier.name for earlier in definition.playbooks[:index]]:
            raise DefinitionError(f"two playbooks are named {playbook.name} - at `$.playbooks[{index}].name`")
        _vet_playbook(playbook, definition, offered, known, f"playbooks[{index}]")
    if definition.reflection_model and not definition.reflection:
        raise DefinitionError("reflection_model needs reflection=Reflection() too - at `$.reflection_model`")


def vet_goal(goal: Goal, definition: Definition, today: date) -> None:
    known = _schemas(definition)
    declared = _input_names(definition)
    for name, value in goal.inputs.items():
        with _at(f"input.inputs.{name}"):
            if definition.inputs and name not in declared:
                raise DefinitionError(f"{definition.name} has no such input, only {', '.join(declared)}")
            if name in definition.inputs and value is not None:
                spans.resolve(definition.inputs[name], value, today)
    known["goal"] = _fields([*declared, *goal.inputs])
    _vet_conditions(goal.constraints, goal.success, known, "input.")
    for field, sources in ("constraints", goal.constraints), ("success", goal.success):
        for index, source in enumerate(sources):
            with _at(f"input.{field}[{index}]"):
                vet_growth(source)
    if goal.preferences:
        _vet_weights(goal.preferences.values(), "input.preferences")
    for name in goal.preferences.keys() - definition.preferences.keys() if definition.preferences else ():
        raise DefinitionError(
            f"{definition.name} weighs only {', '.join(definition.preferences)} - at `$.input.preferences.{name}`"
        )


def vet_timezone(name: str) -> None:
    try:
        if name != "UTC":
            ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DefinitionError(f"{name!r} is not a time zone. Name one such as Asia/Shanghai or Europe/Paris") from None


def _vet_contract(contract: Contract, known: Schemas, definition: Definition) -> None:
    contracts = {each.name: each for each in definition.contracts}
    own, at = known | {"args": contract.input_schema}, f"tools.{contract.name}"
    _vet_all([c for c in (contract.precondition, contract.approval) if isinstance(c, str)], BEFORE_CALL, own, at)
    _vet_all(filter(None, [contract.expect]), AFTER_CALL, own | {"result": contract.output_schema}, at)
    if contract.verify and contract.verify_that:
        _vet_all(
            [contract.verify_that],
            (*BEFORE_CALL, "result"),
            own | {"result": contracts[contract.verify].output_schema},
            at,
        )
    if contract.fallback and contracts[contract.fallback].effect != contract.effect:
        raise DefinitionError(f"{contract.name} and its fallback {contract.fallback} must have the same effect.")
    if contract.status:
        _vet_all(
            [f"result.{contract.status.field}"], ("result",), {"result": contract.output_schema}, at, condition=False
        )


def _vet_conditions(constraints: Iterable[str], success: Iterable[str], known: Schemas, at: str) -> None:
    for index, constraint in enumerate(constraints):
        _vet_all([constraint], BEFORE_CALL, known, f"{at}constraints[{index}]")
    for index, criterion in enumerate(success):
        _vet_all([criterion], OF_RUN, known, f"{at}success[{index}]")


def _vet_playbook(
    playbook: Playbook, definition: Definition, offered: Mapping[str, Contract], known: Schemas, at: str
) -> None:
    if not (playbook.match or playbook.task or playbook.when or playbook.standby):
        raise DefinitionError(
            f'say when to use {playbook.name} with match, task or when ("true" is always) - at `$.{at}`'
        )
    results: Json = {}
    for index, step in enumerate(playbook.steps):
        here = f"{at}.steps[{index}]"
        for call in step.calls():
            with _at(here if call is step else f"{here}.fallback"):
                schema = _contract(offered, call.tool).input_schema
                for name in set(schema.get("required", ())) - call.args.keys():
                    raise DefinitionError(f"{call.tool} needs the argument {name}")
                for name in call.args.keys() - schema.get("properties", call.args).keys():
                    raise DefinitionError(f"{call.tool} takes no {name}, only {', '.join(schema['properties'])}")
                check_literals(call, schema, offered[call.tool].sensitive)
        with _at(here):
            sources = list(step.expressions())
        _vet_all(sources, OF_RUN, known | {"steps": {"properties": results}}, here, condition=False)
        _vet_all(filter(None, [step.when]), OF_RUN, known, f"{here}.when")
        results[step.id] = None if step.fallback else offered[step.tool].output_schema
    check_steps(playbook.steps, (), definition.limits.max_plan_steps, definition.limits.max_plan_depth, f"$.{at}.steps")
    _vet_all(filter(None, [playbook.when]), OF_RUN, known, f"{at}.when")
    for field, template, steps in (("answer", playbook.answer, results), ("locks", playbook.locks, {})):
        with _at(f"{at}.{field}"):
            sources = list(expressions_in(template))
        _vet_all(sources, OF_RUN, known | {"steps": {"properties": steps}}, f"{at}.{field}", condition=False)


def _vet_weights(weights: Iterable[float], at: str) -> None:
    if not math.isclose(total := sum(weights), 1, abs_tol=0.011):
        raise DefinitionError(f"the weights must sum to 1, not {total:g} - at `$.{at}`")


def _vet_all(sources: Iterable[str], names: Iterable[str], known: Schemas, at: str, condition: bool = True) -> None:
    with _at(at):
        for source in sources:
            vet(source, {name: known.get(name) for name in names}, condition)


def _schemas(definition: Definition) -> Schemas:
    takes = [contract.input_schema.get("properties") for contract in definition.contracts if contract.offered]
    return {
        "context": definition.context_schema,
        "goal": _fields(_input_names(definition)),
        "role": _fields(sorted(definition.role.variables) if definition.role else ()),
        "results": {
            "properties": {c.name: c.output_schema for c in definition.contracts if not c.name.startswith("_")}
        },
        "args": None if None in takes else _fields(name for each in takes for name in each or ()),
    }


def _input_names(definition: Definition) -> list[str]:
    names = list(definition.inputs)
    for index, playbook in enumerate(definition.playbooks):
        with _at(f"playbooks[{index}].match"):
            names += (name for pattern in playbook.match for name in re.compile(pattern).groupindex)
    return list(dict.fromkeys(names))


def _fields(names: Iterable[str]) -> Json:
    return {"properties": dict.fromkeys(names)}


def _contract(offered: Mapping[str, Contract], tool: str) -> Contract:
    if tool not in offered:
        raise DefinitionError(f"there is no tool {tool!r}, only {', '.join(offered)}")
    return offered[tool]


@contextmanager
def _at(path: str) -> Iterator[None]:
    """In the form that msgspec uses, so that one reader can turn any of them into a file's line."""
    try:
        yield
    except (DefinitionError, ValueError, re.error) as error:
        raise DefinitionError(f"{str(error).rstrip('.')} - at `$.{path}`") from None
