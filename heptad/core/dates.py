"""Dates as people say them, in English and Chinese. Weeks begin on Monday, and today is always given.

Each form gives every day that it could mean. Unless exactly one is left, the user is asked.
"""

import calendar
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from heptad.core import numerals
from heptad.core.goals import Tense

MAX_CHARS = 4000
_NEAR_DAYS = 92  # a day with no year, this near to today, is not last year's or next year's
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = {
    word: days
    for days, words in {
        -3: ("大前天",),
        -2: ("day before yesterday", "前天", "前晚"),
        -1: ("yesterday", "last night", "昨天", "昨日", "昨晚", "昨夜"),
        0: (
            "today",
            "tonight",
            "this morning",
            "this afternoon",
            "this evening",
            "今天",
            "今日",
            "今早",
            "今晚",
            "今夜",
        ),
        1: ("tomorrow", "明天", "明日", "明早", "明晚"),
        2: ("day after tomorrow", "后天"),
        3: ("大后天",),
    }.items()
    for word in words
}
_SHIFTS = {"last": -1, "this": 0, "the": 0, "next": 1, "前": -2, "去": -1, "今": 0, "明": 1, "后": 2}
_UNIT_DAYS = {"day": 1, "天": 1, "week": 7, "周": 7, "星期": 7, "礼拜": 7, "fortnight": 14}
_UNIT_MONTHS = {"month": 1, "个月": 1, "year": 12, "年": 12}
_SIMPLIFIED = str.maketrans("後週這禮個號兩過點", "后周这礼个号两过点")

_WEEKDAY = r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day|tues|thurs?|" + "|".join(_WEEKDAYS) + ")"
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember|t)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_SHIFT = "(?P<shift>last|this|next)"
_DAY, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", rf"(?:(?:,? |-)(?P<year>\d{{4}})|,? (?:of )?{_SHIFT} year)?"
_SPAN = rf"(?P<count>\d{{1,4}}|a|{numerals.WORD}) (?P<unit>day|week|fortnight|month|year)s?"
_NUMERAL = rf"(?:\d{{1,3}}|{numerals.CHINESE}{{1,5}})"
_WEEK, _WHICH = "(?:周|星期|礼拜)", "(?P<shift>上上?|下下?|这|本)个?"
_WEEKDAY_ZH, _DAY_ZH = "(?P<weekday>[一二三四五六日天1-7])", rf"(?P<day>{_NUMERAL}) ?[日号]"

_TIME = re.compile(
    r"\d{1,2}(?::\d\d){1,2}(?: ?[ap]\.?m\b)?|\d{1,2} ?(?:[ap]\.?m\b|o'clock)|[上下]午|[早晚]上"
    rf"|{_NUMERAL} ?[点时](?:{_NUMERAL}分)?半?"
)
# Beside a date, any of these may change it, as in "the week after tomorrow" or 农历八月十五日.
_ALTERS = re.compile(
    rf"(?<![a-z])(?:{numerals.WORD}|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|after|before|from|since|until|till|not|no|except|but|or|every|last|next"
    r"|past|previous|following|prior|ago|later|earlier|eve|(?:day|week|fortnight|month|year)s?)(?![a-z])|n['’]t"
    rf"|\d|{numerals.CHINESE}|[前后上下大周月年天不别非除每或半]|[农阴]历|星期|礼拜"
)
Parts = dict[str, str]
Reader = Callable[[Parts, date, Tense], Iterable[date]]


def local_date(at_ms: int, timezone: str) -> date:
    return datetime.fromtimestamp(at_ms / 1000, UTC if timezone == "UTC" else ZoneInfo(timezone)).date()


def find(text: str) -> list[str]:
    """Each phrase of the text that names a day, in order."""
    return [found.group() for found, _ in _phrases(_plain(text))]


def resolve(text: str, today: date, tense: Tense = None) -> date:
    """Raises ValueError, in words fit to show the user, unless the text can mean just one day."""
    try:
        days = sorted(_meanings(_plain(text), today, tense)) if len(text) <= MAX_CHARS else []
    except (ValueError, OverflowError):
        days = []
    days = [day for day in days if tense and (day >= today if tense == "future" else day <= today)] or days
    if not days:
        raise ValueError(f"“{text[:80]}” is not one clear date. Write it like {today}.")
    if len(days) > 1:
        raise ValueError(f"“{text[:80]}” could be {' or '.join(map(str, days))}.")
    return days[0]


