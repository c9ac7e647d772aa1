"""The prompt that a model was sent. It is not stored, since it follows from the journal."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from heptad.core import events as e
from heptad.core.driver import Driver
from heptad.core.fold import fold
from heptad.core.preview import MASK
from heptad.core.redaction import ALWAYS, Redactor
from heptad.core.values import Prompt, as_text
from heptad.errors import BadRequest
from heptad.runtime.forks import turn_position
from heptad.runtime.rulebook import Rulebook
from heptad.runtime.runs import Runs
from heptad.store.history import read_turns
from heptad.store.store import conversation_key


async def shown_prompt(
    runs: Runs, tenant: str, run: str, turn: int | None = None, at: int | None = None, unmasked: bool = False
) -> Prompt:
    """That of a turn, or of the `asked` event at a position, or else the last."""
    journal = await runs.journal(tenant, run)
    asks = {position: event for position, event in enumerate(journal) if isinstance(event, e.Asked)}
    if not asks:
        raise BadRequest(f"Run {run} has asked no model, so it has no prompt.")
    position = turn_position(journal, turn) if turn is not None else max(asks) if at is None else at
    if position not in asks:
        raise BadRequest(f"No model was asked at position {position}, only at {', '.join(map(str, asks))}.")
    state = fold(journal[: position + 1])
    request, began = state.request, state.began
    assert began is not None
    driver = Driver(state, await Rulebook(runs.store).rules(request.definition, began.config, request.task))
    first, last = began.history
    if request.conversation and last > first:
        conversation = conversation_key(tenant, request.user, request.conversation)
        _, driver.history = await read_turns(runs.store, conversation, last - first, last)
    prompt = driver.prompt(asks[position])
    if unmasked:
        return prompt
    values = sensitive_values([as_text(journal), *_leaves(prompt.messages)], began.sensitive)
    hide = partial(_redacted, await runs.redactor())
    return msgspec.structs.replace(prompt, messages=_each_text(hide, without(values, prompt.messages)))


def sensitive_values(texts: Iterable[Any], names: Collection[str]) -> set[str]:
    """What fields of these names hold in any JSON within the texts, where masking by name cannot reach."""
    field = re.compile("|".join(rf"{re.escape(json.dumps(name, ensure_ascii=False))}\s*:\s*" for name in names))
    values: set[str] = set()
    for text in (each for each in texts if names and isinstance(each, str)):
        for found in field.finditer(text):
            with suppress(ValueError):
                values.update(map(str, _leaves(json.JSONDecoder().raw_decode(text, found.end())[0])))
    return values - {""}


def without(values: Collection[str], data: Any) -> Any:
    """The data with these values masked in every text, as they are or as JSON would write them."""
    spellings = {each for v in values for each in (v, json.dumps(v)[1:-1], json.dumps(v, ensure_ascii=False)[1:-1])}
    whole = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return _each_text(partial(re.compile(whole).sub, MASK), data) if values else data


def _redacted(redactor: Redactor, text: str) -> str:
    """Arguments and results are JSON within a text, where an escape can hide a word or run into a number."""
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder().raw_decode(text)
        if isinstance(value, dict | list) and (hidden := redactor.value(value)) != value:
            text = as_text(hidden) + text[end:]
    return redactor.text(text)


def _each_text(change: Callable[[str], str], data: Any) -> Any:
    if isinstance(data, dict):
        return {key: value if key in ("role", "type") else _each_text(change, value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_each_text(change, each) for each in data]
    if isinstance(data, str):
        return change(data)
    return ALWAYS.value(data)  # a provider's own fields may hold a card as a number


def _leaves(data: Any) -> Iterator[str | int | float]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _leaves(each)
    elif data is not None and not isinstance(data, bool):
        yield data
