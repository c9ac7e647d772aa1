"""The rules that a deployment applies to a run, which may have begun under another definition or configuration."""

from collections.abc import Iterator

import msgspec

from heptad.core.definition import Definition
from heptad.core.rules import Change, Rules
from heptad.core.values import Json
from heptad.runtime.masking import hide_words
from heptad.store.store import Store
from heptad.tools.compat import incompatibility

_MOST_KEPT = 1024  # callers choose task names, so there may be any number


class Rulebook:
    def __init__(self, store: Store, deployed: str | None = None) -> None:
        self._store, self._deployed = store, deployed
        self._rules: dict[tuple[str, int, str], Rules] = {}

    async def rules(self, definition: str, config: int, task: str) -> Rules:
        key = (definition, config, task)
        if key not in self._rules:
            own = await self._store.definition(definition)
            deployed = await self._store.definition(self._deployed or definition)
            changed = {change.name: change for change in changes(own, deployed)}
            rules = Rules(own, await self._store.config(config), task, changed)
            hide_words(rules.config.redaction)
            if len(self._rules) >= _MOST_KEPT:
                self._rules.clear()
            self._rules[key] = rules
        return self._rules[key]


def changes(own: Definition, deployed: Definition) -> Iterator[Change]:
    current = {contract.name: contract for contract in deployed.contracts}
    for old in own.contracts:
        new = current.get(old.name)
        if new is None:
            yield Change(**msgspec.structs.asdict(old), why="it was removed", removed=True)
        elif old != new and (
            why := "it is another kind of tool" if old.served_by != new.served_by else incompatibility(old, new)
        ):
            # Hooks and fallbacks are named by contracts, so only those that the run's own definition has can be used.
            kept: Json = {"lookup": old.lookup, "undo": old.undo, "verify": old.verify, "fallback": old.fallback}
            yield Change(**msgspec.structs.asdict(new) | kept, why=why)
