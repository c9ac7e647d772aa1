"""The review inbox: every question to a person, and the one way to answer it."""

import uuid

import msgspec

from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.preview import MASK
from heptad.core.rules import Rules
from heptad.core.state import RunState
from heptad.core.values import Json, as_text
from heptad.core.view import position_of
from heptad.errors import BadRequest, Conflict, NotFound
from heptad.runtime.process import now_ms
from heptad.runtime.requests import Decision, signed
from heptad.runtime.rulebook import Rulebook
from heptad.runtime.runs import Runs
from heptad.store import codec
from heptad.store.store import run_key


class Reviews:
    def __init__(self, runs: Runs) -> None:
        self._runs, self._store = runs, runs.store
        self._rulebook = Rulebook(runs.store)

    async def open(self, tenant: str, most: int = 100, skip: int = 0) -> tuple[int, list[e.Review]]:
        """How many there are, and a page of them, oldest first."""
        several = len(self._store.partitions) > 1
        page = {"skip": 0, "most": skip + most} if several else {"skip": skip, "most": most}
        replies = await self._store.everywhere({"op": "list_reviews", "tenant": tenant} | page)
        reviews = [msgspec.json.decode(text, type=e.Review) for _, texts in replies for text in texts]
        if several:
            reviews = sorted(reviews, key=lambda review: (review.created_at, review.id))[skip : skip + most]
        return sum(count for count, _ in replies), reviews

    async def get(self, tenant: str, review: str) -> e.Review:
        if found := await self._store.find({"op": "review", "id": run_key(tenant, review)}):
            return msgspec.json.decode(found[1], type=e.Review)
        run, _, position = review.rpartition("~r")
        journal = await self._runs.journal(tenant, run) if run and position.isascii() and position.isdigit() else []
        if not any(isinstance(event, e.ReviewOpened) and str(at) == position for at, event in enumerate(journal)):
            raise NotFound(f"There is no review {review[:200]!r}. `heptad reviews` lists the open ones.")
        raise _closed(review)

    async def decide(self, tenant: str, review: str, decision: Decision, caller: str) -> e.Review:
        """Returns once the decision is durable. The first decision is the only one."""
        asked = await self.get(tenant, review)
        state = fold(await self._runs.journal(tenant, asked.run))
        rules = await self._rulebook.rules(state.request.definition, 0, "")
        given = answer(asked, state, rules, decision, caller, now_ms())
        op = {"op": "answer", "run": run_key(tenant, asked.run), "position": given.call, "nonce": uuid.uuid4().hex}
        if not await self._store.find(op | {"event": codec.encode(given)}):
            raise _closed(review)
        return asked


def answer(asked: e.Review, state: RunState, rules: Rules, decision: Decision, caller: str, now: int) -> e.Reviewed:
    """The input that a decision gives to the run that asked, if it is one that the review takes."""
    position = position_of(asked.id)
    row = state.pending.get(position)
    if not isinstance(row, e.ReviewOpened):
        raise _closed(asked.id)
    _check(asked, decision, now)
    arguments = None
    if decision.arguments is not None:
        arguments = state.steps[row.step].arguments | _edits(asked, decision.arguments)
        if asked.kind == "approval" and (fault := rules.check_arguments(asked.tool, arguments)):
            raise BadRequest(f"{asked.tool} cannot take the edited arguments: {fault}")
    by = signed(decision.by, caller)
    return e.Reviewed(0, position, decision.decision, by, decision.note, arguments, decision.result)


def _edits(asked: e.Review, given: Json) -> Json:
    """Edits replace the fields that they name. A reviewer sees sensitive ones masked, so a mask edits nothing."""
    edits = {name: value for name, value in given.items() if (name, value) not in asked.arguments.items()}
    if MASK in as_text(edits) and MASK in as_text(asked.arguments):
        raise BadRequest("An edited field still holds a mask. Give its real values, or leave the field out.")
    return edits


def _check(asked: e.Review, decision: Decision, now: int) -> None:
    if asked.expires_at and asked.expires_at <= now / 1000:
        raise Conflict(f"Review {asked.id} has expired, which counts as a refusal.")
    if decision.decision not in asked.decisions:
        raise BadRequest(f"This review takes one of: {', '.join(asked.decisions)}. It asks: {asked.question}")
    if decision.arguments is not None and (
        decision.decision != "approve" or asked.kind == "escalation" or not asked.tool
    ):
        raise BadRequest("Arguments can be edited only when approving a call that has not yet run.")
    if decision.decision == "answer" and decision.result in (None, ""):
        raise BadRequest("Give the answer as `result`.")
    if decision.result is not None and decision.decision not in ("answer", "done"):
        raise BadRequest("Only the decisions `answer` and `done` take a `result`.")


def _closed(review: str) -> Conflict:
    return Conflict(f"Review {review} is already closed. Its run's events say how.")
