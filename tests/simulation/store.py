"""Heptad's own script, unchanged, in the Lua that Redis embeds. That is several times faster than a real server."""

from pathlib import Path

from lupa.lua51 import LuaRuntime

from heptad.store.partition import key_prefix
from simulation.schedule import Violation

PREFIX = key_prefix(0)
_SCALARS = (str, bool, int, float)


class Store:
    def __init__(self, script):
        self._lua = LuaRuntime()
        self._server = self._lua.execute(Path(__file__).with_name("redis.lua").read_text())
        self._evaluate = self._server.evaluate
        self._script = self._lua.compile(script.partition("\n")[2])  # the first line is for Redis, and is not Lua

    def flush(self):
        self._server.flush()

    def execute(self, now, ops):
        """The replies, and whether the instances were told to wake."""
        table = self._lua.table_from(ops, recursive=True)
        replies, woken = self._evaluate(self._script, PREFIX, now, table)
        return _as_list(replies), woken

    def peek(self, command, key, *arguments):
        reply = self._server.command(command, PREFIX + key, *arguments)
        return reply if type(reply) in _SCALARS else _as_list(reply)

    def lasting_keys(self):
        return [key.removeprefix(PREFIX) for key in self._server.lasting_keys().values()]


def _as_list(table):
    items = []
    for key, value in table.items():
        if key == "error":
            raise Violation(f"the script never fails: {value}")
        items.append(value if type(value) in _SCALARS else _as_list(value))
    return items
