"""Where one stack keeps its files: what lasts in its home, and sockets in a short runtime folder."""

import hashlib
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from heptad.errors import StackError


class Layout:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.lock = home / "launcher.lock"
        self.logs = home / "logs"
        self.ray_token = home / "ray-token"

        # Socket paths end at about 100 bytes. Not TMPDIR, which can be long and differs between a user's processes.
        key = hashlib.sha256(os.fsencode(f"{os.geteuid()}:{home}")).hexdigest()[:12]
        self.runtime = Path(f"/tmp/heptad-{key}")
        self.socket = self.runtime / "launcher.sock"
        self.census = self.runtime / "census"
        self.ray_temp = self.runtime / "ray"
        self.ray_logs = self.ray_temp / "session_latest" / "logs"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def log_tail(self, name: str) -> str:
        path = self.log(name)
        try:
            with path.open("rb") as log:
                log.seek(max(0, path.stat().st_size - 4000))
                lines = log.read().decode(errors="replace").splitlines()[-15:]
        except OSError as error:
            return f"Its log cannot be read: {error}"
        return "\n    ".join([f"The end of {path}:", *lines])

    def create_home(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.logs.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError), (self.home / ".gitignore").open("x") as ignore:
            ignore.write("*\n")

    def has_runtime(self) -> bool:
        """Anyone can guess the folder's name, so nothing in it is trusted until this has checked its owner."""
        try:
            found = self.runtime.lstat()
        except FileNotFoundError:
            return False
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise StackError(
                f"{self.runtime} is not a private folder of this user, so Heptad will not keep its sockets there. "
                "Remove it, or choose another HEPTAD_HOME."
            )
        return True

    def clear_ray_temp(self) -> None:
        """Remove what an ended Ray head left, but for its logs, which replace those of the head before it."""
        if self.ray_logs.is_dir() and self.logs.is_dir():
            kept = self.logs / "ray-previous"
            shutil.rmtree(kept, ignore_errors=True)
            with suppress(OSError):  # a full disk must not keep Ray from starting
                shutil.move(self.ray_logs, kept)
        shutil.rmtree(self.ray_temp, ignore_errors=True)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "heptad"


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by this user alone."""
    draft = path.with_name(f"{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
