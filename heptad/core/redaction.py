"""Hiding card, ID and phone numbers and listed words, in whole texts and in texts that arrive in pieces."""

import re
import string
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any

from msgspec import Meta

from heptad.core.preview import MASK
from heptad.core.values import Record

Span = tuple[int, int]
_GAP = r" .\-\u00a0\u2009\u202f\u3000\u2010-\u2014\uff0d"  # what people and models put between groups of digits
_LONG_NUMBER = re.compile(rf"\d{{4}}(?:[{_GAP}]{{0,3}}\d){{9,}}+[Xx]?")
_GROUP = re.compile(r"\d+[Xx]?")
_DECIMAL_POINT = re.compile(r"\d\.")
_NUMBER_BACKWARDS = re.compile(rf"[\d{_GAP}()+Xx]*[\d(+]")
_CARD = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard, Mir
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}"  # American Express, Diners Club
    r"|(?:35(?:2[89]|[3-8]\d)|6011|64[4-9]\d|6[25]\d\d)\d{12,15}"  # JCB, Discover, UnionPay
)
_RESIDENT_ID = re.compile(  # China's: province, county, date of birth, serial, check character
    r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])\d{4}"
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{3}[\dX]"
)
_PHONE = re.compile(
    rf"(?<!\d)(?:\+\d(?:[{_GAP}()]{{0,2}}\d){{7,14}}"  # international
    rf"|1[3-9]\d[{_GAP}]?\d{{4}}[{_GAP}]?\d{{4}}|0\d{{2,3}}-\d{{7,8}}"  # China
    rf"|(?:\([2-9]\d\d\)[{_GAP}]?|[2-9]\d\d[{_GAP}])\d{{3}}[{_GAP}]\d{{4}})(?!\d)"  # North America
)
_LOOKS_SECRET = re.compile(
    r"\b(?:hk_|sk-)[\w-]{16,}|(?<=[Bb]earer )[\w.~+/=-]{8,}|(?<=://)[^/\s@]{1,500}(?=@)|(?<=password=)[^\s&'\"]+",
    re.ASCII,  # Chinese has no spaces, and would count as part of the word
)
_LATIN = string.ascii_letters + string.digits
_MOST_GROUPS, _LONGEST_GROUP = 5, 8
_LUHN_DOUBLED = str.maketrans("0123456789", "0246813579")


class Redaction(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is hidden beside card and national ID numbers, which always are."""

    phones: bool = False
    words: tuple[Annotated[str, Meta(pattern=r"\S", max_length=100)], ...] = ()


class Redactor:
    def __init__(self, settings: Redaction) -> None:
        self.settings = settings
        self._words = _any_word(settings.words) if settings.words else None
        self._longest_word = max(map(len, settings.words), default=0)

    def text(self, text: str) -> str:
        if not (self._words or self.settings.phones or _LONG_NUMBER.search(text)):
            return text
        pieces, done = [], 0
        for start, end in sorted(self._spans(text)):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def value(self, value: Any) -> Any:
        """JSON data with every text in it redacted, and every whole number that is a card or an ID."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self._key(key, index): self.value(inner) for index, (key, inner) in enumerate(value.items())}
        if isinstance(value, list | tuple):
            return [self.value(inner) for inner in value]
        return MASK if isinstance(value, int) and 10**12 < value < 10**19 and _is_personal(str(value)) else value

    def settled(self, text: str) -> int:
        """How much of an unfinished text is redacted the same way, whatever follows."""
        cut, before = max(0, len(text) - self._longest_word), -1
        words = [found.span() for found in self._words.finditer(text)] if self._words else []
        while cut != before:
            before = cut
            if number := _NUMBER_BACKWARDS.match(text[:cut][::-1]):
                cut -= number.end()
            if self._words:
                cut = len(text[:cut].rstrip(_LATIN))
                cut = next((start for start, end in words if start < cut <= end), cut)
        return cut

    def _key(self, key: Any, index: int) -> Any:
        """Only numbers, since a listed word may be a field's name. The index keeps two masked keys apart."""
        if not isinstance(key, str) or len(key) < 13 or (hidden := ALWAYS.text(key)) == key:
            return key
        return f"{hidden}#{index}"

    def _spans(self, text: str) -> Iterator[Span]:
        for number in _LONG_NUMBER.finditer(text):
            if not (number.start() >= 2 and _DECIMAL_POINT.match(text, number.start() - 2)):
                yield from _personal_numbers(list(_GROUP.finditer(text, *number.span())))
        for pattern in filter(None, (_PHONE if self.settings.phones else None, self._words)):
            yield from (found.span() for found in pattern.finditer(text))


class RedactedStream:
    """Gives out a text as it arrives, but for an end that could be the beginning of something to hide."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor, self._held = redactor, ""

    def add(self, piece: str) -> str:
        text = self._held + piece
        cut = self._redactor.settled(text)
        self._held = text[cut:]
        return self._redactor.text(text[:cut])


ALWAYS = Redactor(Redaction())


def without_keys(text: str) -> str:
    """Masks what looks like an API key, a bearer token or the password in a URL."""
    return _LOOKS_SECRET.sub(MASK, text)


def _any_word(words: tuple[str, ...]) -> re.Pattern[str]:
    """A Latin word must stand alone; Chinese has no spaces to tell by. Grouping by initial keeps long lists quick."""
    branches = []
    longest_first = sorted(map(str.lower, words), key=lambda word: (word[0], -len(word)))
    for initial, group in groupby(longest_first, key=lambda word: word[0]):
        ends = (re.escape(word[1:]) + ("(?![a-z0-9])" if word[-1] in _LATIN else "") for word in group)
        branches.append(f"{'(?<![a-z0-9])' if initial in _LATIN else ''}{re.escape(initial)}(?:{'|'.join(ends)})")
    return re.compile("|".join(branches), re.IGNORECASE)


def _personal_numbers(groups: list[re.Match[str]]) -> Iterator[Span]:
    """Any few groups in a row, since an expiry date or a second card may follow a card."""
    texts = [group[0] for group in groups]
    for first in range(len(groups)):
        for last in range(first, min(first + _MOST_GROUPS, len(groups))):
            if last > first and not (4 <= len(texts[last - 1]) <= _LONGEST_GROUP >= len(texts[last])):
                break
            if _is_personal("".join(texts[first : last + 1])):
                yield groups[first].start(), groups[last].end()


def _is_personal(number: str) -> bool:
    if not 13 <= len(number) <= 20:
        return False
    number = number.upper() if number.isascii() else "".join(str(int(c)) if c.isdecimal() else "X" for c in number)
    if _RESIDENT_ID.fullmatch(number):
        values = (10 if character == "X" else int(character) for character in reversed(number))
        if sum(value * 2**place for place, value in enumerate(values)) % 11 == 1:
            return True
    digits = number.removesuffix("X")
    if not _CARD.fullmatch(digits):
        return False
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_LUHN_DOUBLED))) % 10 == 0
