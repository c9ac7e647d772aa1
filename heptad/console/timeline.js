// Two drawings of a run's events: its calls as bars over time, and one event with its reason and state diff.

import { h } from "./dom.js";
import * as format from "./format.js";
import { card, runLink, value } from "./widgets.js";

// By the type of the event that opens a call: its name, and its colour.
const CALLS = {
  asked: (event) => [event.purpose ? `model: ${event.purpose}` : "model", "accent"],
  called: (event) => [event.tool, "tool"],
  spawned: (event) => [`agent: ${event.tool}`, "tool"],
  sought: (event) => [event.service, "idle"],
  review_opened: (event) => [`person: ${event.kind}`, "warn"],
};
const TONES = {
  replied: "accent",
  planned: "accent",
  returned: "tool",
  review_opened: "warn",
  reviewed: "warn",
  warned: "warn",
};

const hasFailed = (event) => Boolean(event.error ?? event.outcome?.error);

export function waterfall(events, run) {
  const ends = new Map(
    events.filter((event) => event.type !== "child_waiting" && !event.late).map((event) => [event.call, event]),
  );
  const last = events.at(-1).at;
  const now = run.status === "running" ? Math.max(last, Date.now() / 1000) : last;
  const places = placesOf(events, now, run.status === "waiting");
  const rows = events
    .filter((event) => event.type in CALLS)
    .map((event) => {
      const [[name, tone], end] = [CALLS[event.type](event), ends.get(event.position)];
      const [from, to] = [places[event.position], end ? places[end.position] : 100];
      const bar = h(`span.bar.${end && hasFailed(end) ? "bad" : tone}`, {
        style: { left: `${from}%`, width: `${to - from}%` },
      });
      const took = end ? format.duration(end.at - event.at) : run.stop ? "–" : "open";
      return [h("span.name", { title: name }, name), h("span.track", bar), h("span.figure.muted", took)];
    });
  const waited = events.some((event) => event.type === "review_opened");
  return rows.length > 0 && card("Calls", waited && "waits for a person are shortened", h("div.waterfall", rows));
}

/** Where each event falls, in per cent. A person may take days, which would leave no room for the rest. */
function placesOf(events, now, waiting) {
  const gaps = events.map((event, at) => Math.max(0, (events[at + 1]?.at ?? now) - event.at));
  const isWait = (at) => ["review_opened", "child_waiting"].includes(events[at].type);
  const longest = Math.max(0.01, gaps.reduce((sum, gap, at) => sum + (isWait(at) ? 0 : gap), 0) / 3);
  if (waiting) gaps[gaps.length - 1] = longest;
  let total = 0;
  const starts = gaps.map((gap, at) => {
    const start = total;
    total += isWait(at) ? Math.min(gap, longest) : gap;
    return start;
  });
  return starts.map((start) => (100 * start) / (total || 1));
}

export function drawMoment({ event, text, changes }, admitted) {
  const ending = event.type === "stopped" && (event.stop.reason === "completed" ? "good" : "bad");
  const tone = ending || (hasFailed(event) ? "bad" : (TONES[event.type] ?? "idle"));
  const child = event.type === "spawned" && [" ", runLink(`${admitted.id}~c${event.position}`, "Open it")];
  const details = h(
    "details",
    { ontoggle: () => details.childElementCount === 1 && details.append(drawChanges(changes, event)) },
    h(
      "summary",
      h("span.offset", `+${format.duration(event.at - admitted.at)}`),
      h("span.dot"),
      h("span.said", text ?? format.title(event.type), child),
      h("small.muted", changes.length > 0 ? format.plural(changes.length, "change") : ""),
    ),
  );
  return h(`li.${tone}.${text ? "" : "minor"}`, details);
}

function drawChanges(changes, event) {
  const rows = changes.map(({ field, before, after }) => [
    h("dt", field),
    h("dd", before != null && value(before, "del"), after != null && value(after, "ins")),
  ]);
  const raw = h("details", h("summary.muted", `Event ${event.position}: ${event.type}`), value(event));
  return h("div.changes", rows.length > 0 && h("dl.diff", { "aria-label": "State diff" }, rows), raw);
}
