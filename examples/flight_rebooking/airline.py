"""A made-up airline, kept in memory. Put your reservation system behind the same four tools."""

from datetime import date
from typing import Literal

from pydantic import BaseModel

from heptad import RunContext, ToolError, Toolset

TIMETABLE = [  # flight, departure, hours in the air, fee for changing to it
    ("HP101", "07:30", 2.2, 420),
    ("HP205", "11:15", 3.5, 180),
    ("HP317", "19:40", 6.0, 60),
    ("HP900", "09:00", 2.0, 1500),
]


class Booking(BaseModel):
    passenger: str
    route: Literal["PEK-SHA"] = "PEK-SHA"
    flight: str = "HP100"
    day: date | None = None
    delay_minutes: int = 0


class Flight(BaseModel):
    flight: str
    departs: str
    hours: float
    fee: int


def bookings() -> dict[int, Booking]:
    return {1001: Booking(passenger="li"), 1002: Booking(passenger="li", delay_minutes=240)}


airline = Toolset("airline", resources={"bookings": bookings})


def own_booking(ctx: RunContext, number: int) -> Booking:
    """`ctx.user` comes from the caller, so nothing in a request can reach another passenger's booking."""
    booking = ctx.resources.bookings.get(number)
    if booking is None or booking.passenger != ctx.user:
        raise ToolError(f"You have no booking {number}.", code="no_booking")
    return booking


@airline.tool(effect="read")
def get_booking(ctx: RunContext, booking: int) -> Booking:
    """Look up a booking, and how late its flight is."""
    return own_booking(ctx, booking)


@airline.tool(effect="read")
def search_flights(route: str, day: date) -> list[Flight]:
    """List a day's flights on a route, the best choice first."""
    return [Flight(flight=flight, departs=departs, hours=hours, fee=fee) for flight, departs, hours, fee in TIMETABLE]


@airline.tool(
    effect="write",
    precondition="results.search_flights.exists(f, f.flight == args.flight && f.fee == args.fee)",
)
def rebook(ctx: RunContext, booking: int, flight: str, day: date, fee: int) -> Booking:
    """Move a booking to a flight from search_flights, and charge its fee."""
    moved = own_booking(ctx, booking)
    moved.flight, moved.day, moved.delay_minutes = flight, day, 0
    return moved


@airline.tool(
    effect="idempotent",
    precondition="calls.exists(c, c.tool == 'get_booking' && c.args == args && c.result.delay_minutes >= 180)",
)
def give_voucher(booking: int) -> str:
    """Give the meal voucher that a delay of three hours earns."""
    return f"MEAL-{booking}"
