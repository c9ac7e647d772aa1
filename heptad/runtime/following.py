"""Turning a growing journal, and the draft of the reply under way, into what a follower of the run is shown."""

from collections.abc import Iterator

from heptad.core import events as e
from heptad.core.fold import apply, fold
from heptad.core.redaction import RedactedStream, Redactor
from heptad.core.state import RunState
from heptad.core.values import Json
from heptad.core.view import sensitive_in, shown_event


class Follower:
    """It has had the events up to position `after`, and `characters` of the redacted reply that follows them.

    A token's `offset` says where in the reply it belongs. After any other event, offsets begin again at 0.
    """

    def __init__(self, after: int, characters: int, redactor: Redactor) -> None:
        self._after, self._characters, self._redactor = after, characters, redactor
        self.state: RunState | None = None
        self._forget_draft()

    def take_events(self, events: list[e.Event]) -> Iterator[Json]:
        for event in events:
            self._forget_draft()
            if self.state is None:
                self.state = fold([event])
            else:
                if isinstance(event, e.Replied) and self.state.request.stream and self._is_step(event.call):
                    yield from self._tokens(self._redactor.text(event.reply.message.get("content") or ""), 0)
                apply(self.state, event)
            if self.state.version - 1 > self._after:
                self._after, self._characters = self.state.version - 1, 0
                sensitive = self.state.began.sensitive if self.state.began else sensitive_in(events)
                yield shown_event(self._after, event, sensitive, self._redactor)

    def take_draft(self, call: int, piece: str) -> Iterator[Json]:
        """`piece` is the draft of that call from `draft_bytes` on."""
        if self._is_step(call):
            self.draft_bytes += len(piece.encode())
            text = self._stream.add(piece)
            yield from self._tokens(text, self._released)
            self._released += len(text)

    def _forget_draft(self) -> None:
        self._stream, self._released, self.draft_bytes = RedactedStream(self._redactor), 0, 0

    def _is_step(self, call: int) -> bool:
        row = self.state.pending.get(call) if self.state else None
        return isinstance(row, e.Asked) and row.purpose == "step"

    def _tokens(self, text: str, offset: int) -> Iterator[Json]:
        if self.state and self.state.version > self._after and (new := text[self._characters - offset :]):
            yield {"type": "token", "position": self._after, "offset": self._characters, "text": new}
            self._characters += len(new)
