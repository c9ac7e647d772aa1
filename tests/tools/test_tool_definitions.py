import enum
import functools
import pickle
import subprocess
import sys
from typing import Literal

import cloudpickle
import pytest
from pydantic import BaseModel, Field

from heptad.errors import DefinitionError
from heptad.tools import ErrorRule, RunContext, Sandbox, ToolError, Toolset, TransientError, scan_tools, tool
from heptad.tools.compat import incompatibility


class Status(enum.IntEnum):
    PAID = 1
    SENT_BACK = 2


class Order(BaseModel):
    title: str
    status: Status


def find(ctx: RunContext[Order], order_id: str, limit: int = 5) -> Order:
    """Look up an order.

    Args:
        order_id: Like ORD-1.
    """


def test_the_contract_comes_from_hints_and_docstring():
    contract = tool(find, effect="read", errors={"gone": "it was deleted"}, route="shop.find.order", retry=1).contract
    assert contract.input_schema == {
        "type": "object",
        "properties": {
            "order_id": {"type": "string", "description": "Like ORD-1."},
            "limit": {"type": "integer", "default": 5},
        },
        "required": ["order_id"],
        "additionalProperties": False,
    }
    assert contract.output_schema["properties"]["title"] == {"type": "string"}
    assert contract.description == (
        "Look up an order.\nIn the result: status is one of 1, 2 (1 = paid, 2 = sent back).\n"
        "Errors: gone (it was deleted)."
    )
    assert (contract.route, contract.retry.retries) == (("shop", "find", "order"), 1)


def test_methods_and_partials():
    class Shop:
        async def stock(self, region: str, item: str):
            """Count an item."""

    made = tool(functools.partial(Shop().stock, region="eu"), effect="read")
    assert (made.name, list(made.contract.input_schema["properties"])) == ("stock", ["item"])


def test_a_bare_decorator_asks_for_the_effect():
    with pytest.raises(DefinitionError, match='effect="read"'):
        tool(find)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"effect": "delete"}, "is no effect"),
        ({"name": "a.b"}, "1 to 64"),
        ({"description": " "}, "needs a description"),
        ({"timeout": 3}, "Did you mean timeout_s"),
        ({"timeout_s": 0}, "above 0"),
        ({"retry": -1}, "retries"),
        ({"replicas": 0}, "replicas"),
        ({"undo": print}, "makes no sense"),
        ({"effect": "write", "freshness": "hours"}, "makes no sense"),
        ({"effect": "write", "verify": find}, "takes a tool"),
        ({"effect": "write", "verify_that": "true"}, "verify="),
        ({"effect": "write", "lookup": lambda order: None}, "it takes order"),
        ({"fallback": tool(find, effect="write")}, "no fallback"),
        ({"input_schema": {"type": "objec"}}, "invalid JSON Schema"),
        ({"input_schema": {"type": "object"}}, "needs order_id"),
        ({"resources": {"db": "sqlite://"}}, "must be a function"),
        ({"sandbox": True, "resources": {"db": dict}}, "cannot enter a sandbox"),
    ],
)
def test_bad_options_fail_at_definition(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        tool(find, **{"effect": "read"} | options)


def opaque(lock: subprocess.Popen): ...


def unresolved(order: "Nowhere"): ...  # noqa: F821


@pytest.mark.parametrize(
    "function", [lambda *ids: 1, lambda **any: 1, lambda ctx: 1, lambda self: 1, lambda: (yield), opaque, unresolved]
)
def test_bad_signatures_fail_at_definition(function):
    with pytest.raises(DefinitionError, match="tool f: "):
        tool(function, effect="read", name="f", description="F.")


def test_hooks_share_the_executor_but_not_the_quota():
    read = tool(find, effect="read", freshness="minutes")
    refund = tool(find, effect="write", name="refund", quota_per_day=5, invalidates=[read], verify=read)
    refund.lookup(lambda order_id: None)
    refund.undo(lambda: None)
    Toolset("shop", [read, refund], replicas=2)
    lookup, undo = refund.hooks
    assert (refund.contract.lookup, refund.contract.undo, refund.needs) == (lookup.name, "refund.undo", (read,))
    assert (lookup.contract.effect, undo.contract.effect, undo.contract.offered) == ("read", "write", False)
    assert (undo.executor, undo.serving.replicas, undo.serving.quota_per_day) == ("shop", 2, None)
    assert undo.serving.invalidates == refund.serving.invalidates == ("find",)


def test_process_options_belong_to_the_toolset():
    with pytest.raises(DefinitionError, match="set it on the toolset"):
        Toolset("shop", [tool(find, effect="read", num_gpus=1)])


def test_an_image_is_passed_on():
    assert tool(find, effect="read", sandbox=Sandbox(image="shop:1")).serving.image == "shop:1"


@pytest.mark.parametrize("error", [ToolError("no", "gone", unapplied=False), TransientError("later", 2.0, True)])
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), vars(copy)) == (str(error), vars(error))


