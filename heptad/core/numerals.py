"""Numbers as people write them, in English and Chinese."""

import re
from decimal import Decimal

_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"〇": 0, "两": 2}
_PLACES = {"十": 10, "百": 100, "千": 1000}
_SCALES = {"k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9, "万": 10**4, "亿": 10**8, **_PLACES}
WORD = "(?:" + "|".join(_WORDS) + ")"
CHINESE = "[零〇一二两三四五六七八九十百千万亿]"

_ARABIC = r"(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(
    rf"(?P<minus>[-−][$€£¥]?)?(?:(?P<digits>{_ARABIC}|\b{WORD}\b)"
    rf"(?: ?(?P<scale>(?:k|thousand|million|billion)\b|[百千]?[万亿]|[百千]))?|(?P<chinese>{CHINESE}+))"
)
# Beside a number, any of these may change it.
_ALTERS = re.compile(
    r"(?<![a-z])(?:m|mm|mn|b|bn|w|grand|hundred|thousand|million|billion|trillion|dozen|lakh|crore|half|minus|negative"
    r"|not|cents?|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)s?(?![a-z])|[%负半不几点]|[千百]分"
)


def find(text: str) -> list[str]:
    return [found.group() for found in _NUMBER.finditer(text)]


def resolve(text: str) -> Decimal:
    """Raises ValueError unless the text, in lower case, holds one number that can be read in one way."""
    found, *others = list(_NUMBER.finditer(text)) or [None]  # type: ignore[list-item]
    if found is None or others or _ALTERS.search(_NUMBER.sub(" ", text)):
        raise ValueError
    digits, scale = found["digits"] or found["chinese"], found["scale"] or ""
    number = Decimal(digits.replace(",", "")) if digits[-1].isdecimal() else Decimal(whole(digits))
    for each in [scale] if scale in _SCALES else scale:
        number *= _SCALES[each]
    return -number if found["minus"] else number


def whole(word: str) -> int:
    if word.isdecimal():
        return int(word)
    if word in _WORDS:
        return _WORDS.index(word)
    if all(each in _DIGITS for each in word):
        if len(word) == 2 or (len(word) > 1 and "两" in word):
            raise ValueError(f"{word} is a range")  # 三四 is "three or four"
        return int("".join(str(_DIGITS[each]) for each in word))
    for name in ("亿", "万", "千", "百", "十"):
        above, unit, below = word.partition(name)
        if unit:
            scale, shortened = _SCALES[name], below in _DIGITS  # 一万五 is 15,000, and 一万零五 is 10,005
            rest = _DIGITS[below] * scale // 10 if shortened else whole(below.lstrip("零〇") or "零")
            if rest < scale and (above or name == "十"):
                return whole(above or "一") * scale + rest
            break
    raise ValueError(f"{word} is no number")
