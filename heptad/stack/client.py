"""A process's side of the stack: find or start the launcher, hold it, ask it, stop it."""

from __future__ import annotations

import fcntl
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from heptad.errors import StackError
from heptad.stack.layout import Layout
from heptad.stack.protocol import Endpoints, Message, StackStatus, decode, encode
from heptad.stack.ray_variables import ray_variables

if TYPE_CHECKING:
    from heptad.settings import Settings

PATIENCE_S = 90
ATTACH_ATTEMPTS = 5


class _Connection:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb", buffering=0)
        _connections.add(self)
        try:
            self._socket.settimeout(None)
            self._socket.connect(str(layout.socket))
        except OSError:
            self.close()
            raise

    def send(self, message: Message) -> None:
        with suppress(ConnectionError):  # the next receive reports it
            self._socket.sendall(encode(message))

    def receive(self, timeout_s: float | None = PATIENCE_S) -> Message:
        """Empty once the launcher has closed the connection."""
        self._socket.settimeout(timeout_s)
        try:
            return decode(self._replies.readline())
        except ConnectionError:
            return {}
        except TimeoutError:
            raise _stuck(self._layout) from None

    def close(self) -> None:
        _connections.discard(self)
        self._replies.close()
        self._socket.close()


_connections: set[_Connection] = set()


def _drop_inherited_connections() -> None:
    for connection in list(_connections):
        connection.close()


# A forked child's copy of a connection would keep the stack up after its parent has gone.
os.register_at_fork(after_in_child=_drop_inherited_connections)


class Stack:
    """One process's hold on the stack. It lasts until `close` or the end of the process."""

    def __init__(self, connection: _Connection, endpoints: Endpoints) -> None:
        self._connection = connection
        self.endpoints = endpoints

    def close(self) -> None:
        """If this was the last hold and the stack is not pinned, returns once everything has stopped."""
        if self._connection in _connections:
            _release(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def attach(
    settings: Settings, *, ray: bool = True, pin: bool = False, progress: Callable[[str], None] | None = None
) -> Stack:
    """Hold the stack of `settings.home`, starting what is not yet up. A pinned stack runs until `down`."""
    layout = Layout(settings.home)
    request = {
        "do": "hold",
        "settings": settings.model_dump(mode="json"),
        "ray": ray,
        "pin": pin,
        "environment": dict(os.environ),
        "cwd": str(Path.cwd()),
    }
    for _ in range(ATTACH_ATTEMPTS):  # a launcher that was already stopping hangs up without a reply
        with _launcher_or_lock(layout) as found:
            connection = found if isinstance(found, _Connection) else _start_launcher(layout, found)
        try:
            connection.send(request)
            while "progress" in (reply := connection.receive(timeout_s=None)):
                if progress:
                    progress(reply["progress"])
        except BaseException:
            connection.close()
            raise
        if "endpoints" in reply:
            return Stack(connection, Endpoints.from_message(reply["endpoints"]))
        _release(connection)
        if "error" in reply:
            raise StackError(reply["error"])
    raise _launcher_failed(layout)


def status(settings: Settings) -> StackStatus | None:
    """None when the stack is down. Starts nothing."""
    connection = _connect(Layout(settings.home))
    if connection is None:
        return None
    with closing(connection):
        connection.send({"do": "status"})
        reply = connection.receive()
    return StackStatus.from_message(reply) if reply else None


def down(settings: Settings) -> bool:
    """Stop everything, whoever holds it, and wait. False if nothing was up."""
    layout = Layout(settings.home)
    if not layout.has_runtime():
        return False
    with _launcher_or_lock(layout) as found:
        if isinstance(found, _Connection):
            with closing(found):
                found.send({"do": "down"})
                found.receive()
            return True
        from heptad.stack.sweep import sweep  # loads psutil

        return sweep(layout)


def ray_environment(settings: Settings) -> dict[str, str]:
    """What a Ray driver or the `ray` command needs in its environment, before Ray is imported, besides the address."""
    return ray_variables(Layout(settings.home), local=settings.ray_address is None)


def _release(connection: _Connection) -> None:
    with closing(connection):
        connection.send({"do": "release"})
        connection.receive()


def _connect(layout: Layout) -> _Connection | None:
    try:
        return _Connection(layout) if layout.has_runtime() else None
    except (FileNotFoundError, ConnectionError):
        return None


@contextmanager
def _launcher_or_lock(layout: Layout) -> Iterator[_Connection | BinaryIO]:
    """A connection to the running launcher, or else the home's lock, which proves that there is none."""
    deadline = time.monotonic() + PATIENCE_S
    while (connection := _connect(layout)) is None:
        with _open_lock(layout) as lock:
            if _try_lock(lock):
                yield lock
                return
        if time.monotonic() > deadline:
            raise _stuck(layout)
        time.sleep(0.02)
    yield connection


def _open_lock(layout: Layout) -> BinaryIO:
    try:
        layout.create_home()
        return layout.lock.open("ab")
    except OSError as error:
        raise StackError(f"Cannot use {layout.home} ({error}). Set HEPTAD_HOME to a folder you can write to.") from None


def _try_lock(lock: BinaryIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _start_launcher(layout: Layout, lock: BinaryIO) -> _Connection:
    """The launcher inherits the lock, and a socket with our connection waiting: it cannot miss that we have gone."""
    if not layout.has_runtime():
        layout.runtime.mkdir(mode=0o700)
    layout.socket.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, layout.log("launcher").open("ab") as log:
        listener.bind(str(layout.socket))
        listener.listen(socket.SOMAXCONN)
        connection = _Connection(layout)
        inherited = (lock.fileno(), listener.fileno())
        try:
            starter = subprocess.Popen(
                [sys.executable, "-P", "-m", "heptad.stack.launcher", layout.home, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
                start_new_session=True,
            )
            if starter.wait() != 0:  # it exits as soon as it has forked the launcher
                raise _launcher_failed(layout)
        except BaseException:
            connection.close()
            raise
    return connection


def _launcher_failed(layout: Layout) -> StackError:
    return StackError(f"The launcher exits at start. {layout.log_tail('launcher')}\nMend that, then try again.")


def _stuck(layout: Layout) -> StackError:
    return StackError(
        f"The launcher of {layout.home} has not answered for {PATIENCE_S} s. If another user or container runs this "
        f"home, choose another HEPTAD_HOME. Otherwise kill the launcher, whose pid is in {layout.log('launcher')}."
    )
