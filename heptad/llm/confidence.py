"""How sure a model was of the tools it chose, from the log-probabilities of the tokens that spell their names."""

import re
from bisect import bisect_right
from itertools import accumulate

import msgspec

from heptad.core.values import Json

# What chat templates put before the name in a call. A mention of the tool in prose has none of these.
BEFORE_NAME = r"""(?:["']name["']\s*:\s*["']|function=|functions\.|name="|call:|[>\[\]]\s*)"""
END_OF_THINKING = "</think>"


class _Token(msgspec.Struct):
    token: str
    logprob: float


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


_decoder = msgspec.json.Decoder(_Logprobs | list[_Logprobs])  # a stream's come in pieces


def least_likely_choice(calls: list[Json], logprobs: msgspec.Raw) -> float | None:
    """None unless the tokens show every call: OpenAI's cover only the text of a reply."""
    try:
        pieces = _decoder.decode(logprobs)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    tokens = [token for piece in (pieces if isinstance(pieces, list) else [pieces]) for token in piece.content or ()]
    written = "".join(token.token for token in tokens)
    ends = list(accumulate(len(token.token) for token in tokens))
    at, choices = max(written.rfind(END_OF_THINKING), 0), []
    for call in calls:
        name = re.escape(call["function"]["name"])
        if not (name and (found := re.compile(rf"{BEFORE_NAME}({name})(?![\w-])").search(written, at))):
            return None
        start, at = found.span(1)
        # The token after the name counts too, since it is what tells `get_order` from `get_orders`.
        choices.append(sum(token.logprob for token in tokens[bisect_right(ends, start) : bisect_right(ends, at) + 1]))
    return min(choices, default=None)
