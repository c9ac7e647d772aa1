"""Text as terms. A term is a hash, so a model holds none of its users' words."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts that put no spaces between words
_TOKEN = re.compile(rf"[{_UNSPACED}]{{1,40}}|[^\W_{_UNSPACED}]{{1,40}}")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_PART = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+")
_SUFFIX = re.compile(r"(?<=...)(?:ations?|ating|ated?|ates|ments?|ings?|ions?|ies|ied|ers?|ed|es|ly|al|(?<!s)s|e|y)$")
_STOP_WORDS = """a about also am an and any are as at be been but by can could d do does for from had has have i if in
into is it its like ll m me my need of on or our please re s so some t that the their them then there these they this
those to us ve want was we were will with would you your"""
_STOP = frozenset(_STOP_WORDS.split())


class Terms(NamedTuple):
    words: list[int]  # stems, or two characters of Chinese
    pieces: list[int]  # four letters or one character, which match across spellings and compounds

    @property
    def pairs(self) -> list[int]:
        return [(first * 1_000_003 + second) | 1 << 53 for first, second in pairwise(self.words)]


def term(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def terms_of(text: str) -> Terms:
    words: list[int] = []
    pieces: list[int] = []
    for its_words, its_pieces in map(_read, _TOKEN.findall(text)):
        words += its_words
        pieces += its_pieces
    return Terms(words, pieces)


@lru_cache(maxsize=50_000)
def _read(token: str) -> Terms:
    if _IS_UNSPACED.match(token):
        words, pieces = [a + b for a, b in pairwise(token)] or [token], list(token)
    else:
        parts = _PART.findall(token) if token.isascii() else [token]
        parts = [lowered for part in parts if (lowered := part.lower()) not in _STOP]
        words = [_SUFFIX.sub("", part) for part in parts]
        pieces = [f" {part} "[at : at + 4] for part in parts for at in range(len(part) - 1)]
    return Terms([term(word) for word in words], [term(piece) | 1 << 32 for piece in pieces])
