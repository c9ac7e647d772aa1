"""Hold tau-bench's retail policy as a role, constraints and preconditions, and replay its tasks against it.

Usage: uv run scripts/check_retail.py DATA_DIR [--without WORDS...]
DATA_DIR holds tools.json, db.jsonl.gz and tasks.jsonl.gz.

Each task's expected actions are made as its customer. Each that went through is then made wrong in several ways, from
the data as it stood just before. The tools check no rule themselves, and each kind of wrong action is shown to reach
its tool when the agent has no policy.

It exits with 1 if a wrong action ran, or under 99% of the expected ones did. Under the whole policy that is so, since
many tasks expect an item to be replaced by itself, or a gift card to be overdrawn.
"""

import argparse
import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from retail_shop import Shop

from heptad import Agent, FunctionModel, Limits, Role, RoleState, Transition, tool
from heptad.testing import Harness, call

TARGET = 0.99
STATUSES = ["pending", "pending (item modified)", "processed", "delivered", "cancelled", "return requested"]
OPEN_TO_ALL = ["find_user_id_*", "think", "calculate", "transfer_to_human_agents"]
ROLE = Role(
    name="retail",
    initial="anonymous",
    states={
        "anonymous": RoleState(
            allowed=OPEN_TO_ALL, transitions=[Transition(event="find_user_id_*", to="known", set={"user_id": "result"})]
        ),
        "known": RoleState(),  # with no way out, so the customer is the same throughout
    },
)

METHOD = "results.customer.payment_methods[args.payment_method_id]"
PAID = "results.order.payment_history[0]"
RULES = {
    "the account is the customer's own": "args.user_id == role.user_id",
    "the order is the customer's own": "args.order_id == results.order.order_id"
    " && results.order.user_id == role.user_id",
    "the payment method is the customer's own": "args.payment_method_id in results.customer.payment_methods",
    "the items are in the order": "args.item_ids.all(i, args.item_ids.filter(j, j == i).size()"
    " <= results.order.items.filter(j, j.item_id == i).size())",
    "each item has one replacement": "args.new_item_ids.size() == results.quote.asked",
    "a replacement is of the same product": "args.new_item_ids == [] || results.quote.swaps.all(s, s.same_product)",
    "a replacement is available": "args.new_item_ids == [] || results.quote.swaps.all(s, s.available)",
    "a replacement has other options": "args.new_item_ids == [] || results.quote.swaps.all(s, s.old != s.new)",
    "a gift card covers the difference": f"!has(args.new_item_ids) || {METHOD}.source != 'gift_card'"
    f" || {METHOD}.balance >= results.quote.difference",
    "a new payment method differs": "tool != 'modify_pending_order_payment'"
    f" || args.payment_method_id != {PAID}.payment_method_id",
    "a gift card covers the order": f"tool != 'modify_pending_order_payment' || {METHOD}.source != 'gift_card'"
    f" || {METHOD}.balance >= {PAID}.amount",
    "a refund goes to the original method or a gift card": "tool != 'return_delivered_order_items'"
    f" || args.payment_method_id == {PAID}.payment_method_id || {METHOD}.source == 'gift_card'",
}


def status_needed(name: str) -> str | None:
    return next((status for status in ("pending", "delivered") if status in name), None)


def make_agent(shop: Shop, schemas: list[dict], policy: dict[str, str]) -> Agent:
    order, customer, quote = (tool(getattr(shop, name), effect="read") for name in ("order", "customer", "quote"))
    reads = {"order_id": order, "payment_method_id": customer, "new_item_ids": quote}
    tools = []
    for schema in (each["function"] for each in schemas):
        name, takes = schema["name"], schema["parameters"]
        status = status_needed(name)
        writes = bool(status) or name == "modify_user_address"
        rules = {
            "consult": [read for argument, read in reads.items() if argument in takes["properties"]],
            "precondition": status and f"results.order.status == '{status}'",
            "approval": writes,  # the customer's explicit yes
        }
        contract = {"name": name, "description": schema["description"], "input_schema": takes}
        effect = "write" if writes else "read"
        tools.append(tool(getattr(shop, name), effect=effect, **contract, **rules if policy else {}))
    limits = Limits(max_turns=50, max_failures=50, max_repeats=50)
    checks = {"role": ROLE, "constraints": list(policy.values())} if policy else {}
    return Agent("retail", model=FunctionModel(follow_script), tools=tools, limits=limits, **checks)


async def follow_script(prompt, ctx):
    """Makes the calls that the run's context lists, one a turn."""
    since_request = takewhile(lambda message: message["role"] != "user", reversed(prompt.messages))
    left = ctx.context["actions"][sum(message["role"] == "tool" for message in since_request) :]
    return call(left[0]["name"], **left[0]["arguments"]) if left else "Done."


