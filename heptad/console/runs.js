// The list of runs, with search. Its first page is live; once it reaches further back, it holds still.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import * as format from "./format.js";
import { action, agentChoice, ago, choice, empty, figure, heading, runAddress, statusPill, table } from "./widgets.js";

const PAGE_SIZE = 50;
const TYPING_MS = 250;
const STATUSES = ["queued", "running", "waiting", "succeeded", "failed", "cancelled"];

export function runs(page) {
  const [rows, foot] = [h("tbody"), h("div")];
  const list = table(["Status", "Goal", "Agent", "User", ">Tokens", ">Took", ">Started"], rows);
  let search = newSearch();
  let typing;

  function filter(changes) {
    if (page.signal.aborted) return;
    page.remember(changes);
    search = newSearch();
    refresh();
  }

  function oninput(event) {
    clearTimeout(typing);
    typing = setTimeout(() => filter({ q: event.target.value.replace(/\s+/g, " ").trim() }), TYPING_MS);
  }

  const placeholder = "Search by goal, run id, user or reason for stopping";
  const statuses = [["", "Any status"], ...STATUSES.map((status) => [status, format.title(status)])];
  page.fill(
    heading("Runs", "Newest first, live and archived together."),
    h(
      "div.controls",
      h("input.grow", {
        type: "search",
        value: page.query.q,
        maxlength: 256,
        placeholder,
        "aria-label": "Search",
        oninput,
      }),
      choice("Status", statuses, page.query.status, (status) => filter({ status })),
      agentChoice(page, (agent) => filter({ agent })),
    ),
    h("div.card.runs", list, foot),
  );

  const refresh = page.every(2000, async () => {
    const mine = search;
    if (mine.requests <= 1 && mine.wanted === PAGE_SIZE) Object.assign(mine, newSearch());
    while (mine.before !== null && mine.found.size < mine.wanted && !page.signal.aborted) {
      const { q, status, agent } = page.query;
      const { items, before } = await get("v1/search", { q, status, agent, before: mine.before, limit: PAGE_SIZE });
      if (mine !== search) return;
      for (const item of items) mine.found.set(item.id, item);
      Object.assign(mine, { before, requests: mine.requests + 1 });
      sync(rows, [...mine.found.values()], drawRun);
      list.hidden = !mine.found.size;
      show(foot, [mine.found.size, before, mine.wanted, page.query], () => drawFoot(mine));
    }
  });

  function drawFoot({ found, before, wanted }) {
    if (before !== null && found.size < wanted)
      return h("footer.muted", `Searched back to ${format.moment(before / 1000)}…`);
    if (before !== null) return h("footer", action("Show older runs", showOlder));
    if (found.size) return h("footer.muted", format.plural(found.size, "run"));
    if (!Object.values(page.query).some(Boolean))
      return empty("No runs yet", "Start one in the playground, or with `heptad run`.");
    return empty(
      "No run matches",
      "Every word must be in its id, user or reason for stopping, or the first 200 characters of its goal.",
    );
  }

  function showOlder() {
    search.wanted = search.found.size + PAGE_SIZE;
    refresh();
  }
}

const newSearch = () => ({ found: new Map(), before: undefined, requests: 0, wanted: PAGE_SIZE });

function drawRun(run) {
  const why =
    run.reason && run.status !== "succeeded" && h(`span.reason.${run.status}`, format.words(run.reason), " · ");
  return h(
    "tr",
    h("td", statusPill(run.status)),
    h(
      "td.goal",
      h("a", { href: runAddress(run.id), title: run.goal }, run.goal || run.id),
      h("small.muted", why, h("span.mono", run.id)),
    ),
    h("td", run.agent),
    h("td.user", run.user ?? "–"),
    figure(format.count(run.tokens)),
    figure(format.duration(run.ended_at && run.ended_at - run.created_at)),
    figure(ago(run.created_at)),
  );
}
