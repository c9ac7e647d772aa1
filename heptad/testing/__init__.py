"""Test agents with no servers: scripted models, and a harness that runs the production core in this process."""

from heptad.testing.harness import Harness
from heptad.testing.models import RecordedModel, ScriptedModel, call
from heptad.testing.performer import ToolCall

__all__ = ["Harness", "RecordedModel", "ScriptedModel", "ToolCall", "call"]
