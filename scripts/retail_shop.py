"""The tools of tau-bench's retail environment, written from their schemas. They do as told, and check no policy."""

import re

import msgspec

from heptad import ToolError
from heptad.core.conditions import value_of


class Shop:
    def __init__(self, rows: list[dict]) -> None:
        """Rows are kept encoded, so a shallow copy of `rows` is a snapshot."""
        self.rows = {(row["table"], row["key"]): msgspec.json.encode(row["value"]) for row in rows}
        users = {row["key"]: row["value"] for row in rows if row["table"] == "users"}
        self._by_email = {user["email"].lower(): key for key, user in users.items()}
        self._by_name = {(*user["name"].values(), user["address"]["zip"]): key for key, user in users.items()}
        self._types = {row["value"]["name"]: row["key"] for row in rows if row["table"] == "products"}

    def read(self, table: str, key: str) -> dict:
        return msgspec.json.decode(_found(self.rows, (table, key)))

    def write(self, table: str, key: str, value: dict) -> dict:
        self.rows[table, key] = msgspec.json.encode(value)
        return value

    # Reads that the policy's conditions consult. The model is not offered them.

    async def order(self, order_id: str) -> dict:
        """An order as it stands."""
        return self.read("orders", order_id)

    async def customer(self, user_id: str) -> dict:
        """A customer's account as it stands."""
        return self.read("users", user_id)

    async def quote(self, order_id: str, item_ids: list[str], new_item_ids: list[str]) -> dict:
        """What replacing these items would mean."""
        items, swaps, difference = {item["item_id"]: item for item in self.read("orders", order_id)["items"]}, [], 0.0
        for old, new in zip(item_ids, new_item_ids, strict=False):
            variant = old in items and self.read("products", items[old]["product_id"])["variants"].get(new)
            available = bool(variant and variant["available"])
            swaps.append({"old": old, "new": new, "same_product": bool(variant), "available": available})
            difference += variant["price"] - items[old]["price"] if variant else 0
        return {"asked": len(item_ids), "swaps": swaps, "difference": round(difference, 2)}

    # The environment's own tools.

    async def find_user_id_by_email(self, email):
        return _found(self._by_email, email.lower())

    async def find_user_id_by_name_zip(self, first_name, last_name, zip):
        return _found(self._by_name, (first_name, last_name, zip))

    async def get_user_details(self, user_id):
        return self.read("users", user_id)

    async def get_order_details(self, order_id):
        return self.read("orders", order_id)

    async def get_product_details(self, product_id):
        return self.read("products", product_id)

    async def list_all_product_types(self):
        return self._types

    async def calculate(self, expression):
        return value_of(re.sub(r"[\d.]+", lambda number: str(float(number[0])), expression), {})

    async def think(self, thought):
        return ""

    async def transfer_to_human_agents(self, summary):
        return "Transfer successful"

    async def modify_user_address(self, user_id, **address):
        return self.write("users", user_id, self.read("users", user_id) | {"address": address})

    async def modify_pending_order_address(self, order_id, **address):
        return self._change(order_id, address=address)

    async def cancel_pending_order(self, order_id, reason):
        for each in self.read("orders", order_id)["payment_history"]:
            paid = each["amount"] if each["transaction_type"] == "payment" else -each["amount"]
            self._charge(order_id, each["payment_method_id"], -paid)
        return self._change(order_id, status="cancelled", cancel_reason=reason)

    async def modify_pending_order_payment(self, order_id, payment_method_id):
        first = self.read("orders", order_id)["payment_history"][0]
        self._charge(order_id, payment_method_id, first["amount"])
        return self._charge(order_id, first["payment_method_id"], -first["amount"])

    async def modify_pending_order_items(self, order_id, item_ids, new_item_ids, payment_method_id):
        self._charge(order_id, payment_method_id, (await self.quote(order_id, item_ids, new_item_ids))["difference"])
        items = self.read("orders", order_id)["items"]
        replaced = []
        for old, new in zip(item_ids, new_item_ids, strict=True):
            item = items.pop([each["item_id"] for each in items].index(old))
            variant = self.read("products", item["product_id"])["variants"][new]
            replaced.append(item | {name: variant[name] for name in ("item_id", "price", "options")})
        return self._change(order_id, status="pending (item modified)", items=items + replaced)

    async def exchange_delivered_order_items(self, order_id, **exchange):
        return self._change(order_id, status="exchange requested", exchange=exchange)

    async def return_delivered_order_items(self, order_id, **returned):
        return self._change(order_id, status="return requested", returned=returned)

    def _change(self, order_id: str, **fields: object) -> dict:
        return self.write("orders", order_id, self.read("orders", order_id) | fields)

    def _charge(self, order_id: str, method_id: str, amount: float) -> dict:
        """A negative amount is a refund."""
        order = self.read("orders", order_id)
        user = self.read("users", order["user_id"])
        if "balance" in (method := user["payment_methods"].get(method_id, {})):
            method["balance"] = round(method["balance"] - amount, 2)
            self.write("users", order["user_id"], user)
        kind = "payment" if amount > 0 else "refund"
        entry = {"transaction_type": kind, "amount": abs(amount), "payment_method_id": method_id}
        return self._change(order_id, payment_history=[*order["payment_history"], entry])


def _found(table: dict, key: object):
    if key not in table:
        raise ToolError(f"Not found: {key}", code="not_found")
    return table[key]