def _meanings(text: str, today: date, tense: Tense) -> set[date]:
    """Several phrases, as in "Friday, January 8", must agree. A plain weekday then only checks the others."""
    phrases, meanings, weekdays = _phrases(text), [], set()
    for found, reader in reversed(phrases):
        parts = {name: part for name, part in found.groupdict().items() if part}
        if parts.keys() == {"weekday"} and len(phrases) > 1:
            weekdays.add(_weekday(parts["weekday"]))
        else:
            meanings.append(set(reader(parts, today, tense)))
        text = f"{text[: found.start()]} {text[found.end() :]}"
    if not meanings or _ALTERS.search(_TIME.sub(" ", text)):
        return set()
    return {day for day in set.intersection(*meanings) if weekdays <= {day.weekday()}}


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_SIMPLIFIED).casefold().split())


def _phrases(text: str) -> list[tuple[re.Match[str], Reader]]:
    """Where two overlap, as "Friday" does "Friday next week", the longer one counts."""
    matches = [(found, reader) for pattern, reader in _forms() for found in pattern.finditer(text)]
    kept, end = [], 0
    for found, reader in sorted(matches, key=lambda each: (each[0].start(), -each[0].end())):
        if found.start() >= end:
            kept.append((found, reader))
            end = found.end()
    return kept


def _shift(word: str) -> int:
    return _SHIFTS.get(word, word.count("下") - word.count("上"))


def _weekday(word: str) -> int:
    if word[:3] in _WEEKDAYS:
        return _WEEKDAYS.index(word[:3])
    return 6 if word in "日天" else numerals.whole(word) - 1


def _month(today: date, shift: int) -> tuple[int, int]:
    year, month = divmod(12 * today.year + today.month - 1 + shift, 12)
    return year, month + 1


def _existing(days: Iterable[tuple[int, int, int]]) -> list[date]:
    return [date(*day) for day in days if 1 <= day[1] <= 12 and 1 <= day[2] <= calendar.monthrange(*day[:2])[1]]


def _either_side(days: list[date], today: date) -> list[date]:
    """The latest that is not after today, and the first that is not before it."""
    return [day for day in days if day <= today][-1:] + [day for day in days if day >= today][:1]


def _named(parts: Parts, today: date, tense: Tense) -> list[date]:
    return [today + timedelta(_DAYS[parts["word"]])]


def _in_week(parts: Parts, today: date, tense: Tense) -> list[date]:
    return [today + timedelta(7 * _shift(parts["shift"]) + _weekday(parts["weekday"]) - today.weekday())]


def _by_weekday(parts: Parts, today: date, tense: Tense) -> list[date]:
    """To some, next Friday is the first after today; to others, that of next week. So too with last and this."""
    ahead = (_weekday(parts["weekday"]) - today.weekday()) % 7
    before, after = today + timedelta(ahead - 7), today + timedelta(ahead or 7)
    if way := parts.get("way"):
        return [before if way == "past" else after]
    if shift := parts.get("shift"):
        nearest = {"last": before, "this": today + timedelta(ahead), "next": after}[shift]
        return [nearest, *_in_week(parts, today, tense)]
    return [before, after] if ahead else [before, today, after]


def _counted(parts: Parts, today: date, tense: Tense) -> list[date]:
    count = 1 if parts["count"] == "a" else numerals.whole(parts["count"])
    count *= -1 if parts.get("way") in ("ago", "前") else 1
    start, unit = today + timedelta(_DAYS.get(parts.get("word", ""), 0)), parts["unit"]
    if unit in _UNIT_DAYS:
        return [start + timedelta(count * _UNIT_DAYS[unit])]
    year, month = _month(start, count * _UNIT_MONTHS[unit])
    return [date(year, month, min(start.day, calendar.monthrange(year, month)[1]))]


def _in_month(parts: Parts, today: date, tense: Tense) -> list[date]:
    """With no day, it is the month's last."""
    year, month = _month(today, _shift(parts.get("shift", "this")))
    return [date(year, month, numerals.whole(parts["day"]) if "day" in parts else calendar.monthrange(year, month)[1])]


