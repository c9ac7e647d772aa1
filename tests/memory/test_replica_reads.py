"""On a real streaming replica of the stack's PostgreSQL."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
import psycopg
import pytest
from helpers import until
from memory_helpers import index
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from heptad import policies
from heptad.core.monitoring import Monitoring
from heptad.errors import Unavailable
from heptad.memory.knowledge import Knowledge
from heptad.memory.replica import Reader
from heptad.stack import unprivileged
from heptad.store.archive import Archive
from heptad.store.store import Store


@pytest.fixture
def replica(stack):
    """Its URL and its process."""
    primary = stack.store.addresses.postgres_url
    with psycopg.connect(primary) as connection:
        [(programs,)] = connection.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        data = Path(folder, "data")
        backup = ["-d", primary, "-D", data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run([Path(programs, "pg_basebackup"), *backup], check=True)
        for path in (Path(folder), data, *data.rglob("*")):
            unprivileged.hand_over(path)
        command = [Path(programs, "postgres"), "-D", data, "-k", folder, "--listen_addresses=", "--fsync=off"]
        with unprivileged.switch() as before_exec:
            server = subprocess.Popen(command, preexec_fn=before_exec, cwd="/", env=os.environ | {"LC_ALL": "C"})
        try:
            yield make_conninfo(**conninfo_to_dict(primary) | {"host": folder}), server
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def test_a_replica_is_read_only_while_it_is_known_to_be_current(stack, replica, tenant):
    url, server = replica
    store = Store(msgspec.structs.replace(stack.store.addresses, replica_url=url))
    reader, knowledge = Reader(store), Knowledge(store)

    def on_replica():
        return stack.call(reader.query("SELECT pg_is_in_recovery()"))[0][0]

    def price():
        return stack.call(knowledge.search(tenant, ["prices"], "tea", 1))[0].text

    def change(text):
        stack.call(index(stack.store, tenant, "prices", {"tea.txt": text}))
        until = time.monotonic() + Monitoring().replica_lag_ms / 1000
        while time.monotonic() < until:
            on_replica()
            time.sleep(0.02)

    def replicated():
        return stack.call(store.replica.query("SELECT text FROM heptad.passages WHERE text LIKE 'Tea costs%%'"))

    change("Tea costs 1.")
    until(lambda: price() and on_replica())

    stack.call(store.replica.query("SELECT pg_wal_replay_pause()::text"))
    until(lambda: stack.call(store.replica.query("SELECT pg_get_wal_replay_pause_state()")) == [("paused",)])
    change("Tea costs 2.")
    assert replicated() == [("Tea costs 1.",)]
    assert not on_replica() and price() == "Tea costs 2."

    primary, store.archive = store.archive, Archive(make_conninfo(host="/nonexistent"))
    with pytest.raises(Unavailable):
        price()
    stack.call(store.archive.close())
    store.archive = primary

    stack.call(store.replica.query("SELECT pg_wal_replay_resume()::text"))
    until(lambda: price() == "Tea costs 2." and on_replica())

    policies.apply({"monitoring": {"replica_lag_ms": 600_000}})
    try:
        change("Tea costs 2.")
        stack.call(store.replica.query("SELECT pg_wal_replay_pause()::text"))
        until(lambda: stack.call(store.replica.query("SELECT pg_get_wal_replay_pause_state()")) == [("paused",)])
        change("Tea costs 9.")
        until(on_replica)
        assert replicated() == [("Tea costs 2.",)]
    finally:
        policies.rollback()
    stack.call(store.replica.query("SELECT pg_wal_replay_resume()::text"))
    change("Tea costs 2.")
    until(lambda: replicated() == [("Tea costs 2.",)] and on_replica())

    [(pid,)] = stack.call(store.replica.query("SELECT pid FROM pg_stat_wal_receiver"))
    receiver = psutil.Process(pid)
    assert receiver.ppid() == server.pid
    receiver.suspend()  # cut off, so it has replayed all that it has, and thinks itself current
    try:
        change("Tea costs 3.")
        assert replicated() == [("Tea costs 2.",)] and price() == "Tea costs 3."
    finally:
        receiver.resume()

    until(on_replica)
    server.send_signal(signal.SIGQUIT)
    server.wait()
    assert price() == "Tea costs 3." and not on_replica()
    stack.call(store.close())
