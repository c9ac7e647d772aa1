"""The `support` workload's agent: two reads and a write."""

from typing import Any

from heptad import Agent, Model, tool


@tool(effect="read")
async def get_order(order_id: str) -> dict:
    """Look up an order."""
    items = [{"sku": f"SKU-{i}", "name": "Ceramic mug", "quantity": 2, "price": 12.5} for i in range(4)]
    return {"order_id": order_id, "status": "shipped", "items": items}


@tool(effect="read")
async def get_shipment(order_id: str) -> dict:
    """Track an order's parcel."""
    return {"order_id": order_id, "carrier": "SF", "status": "transit", "days_late": 3}


@tool(effect="write")
async def create_ticket(order_id: str, reason: str) -> dict:
    """Open a support ticket."""
    return {"ticket_id": f"T-{order_id}", "reason": reason}


def support(model_url: str, name: str = "support", more_tools: tuple = (), **options: Any) -> Agent:
    return Agent(
        name,
        model=Model("stub", base_url=model_url),
        instructions="You are a support agent. Look up the order and its shipment; open a ticket if it is late.",
        tools=[get_order, get_shipment, create_ticket, *more_tools],
        **options,
    )
