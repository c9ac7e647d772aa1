"""`heptad signals`."""

from typing import TYPE_CHECKING

from heptad.cli._shared import AsJson, Tenant, connect, plain, print_json, print_table

if TYPE_CHECKING:
    from heptad.observe.signals import Signal


def command(tenant: Tenant = "default", as_json: AsJson = False) -> None:
    """Each agent's golden signals, and the alerts that are firing."""
    from heptad.observe.signals import signals
    from heptad.runtime.alerts import firing_alerts
    from heptad.runtime.configuration import current_config

    with connect(ray=False) as session:
        rules = session.call(current_config(session.store))[1].monitoring
        agents = session.call(signals(session.store, rules, tenant))
        alerts = session.call(firing_alerts(session.store, tenant))
    if as_json:
        print_json({"agents": agents, "alerts": alerts})
    elif not agents:
        print("No run has ended in the last day.")
    else:
        print_table(
            ("AGENT", "STATE", f"RUNS IN {rules.window_minutes} MIN", "GOAL RATE", "CONSISTENCY", "TOKENS", "SPREAD"),
            (
                (
                    each.agent,
                    each.colour,
                    f"{each.runs:,}",
                    _shown(each.goal_rate, ".1%"),
                    _shown(each.consistency, ".1%"),
                    _shown(each.tokens_per_goal, ",.0f"),
                    _shown(each.steps_spread, ".1f"),
                )
                for each in agents
            ),
        )
    for alert in () if as_json else alerts:
        print(plain(f"Alert: {alert.message}"))


def _shown(signal: "Signal", form: str) -> str:
    remark = f" ({signal.level})" if signal.level in ("off", "critical") else ""
    return "-" if signal.value is None else f"{signal.value:{form}}{remark}"
