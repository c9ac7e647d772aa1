"""What the models learn from, whether it came from files or from the archive."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from heptad.core.situation import Situation
from heptad.core.values import Message, digest
from heptad.models.router.catalogue import Catalogue


class RecordedRun(NamedTuple):
    id: str | int | None
    task: str
    set: str
    model: str
    messages: list[Message]
    success: bool
    weight: float = 1.0  # how many runs it stands for

    @property
    def mark(self) -> str:
        return digest((self.id, self.messages[-1:]))


class Decision(NamedTuple):
    id: str | int | None
    task: str
    set: str
    situation: Situation
    catalogue: Catalogue
    gold: Sequence[str] = ()
    permitted: Collection[str] | None = None  # None, here and below, is the whole catalogue
    offered: Sequence[str] | None = None

    @property
    def mark(self) -> str:
        return digest((self.id, self.situation.request))
