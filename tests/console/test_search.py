"""Searching Redis and the archive together."""

import asyncio
import time

import httpx
import pytest
from msgspec.structs import replace

from heptad.core.redaction import Redaction
from heptad.runtime import keys
from heptad.runtime.configuration import change_config
from heptad.store import finding
from heptad.store.finding import NEVER_MS, Wanted, slices

TENANT = "searching"
GOALS = [
    "Où est ORD-1001? ÉTÉ",
    "我的订单ORD-1002到哪了 13800138000",
    "ORD-1002: 100% sure?",
    "ORD-1002 4111111111111111\0",
    "ORD-9",
]


@pytest.fixture(scope="module")
def ids(stack, support):
    """Runs 0 to 29 are archived, and three refunds wait in Redis among them."""

    async def start(numbers):
        await asyncio.gather(*(support.run(GOALS[n % 5], id=f"r{n}", user=f"u{n % 2}", tenant=TENANT) for n in numbers))
        return await support.run("Refund ORD-1003 été", id=f"w{numbers[0]}", tenant=TENANT)

    waiting = [asyncio.run(start(range(first, first + 10))) for first in (0, 10, 20)]
    count = "SELECT count(*) FROM heptad.runs WHERE tenant = %s"
    while stack.call(stack.store.archive.query(count, [TENANT])) != [(30,)]:
        time.sleep(0.1)
    yield [f"r{n}" for n in range(30)] + [run.id for run in waiting]
    for run in waiting:
        run.cancel_sync()


@pytest.fixture(scope="module")
def search(stack, console):
    key = stack.call(keys.create_key(stack.store, TENANT, "run", "")).key
    with httpx.Client(base_url=console.url, headers={"authorization": f"Bearer {key}"}, timeout=60) as client:

        def search(before=NEVER_MS, **query):
            page = client.get("/v1/search", params=query | {"before": before}).raise_for_status().json()
            return page["items"] + (search(page["before"], **query) if page["before"] else [])

        yield search


def numbered(*remainders):
    return {f"r{n}" for n in range(30) if n % 5 in remainders}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"q": "été"}, numbered(0) | {"w0", "w10", "w20"}),
        ({"q": "订单"}, numbered(1)),
        ({"q": "%"}, numbered(2)),
        ({"q": "ord_1001"}, set()),
        ({"q": "4111111111111111"}, set()),
        ({"q": "u1 订单"}, {"r1", "r11", "r21"}),
        ({"q": "r7"}, {"r7"}),
        ({"q": "r7", "status": "failed"}, set()),
        ({"status": "failed"}, numbered(4)),
        ({"status": "waiting", "limit": 1}, {"w0", "w10", "w20"}),
        ({"agent": "nobody"}, set()),
    ],
)
def test_a_search_finds_what_it_should(ids, search, query, expected):
    assert {run["id"] for run in search(**query)} == expected


def test_what_is_shown_masked_cannot_be_searched_for(ids, search, stack):
    def redact(**settings):
        stack.call(change_config(stack.store, lambda old: replace(old, redaction=Redaction(**settings)), "a test"))
        while ("138" in search(q="r1")[0]["goal"]) == bool(settings):  # until the gateway has heard
            time.sleep(0.05)

    assert len(search(q="13800138")) == 6
    redact(phones=True, words=("refund",))
    try:
        assert search(q="13800138", limit=2) == search(q="refund") == []
        assert {run["id"] for run in search(q="订单", limit=2)} == numbered(1)
    finally:
        redact()


def test_pages_hold_every_run_once(ids, search):
    found = [run["id"] for run in search(limit=4)]
    assert sorted(found) == sorted(ids)
    assert found[0] == "w20"


def test_slices_part_no_millisecond_and_miss_nothing(ids, stack, monkeypatch):
    monkeypatch.setattr(finding, "_ARCHIVED_SLICE", 3)
    monkeypatch.setattr(finding, "_LIVE_SLICE", 1)
    tie = "UPDATE heptad.runs SET created_at = (SELECT created_at FROM heptad.runs WHERE (tenant, id) = (%s, 'r0'))"
    stack.call(stack.store.archive.query(f"{tie} WHERE tenant = %s AND id LIKE 'r_'", [TENANT, TENANT]))

    async def every_slice():
        return [each async for each in slices(stack.store, Wanted(TENANT, 100, text="ord"))]

    found = stack.call(every_slice())
    assert len(found) > 3
    assert sorted(state.request.id for each in found for state in each.runs) == sorted(ids)


def test_the_files_need_no_key_and_forbid_other_scripts(console):
    page = httpx.get(console.url)
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert httpx.get(console.url, headers={"if-none-match": page.headers["etag"]}).status_code == 304
    assert httpx.get(f"{console.url}/console/..%2Fsettings.py").status_code == 404
