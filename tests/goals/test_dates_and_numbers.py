"""The oracle walks a calendar day by day and asks it for ISO weeks, so it shares no arithmetic with the product."""

import re
from datetime import date, datetime, timedelta

import pytest
from desk import desk

from heptad import Goal, Input
from heptad.core import dates, spans

ENGLISH = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
CHINESE = "一二三四五六日"
TODAYS = [start + timedelta(n) for start in (date(2026, 12, 21), date(2028, 2, 22)) for n in range(21)]
MONDAY = date(2026, 12, 28)


def meant(text, today=MONDAY, tense=None):
    """The one day, or the days that the user is asked to choose between."""
    try:
        return [dates.resolve(text, today, tense).isoformat()]
    except ValueError as error:
        choices = re.findall(r"\d{4}-\d\d-\d\d", str(error).partition("could be")[2])
        assert len(choices) != 1
        return choices


def walk(day, way, until):
    while not until(day := day + timedelta(way)):
        pass
    return day


def in_week(today, shift, name):
    week = today.isocalendar()[:2]
    if shift:
        week = walk(today, shift, lambda day: day.isocalendar()[:2] != week).isocalendar()[:2]
    return date.fromisocalendar(*week, ENGLISH.index(name) + 1).isoformat()


@pytest.mark.parametrize("name", ENGLISH)
def test_every_weekday_from_every_weekday(name):
    han = CHINESE[ENGLISH.index(name)]
    for today in TODAYS:
        before, after = (walk(today, way, lambda day: day.ctime()[:3] == name[:3]).isoformat() for way in (-1, 1))
        same = [today.isoformat()] if today.ctime()[:3] == name[:3] else []
        for shift, word, zi, nearest in (
            (-1, "last", "上", [before]),
            (0, "this", "这", same or [after]),
            (1, "next", "下", [after]),
        ):
            day = in_week(today, shift, name)
            for text in (
                f"{name} {word} week",
                f"{word} week on {name[:3]}",
                f"{zi}周{han}",
                f"{zi}个星期{han}",
                f"{zi}禮拜{han}",
            ):
                assert meant(text, today) == [day], (text, today)
            assert meant(f"{word} {name}", today) == sorted({day, *nearest}), (word, today)
        for text in name, f"周{han}":
            assert meant(text, today) == [before, *same, after]
            assert meant(text, today, "future") == [*same, after]
            assert meant(text, today, "past") == [before, *same]
        assert meant(f"this coming {name}", today) == [after]
        assert meant(f"this past {name}", today) == [before]


WINTER_HOURS = {
    "Pacific/Kiritimati": 14,
    "Australia/Sydney": 11,
    "Asia/Shanghai": 8,
    "Asia/Kathmandu": 5.75,
    "UTC": 0,
    "America/Los_Angeles": -8,
    "Pacific/Pago_Pago": -11,
}


@pytest.mark.parametrize("zone", WINTER_HOURS)
def test_either_side_of_each_local_midnight_round_the_years_end(zone):
    phrases = {
        text: (shift, name)
        for name, han in zip(ENGLISH, CHINESE, strict=True)
        for shift, word, zi in ((-1, "last", "上"), (0, "this", "本"), (1, "next", "下"))
        for text in (f"{name} {word} week", f"{zi}周{han}")
    }
    said = {f"day{index}": text for index, text in enumerate(phrases)}
    first = datetime(2026, 12, 27)
    h = desk("Noted.", inputs=dict.fromkeys(said, Input(type="date")), now=first - timedelta(1))
    for clock in (first + timedelta(days, seconds) for days in range(10) for seconds in (-1, 0)):
        h.advance_sync(clock - timedelta(hours=WINTER_HOURS[zone]))
        read = h.state(h.run_sync(Goal("Note these", inputs=said), timezone=zone)).pursuit.inputs
        assert read == {field: in_week(clock.date(), *phrases[text]) for field, text in said.items()}, clock