def test_a_rule_needs_something_to_look_at():
    with pytest.raises(DefinitionError):
        ErrorRule()


SHOP = '''
import threading
from heptad.tools import Toolset, tool

connection = threading.Lock()  # cannot be pickled

@tool(effect="write", lookup=lambda: connection.locked())
def pay():
    """Pay."""
    return connection.locked()

stock = Toolset("stock", [tool(lambda: connection.locked(), effect="read", name="count", description="Count.")])
'''


def test_scanned_tools_travel_by_name_with_what_was_added_later(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "again.py").write_text("from .shop import pay")
    (tmp_path / "test_shop.py").write_text("raise SystemExit")
    pay, count = scan_tools(tmp_path)
    pay.undo(lambda: "undone")
    Toolset("till", [pay])
    script = (
        "import pickle, sys; lookup, pay, count = pickle.load(sys.stdin.buffer);"
        "print(lookup(), pay(), pay.hooks[1](), pay.contract.undo, pay.executor, count(), count.executor)"
    )
    parcel = cloudpickle.dumps([pay.hooks[0], pay, count])
    output = subprocess.run([sys.executable, "-c", script], input=parcel, capture_output=True, check=True).stdout
    assert output == b"False False undone pay.undo till False stock\n"


def test_scanning_names_the_file_at_fault(tmp_path):
    (tmp_path / "a.py").write_text(SHOP)
    (tmp_path / "b.py").write_text(SHOP)
    with pytest.raises(DefinitionError, match=r"a\.py and .*b\.py both define"):
        scan_tools(tmp_path)
    (tmp_path / "a0.py").write_text("1 / 0")
    with pytest.raises(DefinitionError, match=r"a0\.py could not be imported"):
        scan_tools(tmp_path)


async def test_other_tools_travel_by_value(serve):
    class Size(BaseModel):
        count: int = Field(gt=0)

    shop = Toolset("shop", resources={"rate": lambda: 3})

    @shop.tool(effect="write", undo=lambda size: -size.count)
    def price(ctx: RunContext, size: Size):
        """Price."""
        return size.count * ctx.resources.rate

    call = serve(*pickle.loads(cloudpickle.dumps(shop)))
    assert (await call("price", {"size": {"count": 2}})).value == 6
    assert (await call("price.undo", {"size": {"count": 2}})).value == -2


def test_importing_is_light():
    heavy = "{'mcp', 'httpx', 'aiohttp', 'yaml', 'jsonschema', 'ray'}"
    script = f"import sys, heptad.tools; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def contract(takes, gives=None, effect="read", default=...):
    def function(x): ...

    function.__annotations__ = {"x": takes} | ({"return": gives} if gives else {})
    function.__defaults__ = None if default is ... else (default,)
    return tool(function, effect=effect, description="F.").contract


def model(**fields):
    return type("Node", (BaseModel,), {"__annotations__": fields})


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (contract(int), contract(float | None, default=None), None),
        (contract(Literal["a"]), contract(str), None),
        (contract(int, model(a=float)), contract(int, model(a=int, b=str)), None),
        (contract(model(a=int, next="Node | None")), contract(model(a=float, next="Node | None")), None),
        (contract(int), contract(int, effect="write"), "its effect changed from read to write"),
        (contract(int, default=1), contract(int), "parameter x is now required"),
        (contract(int | None), contract(int), "parameter x changed its type"),
        (contract(Literal["a", "b"]), contract(Literal["a"]), "parameter x can no longer be 'b'"),
        (contract(list[model(a=str)]), contract(list[model(a=int)]), "parameter x[].a changed its type"),
        (contract(model(a=int, b=int)), contract(model(a=int)), "parameter x.b was removed"),
        (contract(int, model(a=int)), contract(int, model(b=int)), "result field a was removed"),
        (contract(int, model(a=int)), contract(int, model(a=int | None)), "result field a changed its type"),
        (contract(int, Literal["a"]), contract(int, Literal["a", "b"]), "the result can now be 'b'"),
        (contract(int, dict), contract(int), "the result changed its type"),
    ],
)
def test_compatibility(old, new, problem):
    assert incompatibility(old, new) == problem
