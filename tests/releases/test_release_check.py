from heptad import Agent, Memory, tool
from heptad.runtime.release_check import obstacles
from heptad.testing import ScriptedModel


@tool(effect="read")
def look() -> str:
    """Look."""
    return "late"


def found(old, new):
    versions = (Agent("a", model=ScriptedModel("Hi."), version=str(n), **each) for n, each in enumerate((old, new)))
    return list(obstacles(*(each.definition for each in versions)))


def test_a_tool_may_be_added_but_not_removed():
    assert found({}, {"tools": [look]}) == []
    [obstacle] = found({"tools": [look]}, {})
    assert "look is gone" in obstacle


def test_heptad_s_own_tools_follow_the_settings():
    assert found({"memory": Memory(analysis=True)}, {"memory": Memory()}) == []
