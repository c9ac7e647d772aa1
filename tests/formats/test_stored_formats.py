"""What released versions stored must open whole. The files here are never edited: a new format adds its own."""

import json
from pathlib import Path

import msgspec
import pytest

from heptad.core.definition import Definition
from heptad.core.fold import fold
from heptad.core.view import run_view
from heptad.errors import StackError
from heptad.store import codec

HERE = Path(__file__).parent


def stored(pattern):
    return [json.loads(line) for file in sorted(HERE.glob(pattern)) for line in file.read_text().splitlines()]


def holds(read, written):
    """Fields may have been added, but none lost or changed."""
    if isinstance(written, dict):
        return all(name in read and holds(read[name], value) for name, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


@pytest.mark.parametrize("run", stored("journals-*.jsonl"), ids=lambda run: run["reason"] or run["status"])
def test_a_stored_journal_folds_to_the_same_end(run):
    journal = codec.decode_events(codec.encode_lines(run["journal"]))
    view = run_view(fold(journal))
    assert holds(json.loads(codec.encode(journal)), run["journal"])
    assert (view.status, view.stop and view.stop.reason) == (run["status"], run["reason"])
    assert (view.output, view.usage.calls) == (run["output"], run["calls"])


@pytest.mark.parametrize("written", stored("definitions-*.jsonl"), ids=lambda written: written["name"])
def test_a_stored_definition_opens_whole(written):
    assert holds(json.loads(codec.encode(msgspec.convert(written, Definition))), written)


def test_a_journal_from_a_later_version_is_refused_by_name():
    request = stored("journals-1.jsonl")[0]["journal"][0] | {"format": 99}
    with pytest.raises(StackError, match="format 99"):
        fold(codec.decode_events(codec.encode_lines([request])))
