"""What holds for any script, any results and any decisions. A seed reproduces a failure."""

import importlib
import inspect
import pickle
import random
from collections import Counter
from pathlib import Path

import pytest
from core_shop import reader, writer

import heptad
from heptad import Agent, FunctionModel, Handler, Limits, RunContext, ToolError, TransientError, ask_user
from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.stops import REASONS
from heptad.core.values import Failure, Reply
from heptad.testing import Harness, ScriptedModel, call

SEEDS = range(400)
TOOLS = [
    reader(fallback=reader(name="spare")),
    writer(undo=lambda: None),
    writer(name="gated", approval="args.amount > 0", lookup=lambda: None, approval_ttl_s=100),
    writer(name="keyed", effect="idempotent"),
    writer(name="checked", verify=reader(name="check"), fallback=writer(name="standby")),
    ask_user,
]
WRITES = ("refund", "gated", "checked", "standby", "refund.undo")
AGENTS = [
    Agent(
        "shop",
        model=ScriptedModel("replaced"),
        tools=TOOLS,
        rollback=rollback,
        cleanup=[lambda: None],
        limits=Limits(timeout_s=90, max_calls=14, max_reviews=6),
        handlers=[Handler(name="empty", level="business", when="result == {}", then=then)],
    )
    for rollback in (True, False)
    for then in ("retry", "fallback", "skip", "escalate", "fail")
]


class Havoc:
    """A model, tools and reviewers that act at random, and a ledger of the writes that took effect."""

    def __init__(self, seed):
        self.random, self.ledger = random.Random(seed), Counter()
        names = ("get_order", "check", "keyed", *WRITES)
        tools = {name: self._tool(name) for name in names} | {"gated.lookup": self._lookup}
        self.harness = Harness(self.random.choice(AGENTS), model=FunctionModel(self._reply), tools=tools)

    def play(self):
        harness, pick = self.harness, self.random.choice
        run = harness.start_sync("Go")
        while not (run := harness.get(run)).stop or run.reviews:
            move = self.random.random()
            if move < 0.03:
                run.cancel_sync(force=move < 0.01)
            elif move < 0.2:
                harness.restart()
            elif move < 0.6 or not run.reviews:
                harness.advance_sync(pick([0.3, 5, 40]))
            else:
                self._decide(pick(run.reviews))
        harness.advance_sync(1000)
        return harness.journal(run), harness.state(run)

    def _decide(self, review):
        decision = self.random.choice(review.decisions)
        if decision == "not_done" and self.ledger[review.tool, review.key]:
            decision = "done"  # a reviewer tells the truth
        review.decide_sync(decision, **{"result": "A"} if decision == "answer" else {})

    async def _reply(self, prompt, ctx):
        pick = self.random.choice
        effects = [call(name, order_id="A", amount=pick([0, 1])) for name in ("refund", "gated", "keyed", "checked")]
        others = [call("get_order", order_id=pick("AB")), call("ask_user", question="Which?")]
        calls = self.random.choices([*effects * 2, *others, call("fly"), call("refund", "{")], k=pick([1, 1, 2, 4]))
        message = {"tool_calls": [each["tool_calls"][0] | {"id": pick(["", "x", "y"])} for each in calls]}
        return pick([*[message] * 7, Reply(message, "length"), "", "Done."])

    def _tool(self, name):
        async def act(ctx: RunContext):
            self.harness.spend(self.random.choice([0, 0, 0, 0.5, 3, 30]))
            failures = [TransientError("Down."), TransientError("Unsent.", unapplied=True), ToolError("No.")]
            result = self.random.choice([*[{"ok": True}] * 5, {}, *failures])
            self.ledger[name, ctx.key] += not getattr(result, "unapplied", False)
            if isinstance(result, Exception):
                raise result
            return result

        return act

    async def _lookup(self, ctx: RunContext):
        return {"ok": True} if self.ledger["gated", ctx.key] else None


@pytest.fixture(scope="module")
def played():
    return {seed: (*havoc.play(), havoc.ledger) for seed in SEEDS for havoc in [Havoc(seed)]}


def test_refolding_a_journal_gives_the_same_state(played):
    assert [seed for seed, (journal, state, _) in played.items() if fold(journal) != state] == []


def test_every_step_is_settled_once_and_every_run_ends_once(played):
    for seed, (journal, state, _) in played.items():
        assert sorted(event.step for event in journal if isinstance(event, e.Settled)) == list(state.steps), seed
        assert [type(event) for event in journal].count(e.Stopped) == 1 and not state.pending, seed


def test_each_call_in_the_messages_is_followed_by_exactly_one_result(played):
    for seed, (_, state, _) in played.items():
        owed = []
        for message in state.messages:
            if message["role"] == "tool":
                assert owed and message["tool_call_id"] == owed.pop(0), seed
            else:
                assert not owed, seed
                owed = [each["id"] for each in message.get("tool_calls", ())]
        assert not owed, seed


def test_no_write_takes_effect_twice(played):
    for seed, (_, _, ledger) in played.items():
        done = Counter()
        for (name, key), count in ledger.items():
            done[name == "refund.undo", key] += count * (name in WRITES)
        assert max(done.values(), default=0) <= 1, seed


def test_the_seeds_reach_many_ends(played):
    reasons = {state.stop.reason for _, state, _ in played.values()}
    assert reasons >= {"completed", "cancelled", "rejected", "timeout", "call_limit", "review_limit", "tool_error"}


def test_the_manual_lists_every_stop_reason_with_its_code_and_status():
    page = (Path(__file__).parents[2] / "docs" / "stopping.md").read_text()
    assert [name for name, (code, status) in REASONS.items() if f"| `{name}` | {code} | {status} |" not in page] == []


def exceptions():
    root = Path(heptad.__file__).parent
    for path in sorted(root.rglob("*.py")):
        if any(word in path.read_text() for word in ("Error):", "Exception):")):
            module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            kinds = (kind for _, kind in inspect.getmembers(module, inspect.isclass) if issubclass(kind, Exception))
            yield from (kind for kind in kinds if kind.__module__ == module.__name__)


@pytest.mark.parametrize("kind", list(exceptions()), ids=lambda kind: f"{kind.__module__}.{kind.__name__}")
def test_every_exception_survives_pickling(kind):
    examples = {"failure": Failure("fault", "code", "text"), "unapplied": False, "retry_after_s": 2.0, "status": 503}
    names = list(inspect.signature(kind).parameters) if inspect.isfunction(kind.__init__) else None
    error = kind("text") if names is None else kind(**{name: examples.get(name, name) for name in names})
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
