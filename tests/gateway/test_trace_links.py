"""A caller's trace leads to its run's."""

import pytest

from heptad.core.fold import fold
from heptad.observe.spans import spans

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.parametrize(
    ("header", "linked"),
    [(f"00-{TRACE}-{SPAN}-01", True), (f"00-{'0' * 32}-{SPAN}-01", False), ("nonsense", False)],
)
def test_a_traceparent_header_is_linked_from_the_root_span(stack, desk, acme, header, linked):
    request = {"agent": "front-desk", "input": "say a", "wait": True}
    run = acme.send("POST", "/v1/runs", headers={"traceparent": header}, json=request).json()
    journal = stack.call(stack.runs.journal(acme.name, run["id"]))
    root = next(spans(journal, fold(journal), desk.definition))
    links = [(link.context.trace_id, link.context.span_id) for link in root.links]
    assert links == [(int(TRACE, 16), int(SPAN, 16))] * linked
