"""The local stack, with real servers. Only the keeper is a stand-in."""

import ipaddress
import json
import os
import pwd
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import redis
from helpers import until

from heptad import stack
from heptad.errors import StackError
from heptad.settings import Settings
from heptad.stack.layout import Layout

# Python imports `sitecustomize` before the module that it was asked to run, so this takes the keeper's place.
KEEPER = """
import json, os, pathlib, signal, sys, time

if sys.orig_argv[-1] == "heptad.actors.keeper":
    given = json.loads(pathlib.Path(os.environ["HEPTAD_STACK_FILE"]).read_text())
    home = pathlib.Path(given["settings"]["home"])
    signal.signal(signal.SIGTERM, lambda *_: ((home / "keeper-stopped").touch(), os._exit(0)))
    (home / "keeper-draft").write_text(json.dumps(given | {"environment": dict(os.environ)}))
    (home / "keeper-draft").rename(home / "keeper-started")
    time.sleep(600)
"""

HOLDER = """
import os, sys, time
from heptad import stack
from heptad.settings import Settings

stack.attach(Settings(home=sys.argv[1]), ray=sys.argv[2] == "ray", progress=lambda step: print(step, flush=True))
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print("held", flush=True)
time.sleep(600)
"""


@pytest.fixture
def settings(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Settings]:
    (tmp_path / "sitecustomize.py").write_text(KEEPER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for name in ("RAY_ADDRESS", "HEPTAD_REDIS_URL", "HEPTAD_POSTGRES_URL"):
        monkeypatch.delenv(name, raising=False)
    settings = Settings(home=tmp_path / ("a home with spaces, too long for a socket's path " * 3) / "home")
    yield settings
    stack.down(settings)


def launcher(settings: Settings) -> psutil.Process:
    status = stack.status(settings)
    assert status
    return psutil.Process(status.launcher_pid)


def processes(settings: Settings) -> list[psutil.Process]:
    """The launcher first."""
    root = launcher(settings)
    return [root, *root.children(recursive=True)]


def service(settings: Settings, name: str) -> stack.ServiceStatus:
    status = stack.status(settings)
    assert status
    return next(service for service in status.services if service.name == name)


def crash(settings: Settings, name: str, victim: int | None = None) -> None:
    """Kill the service, or one process of it, and wait for its successor."""
    before = service(settings, name).pid
    assert before
    os.kill(victim or before, signal.SIGKILL)
    until(lambda: service(settings, name).pid not in (None, before))


def all_gone(watched: list[psutil.Process]) -> bool:
    for process in watched:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def kill_at_once(victims: list[psutil.Process]) -> None:
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def start_holder(settings: Settings, needs: str, until: str) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", HOLDER, str(settings.home), needs]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert holder.stdout
    assert any(line.startswith(until) for line in holder.stdout)
    return holder


def write_data(endpoints: stack.Endpoints) -> None:
    with redis.from_url(endpoints.redis_urls[0]) as cache, psycopg.connect(endpoints.postgres_url) as database:
        cache.set("kept", "yes")
        database.execute("create table kept as select '七' as word")


def has_data(endpoints: stack.Endpoints) -> bool:
    with redis.from_url(endpoints.redis_urls[0]) as cache, psycopg.connect(endpoints.postgres_url) as database:
        return cache.get("kept") == b"yes" and database.execute("select word from kept").fetchone() == ("七",)


def test_killed_stores_come_back_with_their_data(settings: Settings) -> None:
    with stack.attach(settings, ray=False) as held:
        write_data(held.endpoints)
        with next(settings.home.glob("redis/*/*.incr.aof")).open("ab") as log:
            log.write(b"*3\r\n$3\r\nSET\r\n$4\r\nto")
        crash(settings, "redis")
        crash(settings, "postgres")
        assert has_data(held.endpoints)
        assert service(settings, "redis").restarts == 1
        watched = processes(settings)
    assert all_gone(watched[1:])
    assert stack.status(settings) is None
    assert not Layout(settings.home).runtime.exists()


def test_ray_is_private_and_is_replaced_with_its_keeper(settings: Settings) -> None:
    with stack.attach(settings, ray=False), stack.attach(settings) as held:
        watched = processes(settings)
        pids = {process.pid for process in watched}
        listeners = [c for c in psutil.net_connections() if c.pid in pids and c.status == psutil.CONN_LISTEN]
        addresses = {listener.laddr.ip.removeprefix("::ffff:") for listener in listeners}
        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses)

        jobs = urllib.request.Request(f"{held.endpoints.dashboard_url}/api/jobs/")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            direct.open(jobs)
        token = Path(stack.ray_environment(settings)["RAY_AUTH_TOKEN_PATH"])
        assert token.stat().st_mode & 0o077 == 0
        jobs.add_header("Authorization", f"Bearer {token.read_text()}")
        assert direct.open(jobs).status == 200

        head, keeper = psutil.Process(service(settings, "ray").pid), service(settings, "keeper").pid
        crash(settings, "ray", victim=next(child.pid for child in head.children() if child.name() == "raylet"))
        until(lambda: service(settings, "keeper").pid not in (None, keeper))
        with stack.attach(settings) as again:
            assert again.endpoints == held.endpoints
        watched += processes(settings)
    until(lambda: all_gone(watched))


