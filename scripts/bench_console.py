"""How long the console's pages and `heptad runs` take with a large archive.

    HEPTAD_HOME=/tmp/large uv run python scripts/bench_console.py [RUNS] [DAYS]

It makes 200 real runs, of which 5% fail, and copies their rows over the last DAYS until there are RUNS. A million
take 3 GB. The archive stays in HEPTAD_HOME, so a second use goes on from there.
It fails if a median is over 300 ms.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import httpx
import psycopg

from heptad import session as sessions
from heptad.serving import Service
from heptad.store.run_rows import COLUMNS
from heptad.testing.model_server import ModelServer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "console"))
from console_shop import respond, support_agent

REAL, REPEATS, LIMIT_MS = 200, 7, 300
GOALS = ["Where is ORD-1001? It was due on Monday.", "Has ORD-1002 arrived?", "Please refund ORD-1002: it is cracked."]
# A journal's times move by whole thousands of seconds, which is a change to their first seven digits.
COPIED = {
    "id": "copy || '-' || id",
    "words": "copy || '-' || words",
    "created_at": "created_at - shift * interval '1000 s'",
    "ended_at": "ended_at - shift * interval '1000 s'",
    "journal": """convert_to(replace(replace(convert_from(journal, 'UTF8'), '"id":"real', '"id":"' || copy || '-real'),
        '"at":' || epoch, '"at":' || epoch - shift), 'UTF8')""",
}
COPY_RUNS = f"""
    INSERT INTO heptad.runs ({", ".join(COLUMNS)}) SELECT {", ".join(COPIED.get(name, name) for name in COLUMNS)}
    FROM generate_series(%(first)s::int, %(last)s::int) copy,
         LATERAL (SELECT 1 + (%(copies)s - copy)::int8 * %(shifts)s / %(copies)s AS shift) moved,
         (SELECT *, floor(extract(epoch FROM created_at) / 1000)::int AS epoch FROM originals) run
    ORDER BY copy
"""
COPY_TALLIES = """
    INSERT INTO heptad.tallies
    SELECT span, tenant, start / span * span, agent, version, name, label, value * %(copies)s * span / %(seconds)s
    FROM heptad.tallies, (VALUES (60, least(3 * 86400, %(seconds)s)), (3600, %(seconds)s)) kept (span, seconds),
         generate_series(%(now)s::int8 - seconds, %(now)s::int8, span) start
    WHERE span_s = 0 ON CONFLICT DO NOTHING
"""
GIVE_FEEDBACK = """
    INSERT INTO heptad.feedback SELECT tenant, id, random() > 0.1, '', 'the script', ended_at
    FROM heptad.runs WHERE random() < 0.01 ON CONFLICT DO NOTHING
"""


def signals_page(hours):
    return ["/v1/signals", f"/v1/history?hours={hours}", f"/v1/report?days={hours / 24}"]


PAGES = {
    "signals, last hour": signals_page(1),
    "signals, last 6 hours": signals_page(6),
    "signals, last 30 days": signals_page(720),
    "runs": ["/v1/search"],
    "runs, failed": ["/v1/search?status=failed"],
    "runs, of a status and agent that none has": ["/v1/search?status=cancelled&agent=support", "/v1/search?agent=x"],
    "runs, by a common word": ["/v1/search?q=refund"],
    "runs, by the oldest one's id": ["/v1/search?q=1-real0"],
    "runs, by a word that none has: each reply": ["/v1/search?q=zebra"],
    "one run": ["/v1/runs/1-real0/timeline", "/v1/runs/1-real0/report"],
    "reviews": ["/v1/reviews?limit=20"],
    "tools, last 30 days": ["/v1/tools?hours=720"],
    "models": ["/v1/learned-models"],
    "releases": ["/v1/releases"],
    "playground": ["/v1/me", "/v1/agents"],
    "the query of `heptad runs`, with and without filters": [
        f"/v1/runs?limit=20&{only}" for only in ("", "status=failed", "status=cancelled", "agent=x")
    ],
}
COMMANDS = [[], ["show", "1-real0"]]


async def run_for_real(agent):
    goals = ["Where is ORD-7741?" if number % 20 == 0 else GOALS[number % 3] for number in range(REAL)]
    await asyncio.gather(*(agent.run(goal, id=f"real{n}", user=f"u-{n}") for n, goal in enumerate(goals)))
    await asyncio.gather(*(agent.run("Refund ORD-1003") for _ in range(20)))


def count(database):
    return database.execute("SELECT count(*) FROM heptad.runs").fetchone()[0]


def fill(database, runs, days):
    while count(database) < REAL:
        time.sleep(0.2)
    database.execute("CREATE TEMP TABLE originals AS SELECT * FROM heptad.runs WHERE id LIKE 'real%'")
    copies, seconds = runs // REAL - 1, days * 86400
    sizes = {"copies": copies, "seconds": seconds, "shifts": seconds // 1000, "now": int(time.time())}
    for first in range(count(database) // REAL, copies + 1, 250):
        database.execute(COPY_RUNS, sizes | {"first": first, "last": min(first + 249, copies)})
        print(f"{first * REAL:,}", end="\r", file=sys.stderr)
    database.execute(COPY_TALLIES, sizes)
    database.execute(GIVE_FEEDBACK)
    database.execute("VACUUM ANALYZE")  # as autovacuum would have done over those days


def times_ms(work):
    found = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        found.append(1000 * (time.perf_counter() - began))
    return found


def measure(client):
    """A page's requests go one after another here, and side by side in a browser."""

    def load(paths):
        return [client.get(path).raise_for_status() for path in paths]

    works = {name: partial(load, paths) for name, paths in PAGES.items()}
    for options in COMMANDS:
        command = [Path(sys.executable).with_name("heptad"), "runs", *options]
        works[f"`{' '.join(['heptad runs', *options])}`"] = partial(
            subprocess.run, command, check=True, capture_output=True
        )
    print("| ms | median | slowest |\n| --- | --- | --- |")
    medians = []
    for name, work in works.items():
        times = times_ms(work)
        medians.append(statistics.median(times))
        print(f"| {name} | {medians[-1]:.0f} | {max(times):.0f} |", flush=True)
    began, page = time.perf_counter(), client.get("/v1/search?q=zebra").json()
    while page["before"]:
        page = client.get("/v1/search", params={"q": "zebra", "before": page["before"]}).json()
    print(f"Searching every run for a word takes {time.perf_counter() - began:.1f} s.")
    return max(medians)


def main(runs=1_000_000, days=7):
    with ModelServer(respond, record=False) as server, sessions.shared() as session:
        agent, service = support_agent(server.url), Service(session)
        session.call(service.offer([agent]))
        session.call(session.store.archive.query("SELECT 1"))  # makes the tables
        with psycopg.connect(session.store.addresses.postgres_url, autocommit=True) as database:
            if not count(database):
                asyncio.run(run_for_real(agent))
            if count(database) < runs:
                fill(database, runs, days)
            sizes = "SELECT pg_total_relation_size('heptad.runs'), pg_indexes_size('heptad.runs')"
            runs, (total, indexes) = count(database), database.execute(sizes).fetchone()
        print(f"{runs:,} runs, of {total / runs:,.0f} bytes each, {indexes / runs:,.0f} of them in indexes.")
        with httpx.Client(
            base_url=service.url, headers={"authorization": f"Bearer {service.key}"}, timeout=60
        ) as client:
            return measure(client) > LIMIT_MS


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
