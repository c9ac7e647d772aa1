"""A shop's support agent with a scripted model, and a browser to look at it with."""

import json
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from heptad import Agent, Model, ToolError, Toolset

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"
ORDERS = {
    "ORD-1001": {"item": "walnut desk lamp", "total": 89.0, "status": "in transit"},
    "ORD-1002": {"item": "ceramic teapot", "total": 42.5, "status": "delivered"},
    "ORD-1003": {"item": "espresso machine", "total": 649.0, "status": "delivered"},
    "ORD-1004": {"item": MARKUP, "total": 500.0, "status": "delivered"},
}
ACCOUNT = 2**53 + 1  # a JavaScript number cannot hold it

shop = Toolset("shop")


@shop.tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.", code="not_found")
    return ORDERS[order_id]


@shop.tool(effect="read")
def track_parcel(order_id: str) -> dict:
    """Ask the carrier where an order is."""
    return {"place": "Rotterdam depot", "due": "Thursday"}


@shop.tool(effect="write", approval="args.amount > 100", sensitive=["pin"])
def refund(order_id: str, amount: float, account: int, pin: str) -> dict:
    """Pay money back for an order."""
    return {"paid": amount, "account": account}


def call(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": "1", "type": "function", "function": function}]}


def respond(body):
    """It keeps asking for an order that does not exist, so that run fails."""
    messages = body["messages"]
    start = max(at for at, each in enumerate(messages) if each["role"] == "user" and "ORD-" in each["content"])
    goal = messages[start]["content"]
    order_id, results = re.findall(r"ORD-\d+", goal)[0], [m["content"] for m in messages[start:] if m["role"] == "tool"]
    if not results or order_id not in ORDERS:
        return call("get_order", order_id=order_id)
    order, refunding = ORDERS[order_id], "refund" in goal.lower()
    if len(results) == 1 and refunding:
        return call("refund", order_id=order_id, amount=order["total"], account=ACCOUNT, pin="s3cret")
    if len(results) == 1 and order["status"] == "in transit":
        return call("track_parcel", order_id=order_id)
    if refunding:
        paid = re.match(r'{"paid":([\d.]+)', results[1])
        return f"I have refunded {float(paid[1]):.2f} for your {order['item']}." if paid else "The refund was refused."
    return f"Your {order['item']} is {order['status']}."


def support_agent(base_url, name="support", **options):
    model = Model("scripted", base_url=base_url, input_price=1.25, output_price=10)
    return Agent(
        name, model=model, instructions="You are a shop's support agent.", tools=[shop], max_instances=1, **options
    )


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "The console's tests need Chromium on PATH: apt-get install chromium."
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    quiet += [
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)
