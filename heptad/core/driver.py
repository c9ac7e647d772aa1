"""An owner's duties toward one run: what to save, and what may start before or only after it is saved.

Agent instances, the test harness and the fault simulator all drive runs through this class.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from heptad.core import asides, carrying
from heptad.core import events as e
from heptad.core.advisers import ADVISERS
from heptad.core.calls import Call, model_tool
from heptad.core.decisions import memory
from heptad.core.decisions.tools import refused
from heptad.core.preview import preview
from heptad.core.report import reaction_to
from heptad.core.rules import Rules
from heptad.core.seal import is_sampled, seal
from heptad.core.state import RunState, Step, Turn
from heptad.core.step import decide
from heptad.core.values import Failure, Json, Outcome, Prompt, Usage, as_text
from heptad.core.view import open_reviews, run_view


class Unsaved(NamedTuple):
    base: int
    events: list[e.Event]


class Driver:
    __slots__ = ("history", "meters", "rules", "saved", "started", "state", "unsaved")

    def __init__(self, state: RunState, rules: Rules) -> None:
        self.state, self.rules = state, rules
        self.history: Sequence[Turn] = [Turn(turn) for turn in state.request.history]
        self.saved = state.version
        self.unsaved: list[e.Event] = []
        self.started: set[int] = set()
        self.meters: dict[int, Callable[[], Usage]] = {}  # what each model call under way has used so far

    def feed(self, happened: e.Event) -> None:
        events = decide(self.state, self.rules, happened)
        if self.meters and self.state.stopping:
            events = [self._metered(each) if type(each) is e.Withdrawn else each for each in events]
        if self.state.stop and is_sampled(self.state, self.rules.config.monitoring.refold_one_in):
            events = [replace(each, seal=seal(self.state)) if type(each) is e.Stopped else each for each in events]
        self.unsaved += events

    def _metered(self, withdrawn: e.Withdrawn) -> e.Withdrawn:
        if (meter := self.meters.pop(withdrawn.call, None)) is None:
            return withdrawn
        usage = meter()
        self.state.usage += usage  # as the fold will, since the event has been applied already
        return replace(withdrawn, usage=usage)

    def begin(self, now: int, config: int, window: tuple[int, int]) -> None:
        guarded, unfinished = carrying.precautions(self.rules, self.history, window[1]) if self.history else ((), ())
        role = self.rules.definition.role
        standing = carrying.standing(role, self.history, window[1]) if role else None
        reaction = reaction_to(self.history[-1], self.state.request.input) if self.history else None
        notes = self.history[-1].notes if self.history else {}
        self.feed(e.Began(now, config, window, guarded, self.rules.sensitive, standing, reaction, notes, unfinished))

    def take_unsaved(self) -> Unsaved:
        events, self.unsaved = self.unsaved, []
        return Unsaved(self.state.version - len(events), events)

    def rows_to_start(self) -> list[tuple[int, e.Work]]:
        """Each row once. An effect is held until the event that asks for it is saved."""
        rows: list[tuple[int, e.Work]] = []
        for position, row in self.state.pending.items():
            if position not in self.started and (
                type(row) is e.Asked
                or type(row) is e.Sought
                or (type(row) is e.Called and (row.effect == "read" or position < self.saved))
            ):
                self.started.add(position)
                rows.append((position, row))
        return rows

    def effect(self) -> int:
        """The position of the one effect that an executor may claim, or 0."""
        for position, row in self.state.pending.items():
            if type(row) is e.Called and row.effect != "read":
                return position
        return 0

    def veto(self, row: e.Called) -> Failure | None:
        """Why a pending call must not be attempted after all."""
        step, stopping = self.state.steps[row.step], self.state.stopping
        if stopping and row.effect != "read" and (step.plan.about is None or stopping.force):
            return refused("stopped", "The run stopped before this was done.")
        change = self.rules.changed.get(row.tool)
        if change and (change.removed or "contract" not in step.passed or row.effect != change.effect):
            return refused("contract_changed", f"{row.tool} has changed: {change.why}.")
        return None

    def prompt(self, row: e.Asked) -> Prompt:
        usual = memory.prompt(self.state, self.rules, self.history, row)
        return usual if row.purpose == "step" else asides.prompt(self.state, self.rules, row, usual)

    def call(self, position: int, row: e.Work) -> Call:
        """The message for a service or an executor. Executors also serve models that are Python code."""
        state, request = self.state, self.state.request
        # A child's model is in none, while its tools and memory serve the parent's.
        conversation = request.conversation if isinstance(row, e.Asked) else state.conversation
        if isinstance(row, e.Asked):
            prompt = self.prompt(row)
            tool, arguments = model_tool(row.model), {"messages": prompt.messages, "tools": prompt.tools}
            key, ref, result, fresh = "", "", None, False
        elif isinstance(row, e.Sought):
            tool, arguments = row.service, ADVISERS[row.service].question(state, self.rules, self.history, row)
            key, ref, result, fresh = f"{request.tenant}:{request.id}:{position}", "", None, False
        else:
            step = state.steps[row.step]
            about = state.steps[step.plan.about] if step.plan.about else step
            tool, key, ref = row.tool, state.key(about), step.ref
            arguments = self._read_arguments(step, tool) if row.purpose in ("verify", "consult") else step.arguments
            result = about.outcome.value if about is not step and about.outcome else None
            fresh = request.fresh or row.purpose != "run" or step.attempts > 1
        config = state.began.config if state.began else 0
        return Call(
            tool,
            arguments,
            request.tenant,
            request.id,
            position,
            key,
            request.user,
            conversation,
            request.context,
            ref,
            result,
            fresh,
            config,
        )

    def _read_arguments(self, step: Step, read: str) -> Json:
        """By name: from the step's arguments, else its result or what it has consulted, else the role's variables."""
        known = dict(self.state.standing.variables) if self.state.standing else {}
        for outcome in (*step.consulted.values(), step.outcome):
            if outcome and isinstance(outcome.value, dict):
                known |= outcome.value
        known |= step.arguments
        return {
            name: known[name] for name in self.rules.contracts[read].input_schema.get("properties", ()) if name in known
        }

    def report_to_parent(self, now: int) -> e.Returned | e.ChildWaiting:
        state, parent = self.state, self.state.request.parent
        assert parent is not None
        if state.stop is None:
            return e.ChildWaiting(now, parent.call, open_reviews(state) if state.status == "waiting" else ())
        if state.status == "succeeded":
            cut = preview(state.output)
            outcome = Outcome(state.output, shown=cut[1] if cut else None)
        else:
            contracts = self.rules.contracts
            effects = [
                view
                for view, step in zip(run_view(state).partial, state.steps.values(), strict=True)
                if step.effect != "read" or (step.via in contracts and contracts[step.via].writes)
            ]
            done = f" Do not repeat what it did or may have done: {as_text(effects)[:2000]}" if effects else ""
            outcome = Outcome(error=Failure("fault", state.stop.reason, state.stop.message + done))
        given = state.request.unfinished
        return e.Returned(
            now,
            parent.call,
            outcome,
            usage=state.usage,
            elapsed_ms=state.elapsed_ms,
            guarded=tuple(sorted(state.guarded)),
            unfinished=tuple(each for each in state.unfinished if each not in given),
            finished=state.finished(given),
        )