def test_external_servers_are_passed_to_the_keeper(settings: Settings) -> None:
    urls = {"redis_url": "unix:///a, unix:///b", "postgres_url": "postgresql:///c", "ray_address": "127.0.0.1:1"}
    with stack.attach(settings.model_copy(update=urls)) as held:
        assert held.endpoints == stack.Endpoints(("unix:///a", "unix:///b"), "postgresql:///c", "127.0.0.1:1", None)
        until((settings.home / "keeper-started").exists)
        given = json.loads((settings.home / "keeper-started").read_text())
        assert given["redis_urls"] == ["unix:///a", "unix:///b"]
        assert given["environment"]["RAY_ADDRESS"] == "127.0.0.1:1"
        assert given["environment"].get("RAY_AUTH_MODE") == os.environ.get("RAY_AUTH_MODE")
        assert given["environment"]["HOME"] == os.environ["HOME"]
        with pytest.raises(StackError, match="heptad down"):
            stack.attach(settings)
    assert (settings.home / "keeper-stopped").exists()


def test_concurrent_holds_share_one_stack_and_a_pin_outlasts_them(settings: Settings) -> None:
    with ThreadPoolExecutor() as pool:
        holds = list(pool.map(lambda pin: stack.attach(settings, ray=False, pin=pin), [False, True, False, False]))
    watched = processes(settings)
    for held in holds:
        held.close()
    assert launcher(settings) == watched[0]
    assert Layout(settings.home).log("launcher").read_text().count("launcher is pid") == 1
    assert stack.down(settings)
    assert all_gone(watched[1:])
    assert not stack.down(settings)


def test_nothing_is_left_when_the_last_holder_is_killed_though_its_child_lives(settings: Settings) -> None:
    with start_holder(settings, "stores", until="held") as holder:
        watched = processes(settings)
        holder.kill()
        until(lambda: all_gone(watched))


def test_nothing_is_left_after_ctrl_c_during_start_up(settings: Settings) -> None:
    with start_holder(settings, "ray", until="Starting Ray") as holder:
        until(lambda: list(Layout(settings.home).ray_logs.glob("gcs_server*")))
        watched = processes(settings)
        holder.send_signal(signal.SIGINT)
        until(lambda: all_gone(watched))


def test_nothing_is_left_when_the_launcher_is_killed(settings: Settings) -> None:
    with stack.attach(settings):
        watched = processes(settings)
        watched[0].kill()
        until(lambda: all_gone(watched))


def test_orphans_are_cleared_when_the_sweeper_is_killed_too(settings: Settings) -> None:
    def orphan_the_servers() -> list[psutil.Process]:
        watched = processes(settings)
        servers = {service(settings, name).pid for name in ("redis", "postgres")}
        kill_at_once([watched[0], *(child for child in watched[0].children() if child.pid not in servers)])
        until(lambda: all_gone(watched[:1]))
        return watched

    with stack.attach(settings, ray=False) as held:
        write_data(held.endpoints)
        orphans = orphan_the_servers()
    with stack.attach(settings, ray=False) as held:
        assert all_gone(orphans)
        assert has_data(held.endpoints)
        orphans = orphan_the_servers()
    assert stack.down(settings)
    assert all_gone(orphans)


def test_starts_after_everything_is_killed_while_the_database_is_created(settings: Settings) -> None:
    with start_holder(settings, "stores", until="Creating the database") as holder:
        until(lambda: list(settings.home.glob("postgres/*/PG_VERSION")))
        kill_at_once([psutil.Process(holder.pid), *processes(settings)])
    with stack.attach(settings, ray=False) as held:
        write_data(held.endpoints)
        kill_at_once(processes(settings))
    with stack.attach(settings, ray=False) as held:
        assert has_data(held.endpoints)


def test_a_server_that_cannot_start_is_explained(settings: Settings) -> None:
    (settings.home / "redis").mkdir(parents=True)
    (settings.home / "redis" / "appendonly.aof").write_text("not a log\n")
    with pytest.raises(StackError, match=r"(?s)redis keeps dying.*Bad file format.*HEPTAD_REDIS_URL"):
        stack.attach(settings, ray=False)
    assert stack.status(settings) is None


def test_a_runtime_folder_that_others_can_enter_is_refused(settings: Settings) -> None:
    runtime = Layout(settings.home).runtime
    runtime.mkdir()
    runtime.chmod(0o755)
    try:
        with pytest.raises(StackError, match="not a private folder"):
            stack.attach(settings, ray=False)
    finally:
        runtime.rmdir()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_connect(settings: Settings) -> None:
    with stack.attach(settings, ray=False):
        sockets = [path for path in Layout(settings.home).runtime.rglob("*") if path.is_socket()]
        assert len(sockets) == 3
        os.seteuid(pwd.getpwnam("nobody").pw_uid)
        try:
            for path in sockets:
                with socket.socket(socket.AF_UNIX) as probe, pytest.raises(PermissionError):
                    probe.connect(str(path))
        finally:
            os.seteuid(0)