def _by_day(parts: Parts, today: date, tense: Tense) -> list[date]:
    day = numerals.whole(parts["day"])
    return _either_side(_existing((*_month(today, shift), day) for shift in range(-2, 3)), today)


def _on_calendar(parts: Parts, today: date, tense: Tense) -> list[date]:
    """With no year, "January 2" said on New Year's Eve is two days away, and "July 2" could be either."""
    name, day = parts["month"], numerals.whole(parts["day"])
    month = _MONTHS.index(name[:3]) + 1 if name[:3] in _MONTHS else numerals.whole(name)
    if "year" in parts or "shift" in parts:
        year = numerals.whole(parts["year"]) if "year" in parts else today.year + _shift(parts["shift"])
        return _existing([(year, month, day)])
    days = _either_side(_existing((today.year + shift, month, day) for shift in (-1, 0, 1)), today)
    near = [each for each in days if abs((each - today).days) <= _NEAR_DAYS]
    return near or days


def _either_order(parts: Parts, today: date, tense: Tense) -> list[date]:
    orders = [(parts["first"], parts["second"]), (parts["second"], parts["first"])]
    return [each for month, day in orders for each in _on_calendar(parts | {"month": month, "day": day}, today, tense)]


@cache
def _forms() -> list[tuple[re.Pattern[str], Reader]]:
    """Compiled on first use, since every process imports this module."""
    forms: list[tuple[str, Reader]] = [
        ("(?P<word>" + "|".join(_DAYS) + ")", _named),
        (rf"(?:{_SHIFT} |(?:this )?(?P<way>coming|upcoming|past) )?{_WEEKDAY}", _by_weekday),
        (rf"{_SHIFT} week(?:'s|,)? (?:on )?{_WEEKDAY}", _in_week),
        (rf"{_WEEKDAY},? (?:of )?{_SHIFT} week", _in_week),
        (rf"{_WHICH}{_WEEK}(?:的?{_WEEK})?{_WEEKDAY_ZH}", _in_week),
        (rf"{_WEEK}{_WEEKDAY_ZH}", _by_weekday),
        (rf"in {_SPAN}(?:'s?|’s?)?(?: time| from now)?", _counted),
        (rf"{_SPAN} (?:(?P<way>ago)|from now|(?:from|after) (?P<word>today|tomorrow|yesterday))", _counted),
        (rf"(?P<count>{_NUMERAL}) ?个??(?P<unit>天|{_WEEK}|个月|年)[以之]?(?P<way>前|后)", _counted),
        (rf"过(?P<count>{_NUMERAL})(?<!过两)(?P<unit>天)", _counted),  # 过两天 is "in a few days"
        (rf"{_DAY} (?:of )?{_SHIFT} month", _in_month),
        (r"(?:end|last day) of (?P<shift>last|this|next|the) month", _in_month),
        (rf"{_WHICH}月的?{_DAY_ZH}", _in_month),
        (rf"(?:{_WHICH})?月(?:月?[底末]|的?最后一天)", _in_month),
        (r"(?P<day>\d{1,2})(?:st|nd|rd|th)", _by_day),
        (_DAY_ZH, _by_day),
        (r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})", _on_calendar),
        (rf"{_MONTH} (?:the )?{_DAY}{_YEAR}", _on_calendar),
        (rf"{_DAY}[ -](?:of )?{_MONTH}{_YEAR}", _on_calendar),
        (
            rf"(?:(?P<year>\d{{4}}|{numerals.CHINESE}{{4}}) ?年 ?|(?P<shift>[前去今明后])年)?"
            rf"(?P<month>{_NUMERAL}) ?月 ?(?P<day>{_NUMERAL})(?: ?[日号])?",
            _on_calendar,
        ),
        (r"(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?P<year>\d{4})", _either_order),
        (r"(?P<first>\d{1,2})/(?P<second>\d{1,2})", _either_order),
    ]
    before, after = r"(?:(?<![a-z0-9-])|(?=[^\x00-\x7f]))", r"(?:(?![a-z0-9])|(?<=[^\x00-\x7f]))"
    return [(re.compile(f"{before}(?:{source}){after}"), reader) for source, reader in forms]
