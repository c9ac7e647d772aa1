"""Dates as people say them, in English and Chinese. Weeks begin on Monday, and today is always given."""

import calendar
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = {
    word: days
    for days, words in {
        -3: ("大前天",),
        -2: ("day before yesterday", "前天"),
        -1: ("yesterday", "last night", "昨天", "昨日", "昨晚"),
        0: ("today", "tonight", "今天", "今日", "今晚"),
        1: ("tomorrow", "明天", "明日", "明早", "明晚"),
        2: ("day after tomorrow", "后天"),
        3: ("大后天",),
    }.items()
    for word in words
}
_COUNTS = ("a", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SHIFTS = {"last": -1, "this": 0, "next": 1, "去": -1, "今": 0, "明": 1}
_SIMPLIFIED = str.maketrans("後週這禮個號兩", "后周这礼个号两")
_DIGITS = "〇一二三四五六七八九"

_WEEKDAY = "(?P<weekday>" + "|".join((*_WEEKDAYS, "tues", "thurs", "mon", "tue", "wed", "thu", "fri")) + ")"
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?:,? (?P<year>\d{4}))?"
_COUNT = r"(?P<count>\d{1,4}|one|" + "|".join(_COUNTS) + ")"
_NUMERAL = r"(?:\d{1,4}|[一二两三四五六七八九十]{1,3})"
_WEEK = "(?:周|星期|礼拜)"
Parts = dict[str, str]


def local_date(at_ms: int, timezone: str) -> date:
    return datetime.fromtimestamp(at_ms / 1000, UTC if timezone == "UTC" else ZoneInfo(timezone)).date()


def find(text: str) -> list[str]:
    """Each phrase of the text that names a day, in order."""
    return [found.group() for found, _ in _phrases(text)]


def resolve(text: str, today: date) -> date:
    """Raises ValueError, in words fit to show the user, unless the text names exactly one day."""
    try:
        days = {reader({n: v for n, v in found.groupdict().items() if v}, today) for found, reader in _phrases(text)}
    except (ValueError, OverflowError) as error:
        raise ValueError(f"“{text[:80]}” is not a clear date: {error}.") from None
    if len(days) != 1:
        raise ValueError(f"“{text[:80]}” is not one clear date. Write it like {today.isoformat()}.")
    return days.pop()


def _phrases(text: str) -> list[tuple[re.Match[str], Callable[[Parts, date], date]]]:
    """Where two overlap, as "Friday" does "Friday next week", the longer one counts."""
    text = " ".join(unicodedata.normalize("NFKC", text).translate(_SIMPLIFIED).casefold().split())
    matches = [(found, reader) for pattern, reader in _FORMS for found in pattern.finditer(text)]
    kept, end = [], 0
    for found, reader in sorted(matches, key=lambda each: (each[0].start(), -each[0].end())):
        if found.start() >= end:
            kept.append((found, reader))
            end = found.end()
    return kept


def _number(word: str) -> int:
    if word.isdecimal():
        return int(word)
    if word.isascii():
        return 1 if word == "one" else _COUNTS.index(word) + 1
    tens, ten, units = word.replace("两", "二").rpartition("十")
    return (10 * _DIGITS.index(tens or "一") if ten else 0) + _DIGITS.index(units or "〇")


def _shift(word: str) -> int:
    return _SHIFTS.get(word, word.count("下") - word.count("上"))


def _weekday(word: str) -> int:
    if word.isalpha() and word.isascii():
        return [name[:3] for name in _WEEKDAYS].index(word[:3])
    return 6 if word in "日天" else _number(word) - 1


def _in_week(parts: Parts, today: date) -> date:
    return today + timedelta(7 * _shift(parts["shift"]) + _weekday(parts["weekday"]) - today.weekday())


def _nearest(parts: Parts, today: date) -> date:
    """Last Wednesday is the latest before today, and next Wednesday the first after. Plain Wednesday may be today."""
    ahead = (_weekday(parts["weekday"]) - today.weekday()) % 7
    direction = parts.get("direction")
    return today + timedelta(ahead - 7 if direction == "last" else (ahead or 7) if direction else ahead)


