// One run: how it ended, its calls over time, and each decision with its reason and what it changed.

import { get, path, post } from "./api.js";
import { fill, h, show, sync } from "./dom.js";
import * as format from "./format.js";
import { reviewCard } from "./review_card.js";
import { drawMoment, waterfall } from "./timeline.js";
import { action, card, facts, notice, runLink, runsAddress, statusPill, statusTone, toast, value } from "./widgets.js";

const TITLE_CHARACTERS = 160;

export function run(page, id) {
  const address = path`v1/runs/${id}`;
  const [head, ending, asks, calls, about, report] = [h("div"), h("div"), h("div.stack"), h("div"), h("div"), h("div")];
  const list = h("ol.timeline");
  const everything = h("input", {
    type: "checkbox",
    onchange: () => list.classList.toggle("everything", everything.checked),
  });
  const steps = card("Timeline", h("label.inline", everything, "Every event"), list);
  const body = h(
    "div.split",
    { hidden: true },
    h("div.stack", ending, asks, calls, steps),
    h("div.stack", about, report),
  );
  const moments = [];
  page.fill(h("a.back", { href: "#/runs" }, "← Runs"), head, body);

  const refresh = page.every(1000, async () => {
    const { items, run } = await get(`${address}/timeline`, { after: moments.length - 1 });
    for (const moment of items) {
      moments.push(moment);
      list.append(drawMoment(moment, moments[0].event));
    }
    const events = moments.map((moment) => moment.event);
    body.hidden = false;
    show(head, [run.status, !run.stop], () => drawHead(run, events[0], cancel));
    show(ending, [run.stop, run.blocked_by], () => drawEnding(run));
    sync(asks, run.reviews, (review) => reviewCard(page, review, refresh, id));
    show(calls, [events.length, run.status === "running" && Date.now()], () => waterfall(events, run));
    show(about, run, () => drawFacts(run, events[0]));
    if (run.stop && !report.hasChildNodes()) showReport(await get(`${address}/report`));
    return !run.stop || run.reviews.length > 0;
  });

  async function cancel() {
    await post(`${address}/cancel`);
    refresh();
  }

  function showReport(found) {
    const tell = (success) => async () => {
      showReport(await post(`${address}/feedback`, { success }));
      toast("good", "The outcome is recorded.");
    };
    const rows = facts([
      ["Outcome", found.outcome + (found.outcome_from ? `, from ${format.words(found.outcome_from)}` : "")],
      ["Root cause", found.root_cause !== "none" && found.root_cause],
      ["Last failure", found.failed_tool && `${found.failed_tool}: ${found.error_code}`],
      ["Useful calls", found.tool_efficiency != null && format.percent(found.tool_efficiency)],
      ["Useful recall", found.memory_relevance != null && format.percent(found.memory_relevance)],
      ["Handed off", found.handed_off && "yes"],
    ]);
    const buttons = h("div.controls", action("It went well", tell(true)), action("It went badly", tell(false)));
    fill(report, card("Report", "", h("div.body.stack", rows, buttons)));
  }
}

function drawHead(run, admitted, cancel) {
  const goal = admitted.input || run.id;
  const title = goal.length > TITLE_CHARACTERS ? `${goal.slice(0, TITLE_CHARACTERS)}…` : goal;
  const question = "Cancel this run? What it has done stays done, unless its agent rolls back.";
  return h(
    "header.heading",
    h("div", h("h1", title), title !== goal && h("details", h("summary.muted", "The whole goal"), value(goal))),
    h("div.controls", statusPill(run.status), !run.stop && action("Cancel run", cancel, { tone: "danger", question })),
  );
}

function drawEnding({ stop, status, output, verified, blocked_by, partial }) {
  if (blocked_by)
    return notice("warn", "It is behind ", runLink(blocked_by, "an earlier run"), " that waits for a person.");
  if (!stop) return null;
  if (status === "succeeded")
    return notice("good", h("h2", verified ? "Verified answer" : "Answer"), value(output, "p.text"));
  const doubts = partial.filter((step) => step.uncertain).map((step) => step.tool);
  return notice(
    statusTone(status),
    h("h2", `Why it stopped: ${format.words(stop.reason)} `, h("code", stop.code)),
    value(stop.message, "p.text"),
    doubts.length > 0 && h("p.strong", `It is not known whether ${doubts.join(" and ")} took effect.`),
  );
}

function drawFacts(run, admitted) {
  const { usage, checks } = run;
  const rows = facts([
    ["Id", h("span.mono", run.id)],
    ["Agent", h("a", { href: runsAddress({ agent: run.agent }) }, run.agent)],
    ["User", run.user && h("a", { href: runsAddress({ q: run.user }) }, run.user)],
    ["Conversation", run.conversation],
    ["Task", admitted.task],
    ["Called by", run.parent && runLink(run.parent)],
    ["Fork of", admitted.origin && runLink(admitted.origin.run)],
    ["Started", format.moment(run.created_at)],
    ["Took", run.ended_at && format.duration(run.ended_at - run.created_at)],
    ["Steps", `${format.plural(usage.turns, "turn")}, ${format.plural(usage.calls, "call")}`],
    ["Tokens", `${format.count(usage.input_tokens)} in, ${format.count(usage.output_tokens)} out`],
    ["Cost", usage.cost > 0 && format.cost(usage.cost)],
    ["Checks", checks.required > 0 && `${checks.passed} of ${checks.required} passed`],
  ]);
  return card("Run", "", h("div.body", rows));
}
