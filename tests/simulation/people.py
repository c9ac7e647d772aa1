"""Callers, who start and cancel runs, and reviewers, who are slow and get in each other's way but never lie."""

import itertools

import msgspec

from heptad.core import events as e
from heptad.core.stops import stop
from heptad.core.view import review_id
from heptad.runtime.ownership import creation
from heptad.store import codec
from heptad.store.store import run_key
from simulation.ledger import entry
from simulation.process import Process
from simulation.schedule import Violation

TENANT = "t"
CONVERSATION = f"{TENANT}:talk"
_decode_review = msgspec.json.Decoder(e.Review).decode


class Caller(Process):
    fragile = False

    def __init__(self, world, run, in_conversation):
        super().__init__(world, f"caller-{run}")
        self.spawn(self._call(run, in_conversation))

    def _call(self, run, in_conversation):
        schedule, agent = self.schedule, self.world.agent
        yield schedule.pick((0, 20, schedule.a_while()))
        names = {"tenant": TENANT, "id": run, "app": agent.app, "agent": agent.agent, "definition": agent.definition}
        admitted = e.Admitted(schedule.now, format=e.JOURNAL_FORMAT, input=run, **names)
        op = creation([admitted], agent, digest=run) | {"op": "admit", "max_queued": 100}
        if in_conversation:
            op["conversation"] = CONVERSATION
            if schedule.chance(0.2):
                op["supersede"] = codec.encode(e.Stopping(0, stop("superseded", "Another took its place.")))
        while (reply := (yield op))[0] == "asked":
            _, asker, position = reply
            answer = _answer(asker, e.Reviewed(0, position, "answer", "the user", result=run), nonce=run)
            if (yield answer | {"message": op["run"], "digest": run}):
                return
        while schedule.chance(0.25):
            yield schedule.pick((schedule.between(0, 120), schedule.a_while()))
            cancel = e.Stopping(0, stop("cancelled", "Cancelled."), force=schedule.chance(0.25))
            yield {"op": "post", "run": op["run"], "event": codec.encode(cancel), "urgent": True}


class Reviewers(Process):
    fragile = False

    def __init__(self, world):
        super().__init__(world, "reviewers")
        self.could_not_tell = set()  # entries of the ledger
        self._seen, self._decided = {}, {}
        self._nonces = itertools.count()

    def read_inbox(self):
        _, shown = yield {"op": "list_reviews", "tenant": TENANT, "skip": 0, "most": 100}
        for review in map(_decode_review, shown):
            if review.id not in self._seen:
                self._seen[review.id] = review
                if not (review.expires_at and self.schedule.chance(0.1)):
                    self.spawn(self._decide(review))
                if self.schedule.chance(0.2):
                    self.spawn(self._decide(review))

    def _decide(self, review):
        schedule, edits = self.schedule, None
        yield schedule.a_while()
        if schedule.chance(0.15):
            decision = "reject"
        elif review.kind == "uncertain":
            decision = yield from self._find_out(review)
        else:
            decision = review.decisions[0]
            if review.kind == "approval" and schedule.chance(0.2) and "item" in review.arguments:
                edits = {"item": 3}  # edits that break the tool's schema are refused before they reach the store
        position = int(review.id.rpartition("~r")[2])
        answer = e.Reviewed(0, position, decision, "staff", "", edits, "This." if decision == "answer" else None)
        yield _answer(run_key(TENANT, review.run), answer, str(next(self._nonces)))

    def taken(self, op):
        """The store has taken a decision, whether or not its sender ever hears so."""
        name = review_id(op["run"].partition(":")[2], op["position"])
        if self._decided.setdefault(name, op["nonce"]) != op["nonce"]:
            raise Violation(f"a review is decided once: {name}")
        if codec.decode_event(op["event"]).decision == "reject" and (review := self._seen[name]).kind == "uncertain":
            self.could_not_tell.add(entry(review.key, review.tool))

    def _find_out(self, review):
        ledger = self.world.ledger
        while not ledger.has(review.key, review.tool) and ledger.may_yet_have(review.key, review.tool):
            yield 1000
        return "done" if ledger.has(review.key, review.tool) else "not_done"


def _answer(run, answer, nonce):
    return {"op": "answer", "run": run, "position": answer.call, "nonce": nonce, "event": codec.encode(answer)}
