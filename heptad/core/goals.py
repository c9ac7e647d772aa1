"""What a run is for, as data that the runtime can check."""

from typing import Annotated, Literal

from msgspec import Meta

from heptad.core.values import Json, Record

Name = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=64)]
Tense = Literal["future", "past"] | None
Weight = Annotated[float, Meta(ge=0, le=1)]
Condition = Annotated[str, Meta(min_length=1, max_length=4000)]
Conditions = Annotated[tuple[Condition, ...], Meta(max_length=100)]


class Goal(Record, frozen=True, forbid_unknown_fields=True):
    """A caller's goal. Its conditions add to the agent's own, and its weights replace them."""

    objective: Annotated[str, Meta(pattern=r"\S")]
    constraints: Conditions = ()
    preferences: dict[str, Weight] = {}
    success: Conditions = ()
    inputs: Json = {}


class Input(Record, frozen=True, forbid_unknown_fields=True):
    """A typed field of an agent's goals. `pattern` finds it in a request with no model: group 1, or the whole match."""

    description: str = ""
    type: Literal["text", "date", "number", "integer"] = "text"
    required: bool = True
    pattern: str | None = None
    terms: dict[str, tuple[str, ...]] = {}  # each canonical term and its synonyms; if given, nothing else will do
    question: str = ""
    tense: Tense = None  # of a date: which Friday is meant by "Friday"


class Risk(Record, frozen=True, forbid_unknown_fields=True):
    """A rule of the feasibility check. It is noted for the model, or put to a person, or it stops the run."""

    when: Condition
    message: str
    then: Literal["note", "escalate", "refuse"] = "note"


class Preference(Record, frozen=True, forbid_unknown_fields=True):
    """How to score each `item` in the list that a tool returns. Higher is better."""

    tool: str
    score: Condition
    weight: Weight = 0.0


class StatusField(Record, frozen=True, forbid_unknown_fields=True):
    """A field of a tool's result, and for each of its values the phrases in which an answer would claim it."""

    field: str
    phrases: dict[str, tuple[str, ...]]


class Checks(Record, frozen=True, omit_defaults=False):
    """Success criteria, constraints on the outcome, and validators."""

    required: int = 0
    ran: int = 0
    passed: int = 0
