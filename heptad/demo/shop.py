"""The demo shop's tables, and the tools over them."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from psycopg import AsyncConnection
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from pydantic import Field

from heptad import RunContext, ToolError, Toolset, stack
from heptad.settings import load_settings

Row = dict[str, Any]
CUSTOMER = "guest"  # also whoever gives no user

# Nothing here keeps an order from being refunded twice, so a repeated call would show.
_TABLES = f"""
    SELECT pg_advisory_xact_lock(hashtext('heptad_demo'));
    CREATE SCHEMA IF NOT EXISTS heptad_demo;
    CREATE TABLE IF NOT EXISTS heptad_demo.orders (
        id text PRIMARY KEY, customer text, item text, total numeric(10, 2), status text, days_late integer
    );
    CREATE TABLE IF NOT EXISTS heptad_demo.refunds (id serial, order_id text, amount numeric(10, 2), key text);
    CREATE TABLE IF NOT EXISTS heptad_demo.tickets (id serial, order_id text, reason text, key text UNIQUE);
    INSERT INTO heptad_demo.orders VALUES
        ('ORD-1001', '{CUSTOMER}', 'walnut desk lamp', 89.00, 'in transit', 3),
        ('ORD-1002', '{CUSTOMER}', 'ceramic teapot', 42.50, 'delivered', 0),
        ('ORD-1003', '{CUSTOMER}', 'espresso machine', 649.00, 'delivered', 0),
        ('ORD-1004', '{CUSTOMER}', 'linen apron', 24.00, 'in transit', 0)
    ON CONFLICT DO NOTHING;
"""


async def open_shop(url: str, afresh: bool = False) -> None:
    async with await AsyncConnection.connect(url) as connection:
        if afresh:
            await connection.execute(
                "DROP TABLE IF EXISTS heptad_demo.orders, heptad_demo.refunds, heptad_demo.tickets"
            )
        await connection.execute(_TABLES)


async def database() -> AsyncIterator[AsyncConnectionPool[Any]]:
    """The shop keeps its tables in Heptad's own PostgreSQL, so that the demo needs no set-up."""
    settings = load_settings()
    status = None if settings.postgres_url else stack.status(settings)
    url = status.endpoints.postgres_url if status else str(settings.postgres_url)
    await open_shop(url)
    options = {"autocommit": True, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=1, max_size=4, open=False, kwargs=options) as pool:
        yield pool


shop = Toolset("shop", resources={"database": database})


async def _one(ctx: RunContext, sql: str, *values: object) -> Row:
    async with ctx.resources.database.connection() as connection:
        return await (await connection.execute(sql, values)).fetchone() or {}


async def _own_order(ctx: RunContext, order_id: str) -> Row:
    sql = "SELECT id, item, total, status, days_late FROM heptad_demo.orders WHERE id = %s AND customer = %s"
    if order := await _one(ctx, sql, order_id.upper(), ctx.user or CUSTOMER):
        return order | {"total": float(order["total"])}
    raise ToolError(f"You have no order {order_id}.", code="not_found")


@shop.tool(effect="read")
async def get_order(ctx: RunContext, order_id: str) -> Row:
    """Look up one of the customer's orders, by an id such as ORD-1001."""
    return await _own_order(ctx, order_id)


@shop.tool(effect="idempotent")
async def open_ticket(ctx: RunContext, order_id: str, reason: str) -> Row:
    """Ask the shop's staff to look into an order."""
    order = await _own_order(ctx, order_id)
    sql = (
        "INSERT INTO heptad_demo.tickets (order_id, reason, key) VALUES (%s, %s, %s)"
        " ON CONFLICT (key) DO UPDATE SET key = excluded.key RETURNING 'T-' || id AS ticket"
    )
    return await _one(ctx, sql, order["id"], reason, ctx.key)


@shop.tool(effect="write", approval="args.amount > 100")
async def refund(ctx: RunContext, order_id: str, amount: Annotated[float, Field(gt=0)]) -> Row:
    """Pay money back for an order that has not been refunded yet."""
    order = await _own_order(ctx, order_id)
    if amount > order["total"]:
        raise ToolError(f"The order's total is only {order['total']}.", code="too_much")
    # Two steps with no transaction round them, as with a real payment provider.
    pay = "INSERT INTO heptad_demo.refunds (order_id, amount, key) VALUES (%s, %s, %s) RETURNING 'R-' || id AS refund"
    paid = await _one(ctx, pay, order["id"], amount, ctx.key)
    await _one(ctx, "UPDATE heptad_demo.orders SET status = 'refunded' WHERE id = %s RETURNING id", order["id"])
    return paid


@refund.lookup
async def find_refund(ctx: RunContext) -> Row:
    return await _one(ctx, "SELECT 'R-' || id AS refund FROM heptad_demo.refunds WHERE key = %s", ctx.key)