CLEAR = {
    "2026-12-25": ["大前天", "three days ago", "3天前", "Dec 25", "Friday, December 25th", "25/12", "12/25/2026"],
    "2026-12-27": ["Yesterday", "昨晚", "last night", "上周日", "上星期天", "last Sunday"],
    "2026-12-29": [
        "tomorrow at 3pm",
        "明天下午三点半",
        "明天上午10:30",
        "Tomorrow (Tuesday)",
        "I want to fly tomorrow.",
    ],
    "2026-12-30": ["the day after tomorrow", "后天", "後天", "两天后", "in two days' time", "本月30号"],
    "2026-12-31": ["end of the month", "月底", "这个月月底", "过三天"],
    "2027-01-02": [
        "January 2",
        "2nd of Jan",
        "1月2日",
        "明年1月2号",
        "二〇二七年一月二日",
        "２０２７－０１－０２",
        "Jan 2 next year",
    ],
    "2027-01-05": [
        "a week from tomorrow",
        "下周二",
        "下周的周二",
        "1月5日(周二)",
        "5-Jan-2027",
        "2027/1/5",
        "下个月五号",
    ],
    "2027-01-11": ["in a fortnight", "in 2 weeks", "两个星期后", "下下周一", "十四天以后", "the 11th of next month"],
    "2027-02-28": ["in two months", "2个月后"],
    "2025-12-28": ["a year ago", "一年前", "去年12月28日"],
}
UNCLEAR = [
    *("next week", "周末", "soon", "February 30", "2027-13-01", "today or tomorrow", "not tomorrow", "别是明天"),
    *("Wednesday, January 5", "the Friday after next", "before January 5", "下周五之前", "农历八月十五日", "三四天后"),
    *("twenty two days ago", "January 5-7", "a week from Friday", "过两天", "3月前", "in 9999 years", "上上上周三"),
    *("2 days later", "Monday to Friday", "the day before January 5", "tomorrow week", "1/5/27", "tomorrow " * 1000),
]


def test_common_forms():
    assert {text: meant(text) for texts in CLEAR.values() for text in texts} == {
        text: [day] for day, texts in CLEAR.items() for text in texts
    }
    assert meant("in a month", date(2028, 1, 31)) == ["2028-02-29"]


def test_nothing_is_guessed():
    assert {text: meant(text) for text in UNCLEAR if meant(text)} == {}
    assert meant("03/04/2027") == ["2027-03-04", "2027-04-03"]
    assert meant("July 2") == ["2026-07-02", "2027-07-02"]
    assert meant("15号") == meant("the 15th") == ["2026-12-15", "2027-01-15"]
    assert meant("July 2", tense="future") == ["2027-07-02"]


def number(text):
    try:
        return spans.resolve(Input(type="number"), text, MONDAY)
    except ValueError:
        return None


def test_numbers():
    read = {"$1,200.50": 1200.5, ".5": 0.5, "−5": -5, "-$5": -5, "1.5k": 1500, "5 billion": 5e9, "three": 3, "5 km": 5}
    read |= {
        "50万元": 5e5,
        "1.5千万": 1.5e7,
        "一万五": 15000,
        "一万零五": 10005,
        "两千三百": 2300,
        "十二": 12,
        1e-7: 1e-7,
    }
    read |= dict.fromkeys(["5m", "1万5", "1.234,56", "3-4", "三四百", "twenty two", "2 hundred", "5%", "minus 5", "万"])
    assert {text: number(text) for text in read} == read


@pytest.mark.parametrize(
    ("kind", "part", "whole"),
    [
        ("number", "50", "500"),
        ("number", "5", "5万"),
        ("date", "Friday", "last Friday"),
        ("date", "周三", "上周三"),
        ("text", "ORD-1", "ORD-12"),
    ],
)
def test_a_part_of_a_value_is_not_in_the_request(kind, part, whole):
    assert spans.occurs(Input(type=kind), whole, f"改成{whole}吧")
    assert not spans.occurs(Input(type=kind), part, f"改成{whole}吧")
