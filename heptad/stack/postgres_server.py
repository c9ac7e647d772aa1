"""The local PostgreSQL: UTF-8, durable, on a Unix socket that this user alone can reach."""

import os
import shutil
import signal
import sys
from pathlib import Path

from heptad.stack import unprivileged
from heptad.stack.binaries import find_postgres
from heptad.stack.service import Service

PORT = 5432  # only names the socket file
CHARACTER_TYPES = "UTF-8" if sys.platform == "darwin" else "C.UTF-8"


class PostgresServer(Service):
    name = "postgres"
    cure = "Mend what the log names (a full disk, a damaged file), or set HEPTAD_POSTGRES_URL to a server of your own."
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    @property
    def url(self) -> str:
        return f"postgresql://heptad@/postgres?host={self._sockets}&port={PORT}"

    @property
    def _sockets(self) -> Path:
        return self.layout.runtime / "postgres"

    @property
    def _data(self) -> Path:
        # The folder between stays ours, which shuts out other processes of the user that the server runs as.
        return self.layout.home / "postgres" / "data"

    async def launch(self) -> None:
        major = int((self._data / "PG_VERSION").read_text()) if self._data.exists() else None
        programs = await find_postgres(self, major)
        if major is None:
            await self._create_data(programs)
        self._disown_pid_file()
        _fresh_folder(self._sockets)
        options = [f"--unix_socket_directories={self._sockets}", "--listen_addresses=", f"--port={PORT}"]
        options.append("--shared_buffers=512MB")  # holds a vector index; pages that are never touched cost nothing
        self._spawn_unprivileged(programs / "postgres", "-D", self._data, *options)

    def has_started(self, pid: int) -> bool:
        lines = self._read_pid_file()
        return len(lines) >= 8 and lines[0] == b"%d" % pid and lines[7].strip() == b"ready"

    async def _create_data(self, programs: Path) -> None:
        """Made aside and renamed, so that a kill half-way leaves nothing that looks like a database."""
        self.announce("Creating the database (first time only)")
        self._data.parent.mkdir(mode=0o700, exist_ok=True)
        draft = self._data.with_name("draft")
        _fresh_folder(draft)
        options = ["--username=heptad", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        self._spawn_unprivileged(programs / "initdb", "-D", draft, *options, f"--lc-ctype={CHARACTER_TYPES}")
        await self.finish("Could not create the database", self.cure)
        draft.rename(self._data)

    def _spawn_unprivileged(self, *command: str | Path) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        with unprivileged.switch() as before_exec:
            self.spawn(command, environment=environment | {"LC_ALL": "C"}, cwd=Path("/"), before_exec=before_exec)

    def _read_pid_file(self) -> list[bytes]:
        try:
            return (self._data / "postmaster.pid").read_bytes().split(b"\n")
        except FileNotFoundError:
            return []

    def _disown_pid_file(self) -> None:
        """A killed server's pid may be a zombie's or a stranger's by now, and PostgreSQL would take it for a rival.

        It knows its parent's pid to be stale. Deleting the file instead would lose the lines by which it checks
        that no old backend is still writing.
        """
        if lines := self._read_pid_file():
            (self._data / "postmaster.pid").write_bytes(b"\n".join([b"%d" % os.getpid(), *lines[1:]]))


def _fresh_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    unprivileged.hand_over(folder)
