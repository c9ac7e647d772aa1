// Each tool's breaker, and how its calls have gone.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import * as format from "./format.js";
import { agentChoice, empty, figure, heading, meter, notice, outside, periodChoice, pill, table } from "./widgets.js";

const EFFECT_TONES = { read: "", idempotent: "busy", write: "warn" };

export function tools(page) {
  const { hours, agent } = page.query;
  const [tripped, rows, foot] = [h("div"), h("tbody"), h("div")];
  const list = table(["Tool", "Agent", "Effect", "Breaker", ">Calls", ">Failed", ">Mean time"], rows);
  const subtitle = "Breakers as they are now. Calls count once their run has ended.";
  page.fill(heading("Tools", subtitle, agentChoice(page), periodChoice(page)), tripped, h("div.card", list, foot));

  page.every(2000, async () => {
    const { items } = await get("v1/tools", { hours, agent });
    const open = [...new Set(items.filter((tool) => tool.breaker_open).map((tool) => tool.tool))];
    show(tripped, open, () => open.length > 0 && drawOpen(open, page.me.dashboard));
    sync(
      rows,
      items.toSorted((one, other) => other.breaker_open - one.breaker_open),
      drawTool,
    );
    list.hidden = !items.length;
    show(
      foot,
      items.length,
      (some) => !some && empty("No tools", "Give an agent some with `Agent(..., tools=[...])`."),
    );
  });
}

function drawOpen(names, dashboard) {
  return notice(
    "bad",
    h("h2", `Open breaker: ${names.join(", ")}`),
    h(
      "p",
      "Calls go to a fallback if there is one, and otherwise fail at once. A call that succeeds as a probe closes it. ",
      dashboard && outside(`${dashboard}/#/actors`, "The executor's log"),
    ),
  );
}

function drawTool(tool) {
  const share = tool.calls ? tool.errors / tool.calls : null;
  return h(
    "tr",
    h(
      "td.described",
      h("span.mono.strong", tool.tool),
      tool.version && h("span.muted", ` v${tool.version}`),
      h("small.muted", { title: tool.description }, tool.description),
    ),
    h("td", tool.agent),
    h("td", pill(tool.effect, EFFECT_TONES[tool.effect])),
    h("td", tool.breaker_open ? pill("open", "bad") : pill("closed", "good")),
    figure(format.count(tool.calls)),
    figure(format.percent(share), meter(share ?? 0, "bad")),
    figure(format.duration(tool.mean_s)),
  );
}
