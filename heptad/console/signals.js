// How the agents are doing: golden signals, alerts, charts, and the commonest failures.

import { get } from "./api.js";
import { barChart, lineChart } from "./charts.js";
import { h, show } from "./dom.js";
import * as format from "./format.js";
import { agentChoice, ago, card, empty, figure, heading, notice, periodChoice } from "./widgets.js";
import { pill, prose, runLink, runsAddress, stat, table } from "./widgets.js";

const COLOURS = {
  green: ["healthy", "good"],
  yellow: ["one signal off", "warn"],
  orange: ["degraded", "worse"],
  red: ["critical", "bad"],
};
const LEVELS = { good: "good", off: "warn", critical: "bad", unknown: "" };
const GOLDEN = [
  ["goal_rate", "Goal rate", format.percent],
  ["consistency", "State consistency", format.percent],
  ["tokens_per_goal", "Tokens per goal", format.count],
  ["steps_spread", "Spread of steps", format.decimal],
];
const ENDINGS = [
  { name: "Succeeded", tone: "accent", of: (point) => point.succeeded },
  { name: "Failed", tone: "bad", of: (point) => point.failed },
  { name: "Cancelled", tone: "idle", of: (point) => point.cancelled },
];
const LATENCIES = [
  { name: "Median", tone: "accent", of: (point) => point.p50_s },
  { name: "99th percentile", tone: "warn", of: (point) => point.p99_s },
];

export function signals(page) {
  const { hours = 1, agent } = page.query;
  const [alerts, totals, charts, agents, failures] = [
    h("div.stack"),
    h("div.card.stats"),
    h("div.pair"),
    h("div"),
    h("div"),
  ];
  const subtitle = "How your agents are doing, as it happens.";
  page.fill(
    heading("Signals", subtitle, agentChoice(page), periodChoice(page)),
    alerts,
    totals,
    charts,
    agents,
    failures,
  );

  page.every(2000, async () => {
    const [standing, history] = await Promise.all([get("v1/signals"), get("v1/history", { hours, agent })]);
    const chosen = (each) => !agent || !each.agent || each.agent === agent;
    show(alerts, standing.alerts.filter(chosen), (firing) => firing.map(drawAlert));
    show(totals, [history.total, standing.load], drawTotals);
    show(charts, history.items, (points) => drawCharts(points, hours));
    show(agents, standing.agents.filter(chosen), (judged) => drawAgents(judged, standing.window_minutes));
  });
  page.every(10_000, async () => show(failures, await get("v1/report", { days: hours / 24, agent }), drawFailures));
}

const drawAlert = (alert) =>
  notice("warn", h("strong", "Alert "), alert.message, " ", h("span.muted", "Began ", ago(alert.since), "."));

function drawTotals([total, load]) {
  const goals = total.succeeded + total.failed;
  return [
    stat("Runs ended", format.count(goals + total.cancelled), `${format.count(total.failed)} failed`),
    stat("Goal rate", format.percent(goals ? total.succeeded / goals : null), "of runs not cancelled"),
    stat("Median time", format.duration(total.p50_s), `99th percentile ${format.duration(total.p99_s)}`),
    stat("Tokens", format.compact(total.tokens), total.cost ? `costing ${format.cost(total.cost)}` : "in and out"),
    stat("Under way", format.count(load.live), `${format.count(load.queued)} queued, all agents`),
    stat("Open reviews", format.count(load.reviews), h("a", { href: "#/reviews" }, "Go to the inbox")),
  ];
}

function drawCharts(points, hours) {
  const quiet = points.every((point) => point.p50_s == null);
  const nothing = () => empty("No run ended in this period", "Start one in the playground, or with `heptad run`.");
  const per = hours > 6 ? "by the hour" : "by the minute";
  return [
    card("Runs", per, quiet ? nothing() : barChart(points, ENDINGS, format.compact)),
    card(
      "Time to finish",
      `${per}, waits for people included`,
      quiet ? nothing() : lineChart(points, LATENCIES, format.duration),
    ),
  ];
}

function drawAgents(judged, minutes) {
  const titles = [
    "Agent",
    "State",
    ">Runs",
    ...GOLDEN.map(([, title]) => `>${title}`),
    ">First contact",
    ">Hand-offs",
    ">Validated",
  ];
  const rows = judged.map((each) =>
    h(
      "tr",
      h("td", h("a.strong", { href: runsAddress({ agent: each.agent }) }, each.agent)),
      h(
        "td",
        each.colour === "green" && each.goal_rate.level === "unknown"
          ? pill("too few runs")
          : pill(...COLOURS[each.colour]),
      ),
      figure(format.count(each.runs)),
      GOLDEN.map(([name, , shown]) => figure(drawSignal(each[name], shown))),
      [each.first_contact_resolution, each.handoff_rate, each.validation_coverage].map((share) =>
        figure(format.percent(share)),
      ),
    ),
  );
  const body = rows.length ? table(titles, rows) : empty("Nothing to judge yet", "No run has ended in the last day.");
  return card("Golden signals", `over the last ${format.plural(minutes, "minute")}`, body);
}

function drawSignal({ value, level, baseline }, shown) {
  const title = level + (baseline == null ? "" : `; usually ${shown(baseline)}`);
  return h(`span.signal.${LEVELS[level]}`, { title }, shown(value));
}

function drawFailures({ patterns, failed }) {
  const rows = patterns.map((each) =>
    h(
      "tr",
      h(
        "td",
        h("div.strong", format.title(each.reason)),
        h("small.muted", [each.agent, each.tool, each.code].filter(Boolean).join(" · ")),
      ),
      figure(format.count(each.runs)),
      h("td", prose(each.change)),
      figure(runLink(each.example, "Read one")),
    ),
  );
  const body = rows.length
    ? table(["Pattern", ">Runs", "What to change", ""], rows)
    : empty("No failures", "None in this period.");
  return card(
    "Commonest failures",
    failed > 0 && h("a", { href: runsAddress({ status: "failed" }) }, "All failed runs"),
    body,
  );
}
