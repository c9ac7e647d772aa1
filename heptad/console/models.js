// The learned models: each trained version, and which is in service.

import { download, get, path, post } from "./api.js";
import { h, show } from "./dom.js";
import * as format from "./format.js";
import { action, ago, card, empty, figure, heading, meter, pill, table } from "./widgets.js";

const KINDS = {
  router: {
    about: "ranks a large catalogue's tools at each step",
    score: "Recall at 3",
    meanwhile: "tools are ranked by their descriptions",
  },
  termination: {
    about: "stops runs that are going nowhere",
    score: "Cost saved",
    meanwhile: "only the rules stop runs",
  },
};

export function models(page) {
  const places = Object.keys(KINDS).map((kind) => [kind, h("div")]);
  page.fill(
    heading("Models", "Trained from your own runs. A version serves only once it is promoted."),
    places.map(([, place]) => place),
  );

  const refresh = page.every(3000, async () => {
    const { items } = await get("v1/learned-models");
    for (const [kind, place] of places) {
      show(
        place,
        items.filter((each) => each.kind === kind),
        (versions) => drawKind(kind, versions, refresh),
      );
    }
  });
}

function drawKind(kind, versions, refresh) {
  const { about, score, meanwhile } = KINDS[kind];
  const body = versions.length
    ? table(
        ["Version", "Agent", "Evaluation", `>${score}`, ">Trained", ""],
        versions.map((each) => drawVersion(each, refresh)),
      )
    : empty(
        "None has been trained",
        `Until one is promoted, ${meanwhile}. \`heptad train ${kind}\` learns from the archive.`,
      );
  return card(format.title(kind), about, body);
}

function drawVersion(model, refresh) {
  const { kind, version, agent, objection, in_service: serving } = model;
  const change = (verb, body) => () => post(path`v1/learned-models/${kind}/${verb}`, body).then(refresh);
  const report = () => download(path`v1/learned-models/${kind}/${version}/report`, `${kind}-${version}.html`);
  return h(
    "tr",
    h("td.whole", h("span.strong", version), " ", serving && pill("in service", "good")),
    h("td", agent === "*" ? "all" : agent),
    h("td", model.summary, objection && h("small.muted", `It cannot be promoted: ${objection}`)),
    figure(format.percent(model.score), meter(model.score, "accent")),
    figure(ago(model.created_at), h("small.muted", model.author)),
    figure(
      serving &&
        action("Roll back", change("rollback", { agent }), {
          tone: "danger",
          question: `Take ${kind} ${version} out of service?`,
        }),
      !serving &&
        !objection &&
        action("Promote", change("promote", { version }), { question: `Put ${kind} ${version} into service?` }),
      " ",
      action("Report", report),
    ),
  );
}
