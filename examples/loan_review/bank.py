"""A made-up bank. Put your own systems behind the same tools."""

from typing import Literal

from pydantic import BaseModel

from heptad import ToolError, Toolset

APPLICATIONS = {  # amount asked for, credit score, share of income that goes on debts
    "L-1": (8_000, 740, 0.2),
    "L-2": (60_000, 700, 0.3),
    "L-3": (15_000, 540, 0.6),
}


class Application(BaseModel):
    application: str
    amount: int
    tax_id: str


class Credit(BaseModel):
    score: int
    debt_ratio: float


class Decision(BaseModel):
    application: str
    decision: Literal["approved", "declined"]
    reason: str


bank = Toolset("bank")


@bank.tool(effect="read", sensitive=["tax_id"])
def get_application(application: str) -> Application:
    """Look up a loan application, such as L-1."""
    if application not in APPLICATIONS:
        raise ToolError(f"There is no application {application}.", code="no_application")
    return Application(application=application, amount=APPLICATIONS[application][0], tax_id="000-00-0000")


@bank.tool(effect="read")
def credit_report(application: str) -> Credit:
    """Get the applicant's credit report."""
    _, score, debt_ratio = APPLICATIONS[application]
    return Credit(score=score, debt_ratio=debt_ratio)


@bank.tool(
    effect="write",
    precondition="results.credit_report.score >= 620 && results.credit_report.debt_ratio <= 0.45",
    approval="role.amount > 20000",
)
def approve_loan(application: str, reason: str) -> Decision:
    """Record that the loan is approved."""
    return Decision(application=application, decision="approved", reason=reason)


@bank.tool(effect="write")
def decline_loan(application: str, reason: str) -> Decision:
    """Record that the loan is declined."""
    return Decision(application=application, decision="declined", reason=reason)


@bank.tool(effect="write")
def pay_out(application: str) -> str:
    """Send the money. It is for the treasury: the reviewer's role forbids it."""
    return f"PAID-{application}"


def is_recorded(output: Decision, results: dict) -> bool | str:
    """A model may report a decision that was refused, or that it never made."""
    recorded = results.get("approve_loan") or results.get("decline_loan")
    if recorded is None:
        return "No decision is recorded."
    if (output.application, output.decision) != (recorded["application"], recorded["decision"]):
        return f"The record says that {recorded['application']} was {recorded['decision']}."
    return True