def _counted(parts: Parts, today: date) -> date:
    count = _number(parts["count"]) * (-1 if parts.get("way") in ("ago", "前") else 1)
    if parts["unit"] in ("month", "月"):
        year, month = _month(today, count)
        return date(year, month, min(today.day, calendar.monthrange(year, month)[1]))
    return today + timedelta(count * (1 if parts["unit"] in ("day", "天") else 7))


def _month(today: date, shift: int) -> tuple[int, int]:
    year, month = divmod(12 * today.year + today.month - 1 + shift, 12)
    return year, month + 1


def _in_month(parts: Parts, today: date) -> date:
    return date(*_month(today, _shift(parts["shift"])), _number(parts["day"]))


def _on_calendar(parts: Parts, today: date) -> date:
    """With no year it is the nearest such day, so that "January 2" said on New Year's Eve is two days away."""
    name, day = parts["month"], _number(parts["day"])
    month = _MONTHS.index(name[:3]) + 1 if name[:3] in _MONTHS else _number(name)
    if "year" in parts or "shift" in parts:
        return date(int(parts["year"]) if "year" in parts else today.year + _shift(parts["shift"]), month, day)
    years = (today.year - 1, today.year, today.year + 1)
    year = min(years, key=lambda each: abs(date(each, month, 1) + timedelta(day - 1) - today))
    return date(year, month, day)


def _either_order(parts: Parts, today: date) -> date:
    first, second = int(parts["first"]), int(parts["second"])
    if first != second and max(first, second) <= 12:
        raise ValueError("either number could be the month")
    return date(int(parts["year"]), min(first, second), max(first, second))


_FORMS = [
    (re.compile(rf"(?:(?<![a-z0-9-])|(?=[^\x00-\x7f]))(?:{source})(?:(?![a-z0-9])|(?<=[^\x00-\x7f]))"), reader)
    for source, reader in (
        ("(?P<word>" + "|".join(_DAYS) + ")", lambda parts, today: today + timedelta(_DAYS[parts["word"]])),
        (rf"(?:(?P<direction>last|next) |(?:this )?(?P<coming>coming) )?{_WEEKDAY}", _nearest),
        (rf"(?P<shift>this) {_WEEKDAY}", _nearest),
        (rf"(?P<shift>last|this|next) week,? (?:on )?{_WEEKDAY}", _in_week),
        (rf"{_WEEKDAY},? (?:of )?(?P<shift>last|this|next) week", _in_week),
        (rf"(?P<shift>上+|下+|这|本)个?{_WEEK}(?P<weekday>[一二三四五六日天1-7])", _in_week),
        (rf"{_WEEK}(?P<weekday>[一二三四五六日天1-7])", _nearest),
        (rf"in {_COUNT} (?P<unit>day|week|month)s?", _counted),
        (rf"{_COUNT} (?P<unit>day|week|month)s? (?P<way>ago|later|from now|from today)", _counted),
        (rf"(?P<count>{_NUMERAL}) ?个?(?P<unit>天|{_WEEK}|月)[以之]?(?P<way>前|后)", _counted),
        (rf"(?P<shift>上+|下+|这|本)个?月(?P<day>{_NUMERAL})[日号]", _in_month),
        (r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})", _on_calendar),
        (rf"(?:{_WEEKDAY},? )?{_MONTH} {_DAY}{_YEAR}", _on_calendar),
        (rf"(?:{_WEEKDAY},? )?{_DAY}[ -](?:of )?{_MONTH}(?:(?:,? |-)(?P<year>\d{{4}}))?", _on_calendar),
        (
            rf"(?:(?P<year>\d{{4}}) ?年 ?|(?P<shift>[去今明])年)?"
            rf"(?P<month>{_NUMERAL}) ?月 ?(?P<day>{_NUMERAL}) ?[日号]",
            _on_calendar,
        ),
        (r"(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?P<year>\d{4})", _either_order),
    )
]
