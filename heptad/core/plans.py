"""Plans: a few steps, each of which may use the goal and the steps before it. That makes every plan a DAG."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import msgspec

from heptad.core.conditions import expressions_in, fields_named
from heptad.core.goals import Condition, Name
from heptad.core.schema import checker
from heptad.core.values import Json, Record
from heptad.errors import DefinitionError

_OF_EACH_ARGUMENT = ("$schema", "$defs", "definitions", "properties", "patternProperties", "additionalProperties")


class Fallback(Record, frozen=True, forbid_unknown_fields=True):
    tool: str
    args: Json = {}


class PlanStep(Record, frozen=True, forbid_unknown_fields=True):
    """In `args`, `${goal.day}` and `${steps.find.id}` are expressions. A step that was skipped reads as null.

    A step is skipped when its `when` is false. One with no `when` is skipped if any step that it needs was.
    """

    id: Name
    tool: str
    args: Json = {}
    when: Condition | None = None
    after: tuple[str, ...] = ()
    fallback: Fallback | None = None
    optional: bool = False  # if it fails, it counts as skipped
    locked: bool = False  # a new plan must keep it as it is

    def calls(self) -> "list[PlanStep | Fallback]":
        return [self, self.fallback] if self.fallback else [self]

    def expressions(self) -> Iterator[str]:
        yield from expressions_in([call.args for call in self.calls()])
        if self.when:
            yield self.when

    def needs(self) -> set[str]:
        return {*self.after, *(name for each in self.expressions() for name in fields_named(each, "steps"))}


class Playbook(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A plan for a common goal, which needs no model. It is used when `match`, `task` and `when` all fit.

    `match` is a list of regular expressions, any of which may fit; their named groups fill the goal's inputs.
    """

    name: str
    steps: tuple[PlanStep, ...]
    match: tuple[str, ...] = ()
    task: str | None = None
    when: Condition | None = None
    answer: str | None = None  # a template; without one, the model writes the answer
    locks: tuple[str, ...] = ()  # templates for the names of resources that no other run may hold meanwhile
    on_failure: Literal["stop", "replan"] = "stop"
    standby: bool = False  # used only when every model has failed

    def expressions(self) -> Iterator[str]:
        yield from expressions_in([self.answer, self.locks])
        yield from (each for step in self.steps for each in step.expressions())


def check_literals(call: PlanStep | Fallback, schema: Json, sensitive: Collection[str] = ()) -> None:
    """What can be told before any step runs: whether the arguments that hold no expression fit the tool."""
    fixed = {name: value for name, value in call.args.items() if not any(expressions_in(value))}
    if len(fixed) < len(call.args):
        schema = {keyword: schema[keyword] for keyword in _OF_EACH_ARGUMENT if keyword in schema}
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            fixed |= dict.fromkeys(call.args.keys() - schema.get("properties", {}).keys())
    if fault := checker(schema, sensitive)(msgspec.json.decode(msgspec.json.encode(fixed))):
        raise DefinitionError(f"{call.tool} cannot take these arguments: {fault}")


def check_steps(steps: Sequence[PlanStep], done: Collection[str], max_steps: int, max_depth: int, at: str) -> None:
    """`done` are the steps of an earlier plan, whose results these may use and whose names they may not."""
    if len(steps) > max_steps:
        raise DefinitionError(f"there are {len(steps)} steps, and max_plan_steps is {max_steps} - at `{at}`")
    depths = dict.fromkeys(done, 0)
    for index, step in enumerate(steps):
        if step.id in depths:
            raise DefinitionError(f"there is already a step named {step.id} - at `{at}[{index}].id`")
        for name in step.needs() - depths.keys():
            raise DefinitionError(f"step {step.id} needs {name}, which is not an earlier step - at `{at}[{index}]`")
        depths[step.id] = 1 + max((depths[name] for name in step.needs()), default=0)
        if depths[step.id] > max_depth:
            raise DefinitionError(f"step {step.id} is deeper than max_plan_depth, {max_depth} - at `{at}[{index}]`")
