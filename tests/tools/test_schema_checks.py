import json
import random

import pytest

from heptad.core.preview import CAP, masked, page, preview
from heptad.core.schema import checker, vet
from heptad.core.values import Cap
from heptad.errors import DefinitionError

ORDER = {
    "type": "object",
    "properties": {
        "size": {"enum": ["s", "m", "l", "xl"]},
        "note": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]},
        "card": {"type": "object", "additionalProperties": {"type": "integer"}},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
    },
    "additionalProperties": False,
    "$defs": {"Line": {"properties": {"count": {"minimum": 1}}, "additionalProperties": False}},
}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"size": "m", "note": None}, None),
        ({"size": "xs"}, 'size: "xs" is not one of ["s","m","l","xl"]'),
        ({"sise": "m"}, 'unknown field "sise" (allowed: size, note, card, lines)'),
        ({"lines": [{"count": 0}]}, "lines.0.count: 0 is less than the minimum of 1"),
        ({"lines": [{"n": 1}]}, 'lines.0: unknown field "n" (allowed: count)'),
        ({"note": "x" * 100_000}, "note: the value is longer than 5 characters"),
        ({"note": 3}, 'note: 3 fits no alternative: is not of type "string", is not of type "null"'),
        ({"card": {"4111": "1234"}}, 'card: the value is not of type "integer"'),
    ],
)
def test_messages_say_where_what_and_what_is_allowed(value, message):
    assert checker(ORDER, sensitive=["card"])(value) == message


@pytest.mark.parametrize("schema", [{"type": "strng"}, {"required": "a"}, {"pattern": "("}, {"$ref": "#/nope"}, "{}"])
def test_a_bad_schema_is_refused(schema):
    with pytest.raises(DefinitionError):
        vet(schema)


def test_a_reference_is_found_among_known_documents_and_never_on_disk(tmp_path):
    file = tmp_path / "count.json"
    file.write_text('{"type": "integer"}')
    with pytest.raises(DefinitionError, match="never fetched"):
        vet({"$ref": file.as_uri()})
    assert checker({"$ref": file.as_uri()}, documents={file.as_uri(): {"type": "string"}})("a") is None


def test_what_is_not_json_is_a_problem_and_not_a_crash():
    assert checker({"minLength": 1})("\ud800") == "holds text that is not valid Unicode"
    assert checker({"type": "object"})({1}).startswith("not JSON")


def test_draft_7():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}
    vet(schema)
    assert checker(schema)([1])


@pytest.mark.parametrize("value", [None, "a," * 9_000, list(range(50)), {str(n): [n, n] for n in range(200)}])
def test_what_fits_is_shown_whole(value):
    assert preview(value) is None


def test_a_long_list_is_cut_and_the_model_is_told():
    part, text = preview({"rows": list(range(51))})
    assert part == {"rows": list(range(50))}
    assert 'path "/rows" shows the first 50 of 51 items' in text
    assert "read_result" in text


def test_a_small_field_after_a_huge_one_is_kept():
    assert preview({"a": "x" * 10**6, "b": "y" * 10**6, "status": "paid"})[0]["status"] == "paid"


def random_value(rng, depth):
    kind = rng.randrange(4) if depth else 0
    if kind == 0:
        return rng.choice(["a", "\x00", "订", '"']) * rng.choice([0, 3, 400, 30_000])
    inner = [random_value(rng, depth - 1) for _ in range(3)]
    size = rng.choice([0, 2, 5, 60] if depth == 1 else [1, 4])
    if kind == 1:
        return {f"{n}/~" + "k" * rng.choice([0, 0, 0, 25_000]): rng.choice(inner) for n in range(size)}
    return [rng.choice(inner) for _ in range(size)]


@pytest.mark.parametrize("seed", range(40))
def test_previews_and_pages_stay_within_the_caps(seed):
    cap = CAP if seed % 2 else Cap(7, 2_000)
    value = random_value(random.Random(seed), 3)
    if cut := preview(value, cap):
        assert len(cut[1]) <= cap.chars
        assert preview(cut[0], cap) is None
    offset = 0
    while offset is not None:
        part = page(value, "", offset, cap)
        assert preview(part, cap) is None
        assert part["next_offset"] != offset
        offset = part["next_offset"]


@pytest.mark.parametrize("whole", ["é\n" * 30_000, [{"n": n} for n in range(333)], {f"k{n}": n for n in range(5_000)}])
def test_pages_add_up_to_the_whole(whole):
    seen, offset = type(whole)(), 0
    while offset is not None:
        part = page({"a/b": [whole]}, "/a~1b/0", offset)
        seen, offset = seen | part["value"] if isinstance(whole, dict) else seen + part["value"], part["next_offset"]
    assert json.dumps(seen) == json.dumps(whole)


@pytest.mark.parametrize(
    ("path", "offset", "help_given"),
    [("/row", 0, "are: rows"), ("/rows/7", 0, "has 2 items"), ("/rows/0/x", 0, "plain value"), ("/rows", 9, "0 to 2")],
)
def test_a_bad_path_is_explained(path, offset, help_given):
    with pytest.raises(ValueError, match=help_given):
        page({"rows": [1, 2]}, path, offset)


def test_masks_reach_any_depth():
    assert masked({"a": [{"pin": {"x": 1}, "b": 2}]}, ["pin"]) == {"a": [{"pin": "***", "b": 2}]}
