"""What an agent remembers."""

from heptad.core.values import Record


class Memory(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
