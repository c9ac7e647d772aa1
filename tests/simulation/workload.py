"""The agents, and a model that answers differently each time it is asked."""

from functools import cache

from heptad.core.definition import Contract, Definition, Handler, Limits, ModelSpec, Retry
from heptad.core.rules import Rules
from heptad.core.values import Reply
from heptad.runtime.deployment import Target

TIMEOUT_MS = 2000
POOL = DEPLOYMENT = "shop"
UNDO, CLEANUP, LOOKUP = "undo", "clean_up", "look_up"


def _contract(name, effect, **options):
    limits = {"timeout_s": TIMEOUT_MS / 1000, "retry": Retry(retries=2), "approval_ttl_s": 20.0}
    return Contract(name=name, description=name, effect=effect, input_schema={"type": "object"}, **limits, **options)


CONTRACTS = {
    contract.name: contract
    for contract in (
        _contract("read", "read", fallback="read_copy"),
        _contract("write", "write", undo=UNDO),
        _contract("write_findable", "write", lookup=LOOKUP, undo=UNDO),
        _contract("write_verified", "write", verify="read"),
        _contract("write_approved", "write", approval=True, lookup=LOOKUP, undo=UNDO),
        _contract("write_somewhere", "write", lookup=LOOKUP, fallback="write_approved"),
        _contract("put", "idempotent", undo=UNDO),
        _contract("put_somewhere", "idempotent", fallback="put"),
        _contract("ask_user", "read", served_by="person"),
        _contract("delegate", "write", served_by="agent"),
        _contract("read_copy", "read", offered=False),
        _contract(LOOKUP, "read", offered=False),
        _contract(UNDO, "write", offered=False),
        _contract(CLEANUP, "idempotent", offered=False),
    )
}
OFFERED = [name for name, contract in CONTRACTS.items() if contract.offered]
_ARGUMENTS = {"ask_user": '{"question": "Which?"}', "delegate": '{"goal": "Help."}'}
_HANDLED = ("retry", "fallback", "skip", "escalate", "fail")


def choose_agent(schedule):
    """A definition's name lists its traits."""
    odds = {"rollback": 0.4, "cleanup": 0.15, "hasty": 0.2, "overtake": 0.2, "few_reviews": 0.1}
    traits = [trait for trait, probability in odds.items() if schedule.chance(probability)]
    if schedule.chance(0.2):
        traits += [schedule.pick(("protocol", "business")), schedule.pick(_HANDLED)]
    return Target(app="shop", agent="clerk", pool=POOL, deployment=DEPLOYMENT, definition="+".join(traits))


@cache
def rules_of(definition):
    traits = definition.split("+")
    handlers = (Handler(name="rule", level=traits[-2], then=traits[-1]),) if traits[-1] in _HANDLED else ()
    limits = Limits(timeout_s=3 if "hasty" in traits else 600, max_reviews=1 if "few_reviews" in traits else 20)
    return Rules(
        Definition(
            name="clerk",
            models=(ModelSpec(name="model", retry=Retry(retries=1)),),
            contracts=tuple(CONTRACTS.values()),
            limits=limits,
            handlers=handlers,
            rollback="rollback" in traits,
            cleanup=(CLEANUP,) if "cleanup" in traits else (),
            overtake_reviews="overtake" in traits,
        )
    )


class Model:
    def __init__(self, schedule):
        self._schedule = schedule
        self._favourites = [schedule.pick(OFFERED) for _ in range(schedule.between(1, 3))]
        self._turns = schedule.pick((1, 1, 1, 2, 2, 3))

    def reply(self, state):
        schedule, parent = self._schedule, state.request.parent
        if len(state.turns) >= (1 if parent else self._turns):
            return Reply({"role": "assistant", "content": f"Done at {schedule.now}."})
        tools = [schedule.pick(self._favourites) for _ in range(schedule.pick((1, 1, 1, 1, 2, 3)))]
        if parent and (parent.depth_left < 4 or schedule.chance(0.8)):
            tools = ["write" if tool == "delegate" else tool for tool in tools]
        return Reply({"role": "assistant", "content": None, "tool_calls": [self._call(tool) for tool in tools]})

    def _call(self, tool):
        arguments = _ARGUMENTS.get(tool) or self._schedule.pick(('{"item": 1}', '{"item": 1}', '{"item": 2}'))
        return {"id": "always-the-same", "type": "function", "function": {"name": tool, "arguments": arguments}}
