"""Finding the values in a model's plan that come from nowhere: ids, names and amounts that it made up."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

from heptad.core import numerals, spans
from heptad.core.conditions import OF_RUN, expressions_in, names, value_of
from heptad.core.goals import Input
from heptad.core.values import Json
from heptad.errors import DefinitionError

_WORD = re.compile(r"[A-Za-z0-9_@-]+(?:\.[A-Za-z0-9_@-]+)*")


def invented(arguments: Json, known: Any, words_too: bool) -> Iterator[str | float]:
    """Numbers and words with a digit that do not stand whole in `known`. With `words_too`, also any lone word.

    Sentences are the model's to write, and so is what an expression works out from the goal or a result.
    """
    text = " | ".join(map(str, _leaves(known, keys_too=True)))
    numbers = cache(lambda: set(_numbers(text)))
    for value in _written(arguments):
        if not isinstance(value, str):
            if Decimal(str(value)) not in numbers():
                yield value
            continue
        for word in _WORD.findall(value):
            matters = any(map(str.isdigit, word)) or (words_too and word == value)
            if matters and not spans.occurs(Input(), word, text):
                yield word


def _written(arguments: Json) -> Iterator[str | float]:
    """All but the expressions that read something. Any other is only a way to write a value."""
    for value in _leaves(arguments):
        for source in expressions_in(value):
            value = str(value).replace(f"${{{source}}}", " ")
            if not any(names(source, name) for name in OF_RUN):
                try:
                    yield from _leaves(value_of(source, {}))
                except ValueError as error:
                    raise DefinitionError(str(error)) from None
        yield value


def _numbers(text: str) -> Iterator[Decimal]:
    for found in set(numerals.find(text.casefold())):
        with suppress(ValueError, ArithmeticError):
            number = numerals.resolve(found)
            yield from (number, abs(number))  # the minus may be a hyphen


def _leaves(data: Any, keys_too: bool = False) -> Iterator[str | float]:
    if isinstance(data, dict):
        data = [*(data if keys_too else ()), *data.values()]
    if isinstance(data, list | tuple):
        for each in data:
            yield from _leaves(each, keys_too)
    elif data is not None and not isinstance(data, bool):
        yield data
