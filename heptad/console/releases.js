// Each release: its stage, its share of traffic, and the evidence for its next step.

import { get, path, post } from "./api.js";
import { h, show, sync } from "./dom.js";
import * as format from "./format.js";
import { action, ago, empty, figure, heading, meter, pill, table } from "./widgets.js";

const STAGES = { shadow: "Shadow", signal_routing: "Signal routing", handover: "Hand-over", complete: "Complete" };
const TONES = { complete: "good", rolled_back: "bad" };

export function releases(page) {
  const [list, foot] = [h("div.stack"), h("div")];
  page.fill(
    heading("Releases", "A new version earns its traffic on evidence, and is rolled back if it does worse."),
    list,
    foot,
  );

  const refresh = page.every(2000, async () => {
    const { items } = await get("v1/releases");
    sync(list, items, (release) => drawRelease(release, refresh));
    const hint = "Change an agent that is in service, and run `heptad release start APP`.";
    show(foot, items.length, (some) => !some && h("div.card", empty("No release yet", hint)));
  });
}

function drawRelease(release, refresh) {
  const { app, agent, stage, share, old_version: from, new_version: to } = release;
  const reached = Object.keys(STAGES).indexOf(stage);
  const stages = Object.values(STAGES).map((name, at) =>
    h(`li.${at <= reached ? "reached" : ""}`, { "aria-current": at === reached && "step" }, name),
  );
  const button = (label, verb, options) =>
    action(label, () => post(path`v1/releases/${app}/${agent}/${verb}`).then(refresh), options);
  const advance = { question: `Move ${agent} ${to} on to its next step now, whatever the evidence?` };
  const rollBack = { tone: "danger", question: `Give all of ${agent}'s traffic back to ${from}?` };
  return h(
    "article.card",
    h(
      "header",
      h(
        "div.controls",
        h("h2", `${agent} ${from} → ${to}`),
        pill((STAGES[stage] ?? format.words(stage)).toLowerCase(), TONES[stage] ?? "busy"),
      ),
      h(
        "div.controls",
        !(stage in TONES) && button("Advance", "advance", advance),
        stage !== "rolled_back" && button("Roll back", "rollback", rollBack),
      ),
    ),
    h(
      "div.body.stack",
      reached >= 0 && h("ol.stages", stages),
      h(
        "div.share",
        h("strong", `${share}%`),
        meter(share / 100, "accent"),
        h("span.muted", `of traffic is on version ${to}`),
      ),
      h(
        "p",
        release.reason,
        " ",
        h("span.muted", "It began ", ago(release.started_at), ", and reached this step ", ago(release.step_at), "."),
      ),
    ),
    drawEvidence(release),
  );
}

function drawEvidence(release) {
  const rate = ([bad, of] = [0, 0]) =>
    figure(
      h("span.muted", `${format.count(bad)} of ${format.count(of)}  `),
      h("span.strong", format.percent(of ? bad / of : null)),
    );
  const rows = Object.keys({ ...release.old, ...release.new }).map((signal) =>
    h("tr", h("td", format.title(signal)), rate(release.old[signal]), rate(release.new[signal])),
  );
  return (
    rows.length > 0 &&
    table(["In this step", `>Version ${release.old_version}`, `>Version ${release.new_version}`], rows)
  );
}
