"""A run that an instance has claimed, and the commits that it makes. There is no I/O here."""

from collections.abc import Mapping, Sequence

import msgspec

from heptad.core import constraints
from heptad.core import events as e
from heptad.core.decisions.memory import as_turn
from heptad.core.driver import Driver
from heptad.core.goals import Goal
from heptad.core.rules import Rules
from heptad.core.state import RunState
from heptad.core.step import wake_at
from heptad.core.stops import stop
from heptad.core.view import child_id, open_reviews, position_of, questions, review, run_view
from heptad.runtime.deployment import Target
from heptad.store import codec
from heptad.store.partition import Op
from heptad.store.store import run_key

DEATHS_BEFORE_FAILING = 4  # three in company, then one alone
_PROGRESS = frozenset((e.Replied, e.Returned))


class Ownership(Driver):
    __slots__ = (
        "_ended",
        "_mail_saved",
        "_parent_knows",
        "_waits",
        "conversation",
        "key",
        "mail_read",
        "released",
        "token",
    )

    def __init__(self, state: RunState, rules: Rules, token: str, conversation: str | None, mail_read: int) -> None:
        super().__init__(state, rules)
        self.key = run_key(state.request.tenant, state.request.id)
        self.token, self.conversation = token, conversation
        self.mail_read = self._mail_saved = mail_read
        self.released = False
        self._ended = state.stop is not None
        self._waits = self._passive_rows()  # as of the last commit
        self._parent_knows = self.report_to_parent(0) if state.request.parent else None

    def resume(self, deaths: int, now: int) -> None:
        if self.state.began:
            self.feed(e.Resumed(now))
        if deaths >= DEATHS_BEFORE_FAILING:
            message = f"The process that ran it died {deaths} times with no progress between, last with it alone."
            self.feed(e.Stopping(now, stop("crashed_owner", message)))

    def take_mail(self, first: int, letters: Sequence[str], now: int) -> None:
        """Letters come again until a commit says that they were read."""
        for letter in letters[max(0, self.mail_read - first) :]:
            self.feed(msgspec.structs.replace(codec.decode_event(letter), at=now))
            self.mail_read += 1

    def commit(self, now: int, children: Mapping[str, Target], hand_over: bool = False) -> Op | None:
        """All that is unsaved. A run with no call under way is let go: it waits in the store, or has ended."""
        state = self.state
        working = state.working
        self.released = hand_over or (not working and (state.began or state.stopping) is not None)
        if not (self.unsaved or self.released or self.mail_read > self._mail_saved):
            return None
        base, events = self.take_unsaved()
        self._mail_saved = self.mail_read
        op: Op = {
            "op": "commit",
            "run": self.key,
            "token": self.token,
            "base": base,
            "version": state.version,
            "journal": codec.encode_lines(events),
            "status": state.status,
            "effect": self.effect(),
            "read": self.mail_read,
            "progress": not _PROGRESS.isdisjoint(map(type, events)),
        }
        if (waits := self._passive_rows()) or self._waits:
            self._add_waits(op, waits, children, now)
        if state.request.parent and not self._ended and (report := self.report_to_parent(0)) != self._parent_knows:
            self._parent_knows = report
            op.setdefault("letters", []).append(self._letter(state.request.parent.run, report))
        if self.released:
            self._add_release(op, now, hand_over and (working or not (state.began or state.stop)))
        return op

    def _passive_rows(self) -> dict[int, e.ReviewOpened | e.Spawned]:
        return {
            at: row for at, row in self.state.pending.items() if type(row) is e.ReviewOpened or type(row) is e.Spawned
        }

    def _add_waits(
        self, op: Op, waits: dict[int, e.ReviewOpened | e.Spawned], children: Mapping[str, Target], now: int
    ) -> None:
        op |= {"opened": [], "closed": [], "children": [], "letters": []}
        for position, row in waits.items():
            if position in self._waits:
                continue
            if isinstance(row, e.ReviewOpened):
                op["opened"].append((position, codec.encode(review(self.state, position, row))))
            else:
                op["children"].append(self._child(position, row, children[row.tool], now))
        for position, row in self._waits.items():
            if position in waits:
                continue
            if isinstance(row, e.ReviewOpened):
                op["closed"].append(position)
            elif stopping := self.state.stopping:
                cancel = e.Stopping(now, stop("cancelled", f"Its parent stopped: {stopping.stop.message}"))
                op["letters"].append(self._letter(child_id(self.state.request.id, position), cancel))
        if self.conversation and (asked := questions(open_reviews(self.state))):
            own_id = self.state.request.id
            op["questions"] = " ".join(f"{position_of(each.id)}{each.run.removeprefix(own_id)}" for each in asked)
        self._waits = waits

    def _child(self, position: int, row: e.Spawned, target: Target, now: int) -> Op:
        state, request = self.state, self.state.request
        objective, (binding, known) = state.steps[row.step].arguments["goal"], constraints.for_child(state)
        admitted = e.Admitted(
            now,
            format=e.JOURNAL_FORMAT,
            tenant=request.tenant,
            id=child_id(request.id, position),
            app=target.app,
            agent=target.agent,
            definition=target.definition,
            input=objective,
            goal=Goal(objective.strip() or row.tool, binding) if binding else None,
            known=known or None,
            user=request.user,
            context=request.context,
            task=request.task,
            priority=request.priority,
            fresh=request.fresh,
            timezone=request.timezone,
            parent=row.parent,
            guarded=tuple(sorted(state.guarded)),
            unfinished=state.unfinished,
        )
        return creation([admitted], target, digest="child")

    def _letter(self, run: str, event: e.Event) -> Op:
        return {"run": run_key(self.state.request.tenant, run), "event": codec.encode(event), "urgent": True}

    def _add_release(self, op: Op, now: int, unfinished: bool) -> None:
        state = self.state
        op |= {"release": True, "hand_over": unfinished}
        if state.stop:
            view = codec.encode(run_view(state))
            op["view"] = not codec.too_large(view) and view
            if not self._ended:  # each child is charged for itself, since one that is cancelled never reports
                own, children = state.own_usage, state.children_usage
                op["spent"] = (own.tokens - children.tokens, own.cost - children.cost)
        if (wake := wake_at(state, self.rules)) is not None:
            op["wake_in_ms"] = max(0, wake - now)
        if self.conversation:
            op["leave"] = bool(state.stop) or self._may_be_overtaken()
            if state.stop and state.began:
                op["turn"] = codec.encode(as_turn(state))

    def _may_be_overtaken(self) -> bool:
        """Not with a write in doubt, which the next run would know nothing of and could repeat."""
        if not (self.rules.definition.overtake_reviews and self.state.status == "waiting"):
            return False
        return not any(each.kind in ("uncertain", "input") for each in open_reviews(self.state))


def creation(journal: Sequence[e.Event], target: Target, digest: str) -> Op:
    """What the store needs to make a run."""
    request = journal[0]
    assert isinstance(request, e.Admitted)
    return {
        "run": run_key(request.tenant, request.id),
        "digest": digest,
        "journal": codec.encode_lines(journal),
        "version": len(journal),
        "priority": request.priority,
        "agent": target.agent,
        "pool": target.pool,
        "deployment": target.deployment,
    }
