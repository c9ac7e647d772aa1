"""A fact, whose it is, and how it is asked for."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from blake3 import blake3

from heptad.core.memory_tools import MAX_NAME_CHARS, MAX_OBJECT_CHARS
from heptad.core.redaction import Redactor, without_keys
from heptad.core.values import digest
from heptad.core.words import best_matches, folded, terms
from heptad.errors import BadRequest

PARTS = ("subject", "predicate", "object")
USER = "user"  # the subject that stands for the entity itself


class Fact(msgspec.Struct, frozen=True):
    subject: str
    predicate: str
    object: str
    category: str
    created_at: float
    expires_at: float | None

    @property
    def text(self) -> str:
        return f"{self.subject} {self.predicate} {self.object}"

    @property
    def statement(self) -> str:
        """The same for facts that say the same."""
        return digest([folded(getattr(self, part)) for part in PARTS])


class Entry(Fact, frozen=True):
    """A fact as it is stored."""

    terms: tuple[str, ...]

    def keys(self, scope: str) -> list[int]:
        words = (key(scope, "term", term) for term in set(self.terms))
        return [*Wanted(self.subject, self.predicate, self.object).part_keys(scope), *words]

    def shown(self) -> Fact:
        return Fact(self.subject, self.predicate, self.object, self.category, self.created_at, self.expires_at)


class Wanted(msgspec.Struct, frozen=True):
    """Facts with exactly these parts, but for case, and with any of these terms. What is left out matches all."""

    subject: str | None = None
    predicate: str | None = None
    object: str | None = None
    terms: Sequence[str] | None = None
    since: float = 0.0

    @property
    def parts(self) -> list[tuple[str, str]]:
        return [(part, folded(value)) for part in PARTS if (value := getattr(self, part))]

    def part_keys(self, scope: str) -> list[int]:
        return [key(scope, part, value) for part, value in self.parts]

    def among(self, entries: Iterable[Entry]) -> list[Entry]:
        """The best match first; of equals, the newest."""
        found = [entry for entry in entries if entry.created_at >= self.since]
        for part, value in self.parts:
            found = [entry for entry in found if folded(getattr(entry, part)) == value]
        if self.terms is not None:
            sought = set(self.terms)
            found = [entry for entry in found if not sought.isdisjoint(entry.terms)]
        found.sort(key=lambda entry: -entry.created_at)
        if self.terms is None or len(found) < 2:
            return found
        return [found[i] for i in best_matches(self.terms, [Counter(entry.terms) for entry in found])]


def wanted_by(
    subject: str | None = None,
    predicate: str | None = None,
    object: str | None = None,
    query: str | None = None,
    days: float | None = None,
) -> Wanted:
    words = [term for term in terms(query or "") if term != USER]
    return Wanted(subject, predicate, object, words or None, time.time() - 86400 * days if days else 0.0)


def new_entry(
    parts: Sequence[str], category: str, lifetime_h: float | None, redactor: Redactor, at: float | None = None
) -> Entry:
    """Each part is masked, and on one line, so that it cannot pass for another recalled item."""
    subject, predicate, object = cleaned = [" ".join(part.replace("\0", " ").split()) for part in parts]
    for name, part, most in zip(PARTS, cleaned, (MAX_NAME_CHARS, MAX_NAME_CHARS, MAX_OBJECT_CHARS), strict=True):
        if not 0 < len(part) <= most:
            raise BadRequest(f"A fact's {name} has 1 to {most:,} characters, and this one has {len(part):,}.")
    subject, predicate, object = (redactor.text(without_keys(part)) for part in cleaned)
    words = terms(f"{'' if folded(subject) == USER else subject} {predicate} {object}")
    now = at or time.time()
    return Entry(subject, predicate, object, category, now, lifetime_h and now + 3600 * lifetime_h, tuple(words))


def own_scope(tenant: str, user: str | None, conversation: str | None) -> str | None:
    """The user's; without one, the conversation's."""
    if not (user or conversation):
        return None
    return f"{tenant}:{digest(('user', user) if user else ('conversation', conversation))}"


def shared_scope(tenant: str) -> str:
    return f"{tenant}:shared"


def is_shared(scope: str) -> bool:
    return scope.endswith(":shared")


def key(scope: str, kind: str, value: str) -> int:
    return int.from_bytes(blake3(f"{scope}\0{kind}\0{value}".encode()).digest(8), signed=True)
