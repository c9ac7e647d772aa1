"""What a run takes over from its conversation's earlier turns, so that it repeats none of their effects."""

from collections.abc import Sequence

from heptad.core.events import Unfinished
from heptad.core.roles import Role, Standing
from heptad.core.rules import Rules
from heptad.core.state import Turn


def precautions(rules: Rules, history: Sequence[Turn], end: int) -> tuple[tuple[str, ...], tuple[Unfinished, ...]]:
    """The tools that are guarded, and the calls that are unfinished. `end` is the number of the next turn."""
    latest = _latest(history, end)
    guarded = {tool for turn in latest for tool in turn.guarded}
    if all(turn.after is not None and turn.after < end - len(history) for turn in latest):
        for contract in rules.definition.contracts:  # a turn that none of these saw is out of the history
            guarded.update([contract.name] if contract.offered and contract.effect != "read" else contract.writes)
    finished = {key for turn in latest for key in turn.finished}  # a turn that overlapped may still list it
    unfinished = {each.key: each for turn in latest for each in turn.unfinished if each.key not in finished}
    return tuple(sorted(guarded)), tuple(unfinished.values())


def standing(role: Role, history: Sequence[Turn], end: int) -> Standing:
    """Of turns that overlapped, the last to move the role counts. If none did, the one that began last."""
    latest = _latest(history, end)
    by_start = sorted(latest, key=lambda turn: turn.after or 0, reverse=True)
    turns = (*(turn for turn in reversed(latest) if turn.moved), *by_start, *reversed(history))
    return role.locate(next((t.standing for t in turns if t.standing and t.standing.role == role.name), None))


def _latest(history: Sequence[Turn], end: int) -> Sequence[Turn]:
    """The last turn hands on all that it saw. It missed any that ended while it ran, if a review was overtaken."""
    after = history[-1].after if history else None
    return history[-1 if after is None else after - end :]
