"""An exchange with the store, as a person would want to read it."""

import msgspec

_SHOWN = ("run", "owner", "claimant", "call", "position", "token", "status", "release", "overdue", "final")
_INDENT = "\n" + " " * 28


def exchange(op, reply):
    fields = " ".join(f"{name}={op[name]}" for name in _SHOWN if op.get(name))
    if op["op"] == "claim":
        reply = {"runs": [run[0] for run in reply[0]], "mail": [letter[0] for letter in reply[1]]}
    lines = [f"{op['op']} {fields} -> {str(reply)[:120]}"]
    for position, line in enumerate(op.get("journal", "").splitlines(), op.get("base", 0)):
        lines.append(f"{position:>2} {_event(line)}")
    lines += [f"   {_event(op[name])}" for name in ("event", "veto") if op.get(name)]
    return _INDENT.join(lines)


def _event(line):
    fields = msgspec.json.decode(line)
    kind = fields.pop("type")
    details = " ".join(f"{name}={value}" for name, value in fields.items() if name not in ("at", "reply"))
    return f"{kind} {details[:170]}"
