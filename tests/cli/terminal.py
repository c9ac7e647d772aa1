"""`heptad` in a process of its own, for what needs signals or a terminal."""

import os
import pty
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from helpers import HEPTAD, until

APP = str(Path(__file__).with_name("counter_app.py"))


class Terminal:
    def __init__(self, *arguments, cwd=None, **variables):
        self._master, own = pty.openpty()
        self.process = subprocess.Popen(
            [*HEPTAD, *map(str, arguments)],
            stdin=own,
            stdout=own,
            stderr=own,
            cwd=cwd,
            env=os.environ | {"TERM": "dumb"} | variables,
            start_new_session=True,
        )
        os.close(own)
        self._shown, self._seen = b"", 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def screen(self):
        return self._shown.decode(errors="replace")

    def expect(self, text):
        """Waits for it to appear after what was last expected, and returns the rest of its line so far."""
        until(lambda: not self._reader.is_alive() or text in self.screen[self._seen :], lambda: self.screen)
        assert text in self.screen[self._seen :], self.screen
        self._seen = self.screen.index(text, self._seen) + len(text)
        return self.screen[self._seen :].partition("\r")[0]

    def type(self, line):
        os.write(self._master, f"{line}\n".encode())

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._master, 65536):
                self._shown += data

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