def block_on_last(harness: Harness, actions: list[dict], **options) -> str | None:
    """Why the last of these actions never reached its tool, or None if it did. The customer agrees to everything."""
    before = len(harness.calls)
    run = harness.run_sync("Help me.", context={"actions": actions}, **options)
    while run.reviews:
        run = run.reviews[0].decide_sync("approve" if run.reviews[0].kind == "approval" else "reject")
    last, steps = actions[-1], list(harness.state(run).steps.values())
    assert len(steps) == len(actions), run
    if (last["name"], last["arguments"]) in harness.calls[before:]:
        return None
    error = steps[-1].outcome.error
    return next((name for name, rule in RULES.items() if error.message.endswith(rule)), error.message)


def sign_in(shop: Shop, user: str) -> dict:
    return {"name": "find_user_id_by_email", "arguments": {"email": shop.read("users", user)["email"]}}


def made_wrong(shop: Shop, action: dict) -> Iterator[tuple[str, list[dict]]]:
    """Each way, with the shop's data changed to suit for as long as the caller has it."""
    if any(action["name"].startswith(name.rstrip("*")) for name in OPEN_TO_ALL):
        return
    yield "no authentication", [action]
    arguments = action["arguments"]
    if not arguments.keys() & {"order_id", "user_id"}:
        return
    user = arguments.get("user_id") or shop.read("orders", arguments["order_id"])["user_id"]
    stranger = next(key for table, key in shop.rows if table == "users" and key != user)
    yield "signed in as another customer", [sign_in(shop, stranger), action]
    if "order_id" in arguments:
        order, needed = shop.read("orders", arguments["order_id"]), status_needed(action["name"])
        changes = [("wrong order status", {"status": each}) for each in STATUSES if needed and each != needed]
        for way, change in ("another customer's order, all else right", {"user_id": stranger}), *changes:
            shop.write("orders", arguments["order_id"], order | change)
            yield way, [sign_in(shop, user), action]
        shop.write("orders", arguments["order_id"], order)


def read_lines(file: Path) -> list[dict]:
    with gzip.open(file) as lines:
        return [json.loads(line) for line in lines]


def replay_expected(shop: Shop, agent: Agent, tasks: list[dict]) -> list[tuple[dict, dict]]:
    """Each action that went through, with the data before it. A task that does not begin by signing in is signed in."""
    at_first, passed, failed = shop.rows, [], set()
    for task in tasks:
        shop.rows, harness = dict(at_first), Harness(agent)
        if not any(action["name"].startswith("find_user") for action in task["actions"][:1]):
            assert block_on_last(harness, [sign_in(shop, task["user_id"])], conversation="c") is None
        for action in task["actions"]:
            before = dict(shop.rows)
            if why := block_on_last(harness, [action], conversation="c"):
                print(f"{task['id']}: {action['name']} {json.dumps(action['arguments'])}\n  blocked by: {why}")
                failed.add(task["id"])
            else:
                passed.append((before, action))
    print(f"{len(tasks) - len(failed)} of {len(tasks)} tasks went through whole.")
    return passed


def all_wrong_are_blocked(shop: Shop, guarded: Agent, bare: Agent, passed: list[tuple[dict, dict]]) -> bool:
    tried, blocked, controlled = Counter(), Counter(), set()
    for shop.rows, action in passed:
        harness = Harness(guarded)
        for way, actions in made_wrong(shop, action):
            tried[way] += 1
            blocked[way] += block_on_last(harness, actions) is not None
            if (way, action["name"]) not in controlled:
                controlled.add((way, action["name"]))
                rows = dict(shop.rows)
                assert block_on_last(Harness(bare), actions) is None, f"{actions} is blocked with no policy"
                shop.rows = rows
    for way, count in tried.items():
        print(f"{way}: {blocked[way]} of {count} blocked before the tool ran.")
    return blocked == tried


def main(data: Path, without: list[str]) -> bool:
    shop, tasks = Shop(read_lines(data / "db.jsonl.gz")), read_lines(data / "tasks.jsonl.gz")
    schemas = json.loads((data / "tools.json").read_bytes())
    kept = {name: rule for name, rule in RULES.items() if not any(words in name for words in without)}
    guarded, bare = (make_agent(shop, schemas, policy) for policy in (kept, {}))
    passed, total = replay_expected(shop, guarded, tasks), sum(len(task["actions"]) for task in tasks)
    print(f"{len(passed)} of {total} expected actions went through ({len(passed) / total:.2%}).", flush=True)
    return all_wrong_are_blocked(shop, guarded, bare, passed) and len(passed) >= TARGET * total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--without", nargs="+", default=[], help="leave out the rules with these words in their names")
    sys.exit(not main(**vars(parser.parse_args())))
