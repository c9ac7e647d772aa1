"""Neither a condition nor an input guard can hold up its process."""

import pytest

from heptad.core.conditions import holds, render
from heptad.core.config import Config
from heptad.core.events import Admitted
from heptad.core.tenancy import InputGuard, screened
from heptad.errors import BadRequest, DefinitionError
from heptad.runtime.admission import guarded
from heptad.runtime.policies import vet_policies

SKUS = [f"sku-{n}" for n in range(1000)]
FACTS = {
    "rows": [{"sku": sku, "count": 1} for sku in SKUS],
    "skus": SKUS,
    "stock": dict.fromkeys(SKUS, 2),
    "many": list(range(5000)),
    "page": {"title": "Terms", "text": "ab " * 80_000, "pattern": r"\pL{20}"},
}


@pytest.mark.parametrize(
    "condition",
    [
        "rows.all(r, r.count < stock[r.sku] && r.sku in skus && r.sku in stock)",
        "rows.map(r, r.sku).all(s, s.startsWith('sku'))",
        "skus.all(s, s.matches('^sku-[0-9]{1,10}$'))",
        "many.all(n, !page.title.contains('abc') && page['text'] != '' && has(page.text))",
        "!page.text.matches('a.*c') && !page.text.contains('abc')",
    ],
)
def test_ordinary_conditions_on_large_values_are_worked_out(condition):
    assert holds(condition, FACTS) is True


@pytest.mark.parametrize(
    "condition",
    [
        "many.all(n, !page.text.contains('abc'))",
        "[page].all(p, many.all(n, size(p['text']) > 0))",
        "[{'a': page}].map(m, m.a).all(p, many.all(n, !(n > 0 ? p : p).text.contains('abc')))",
        "[1].all(page, many.all(n, !.page.text.contains('abc')))",
        "many.all(n, rows == rows)",
        "many.map(n, n).size() > 0",
        "skus.all(s, !s.matches(page.pattern))",
        "[page.text]" + ".map(a, a + a)" * 11 + ".size() > 0",
    ],
)
def test_a_condition_that_would_take_too_long_has_no_verdict(condition):
    assert holds(condition, FACTS) is None


def test_commas_do_not_make_a_text_dear():
    assert holds("table.matches('id,.{1,200}')", {"table": "id," + "1,2,3\n" * 10_000}) is True


def test_a_template_that_would_grow_too_large_says_so():
    with pytest.raises(ValueError, match="over 100 ms"):
        render("${skus.map(s, page)}", FACTS)


def test_a_guard_with_nested_repeats_does_not_backtrack():
    guards = [InputGuard(name="a", pattern="(a+)+$"), InputGuard(name="tags", pattern="</?(b+)+>", then="strip")]
    text = "a" * 10_000 + "\0好<" + "b" * 10_000
    assert screened([f"<b>{text}", "", "x</b>y"], guards) == [text, "", "xy"]
    with pytest.raises(BadRequest, match="guard a"):
        screened(["fine", f"{text}a"], guards)
    with pytest.raises(BadRequest, match="Nothing is left"):
        screened(["fine", "<b> "], guards)


def test_guards_leave_each_of_the_users_messages_in_its_place():
    def request(tag):
        turns = [[{"role": "user", "content": tag + n}, {"role": "assistant", "content": "<b>"}] for n in "12"]
        return Admitted(
            0, format=1, tenant="t", id="r", app="", agent="a", definition="", input=tag + "3", history=tuple(turns)
        )

    assert guarded(request("<b>"), Config(guards=(InputGuard(name="tags", pattern="<b>", then="strip"),))) == request(
        ""
    )


@pytest.mark.parametrize(("pattern", "cause"), [("(?<!a)b", "no look-around"), ("(", "missing"), ("a*", "empty text")])
def test_a_bad_pattern_is_refused_when_it_is_applied(pattern, cause):
    with pytest.raises(DefinitionError, match=rf"{cause}.*guards\[0\]"):
        vet_policies(Config(guards=(InputGuard(name="g", pattern=pattern),)))
