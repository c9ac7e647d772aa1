// The parts that pages share.

import { path, withQuery } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";

const MOST_SHOWN = 4000; // characters
const STATUS_TONES = { succeeded: "good", failed: "bad", waiting: "warn", running: "busy" };
const PERIODS = { 1: "Last hour", 6: "Last 6 hours", 24: "Last day", 168: "Last week", 720: "Last 30 days" };

export const pill = (text, tone = "") => h(`span.pill.${tone}`, text);
export const statusTone = (status) => STATUS_TONES[status] ?? "";
export const statusPill = (status) => pill(status, statusTone(status));
export const runAddress = (id) => path`#/runs/${id}`;
export const runsAddress = (query) => withQuery("#/runs", query);
export const runLink = (id, text = id) => h("a", { href: runAddress(id) }, text);
export const outside = (href, text) => h("a", { href, target: "_blank", rel: "noreferrer" }, text, " ↗");

export function ago(seconds) {
  return h("time", { "data-seconds": seconds, title: format.moment(seconds) }, format.relative(seconds));
}

setInterval(() => {
  for (const node of document.querySelectorAll("time[data-seconds]")) {
    const text = format.relative(Number(node.dataset.seconds));
    if (node.textContent !== text) node.textContent = text;
  }
}, 1000);

/** One of Heptad's own messages, in which backticks mark code. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export function heading(title, subtitle, ...controls) {
  return h("header.heading", h("div", h("h1", title), h("p.muted", subtitle)), h("div.controls", controls));
}

export function card(title, aside, ...body) {
  return h("section.card", h("header", h("h2", title), h("div.muted", aside)), body);
}

export const empty = (title, hint, ...more) => h("div.empty", h("h3", title), h("p", prose(hint)), more);
export const notice = (tone, ...body) => h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : null }, body);

export function stat(label, value, note, tone = "") {
  return h(`div.stat.${tone}`, h("div.muted", label), h("strong", value), h("small.muted", note));
}

export function facts(rows) {
  const given = rows.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** A title that begins with ">" is of a column of figures. */
export function table(titles, body) {
  const head = titles.map((title) => (title[0] === ">" ? h("th.figure", title.slice(1)) : h("th", title)));
  return h("div.scroll", h("table", h("thead", h("tr", head)), body instanceof Node ? body : h("tbody", body)));
}

export const figure = (...children) => h("td.figure", children);

export function meter(share, tone = "") {
  return h(`span.meter.${tone}`, h("span", { style: { width: `${100 * Math.min(1, share)}%` } }));
}

/** Text or JSON. A long one is cut until asked for, since a value may have megabytes. */
export function value(data, selector = "pre") {
  const text = format.text(data);
  if (text.length <= MOST_SHOWN) return h(selector, text);
  const more = h("button.link", { type: "button", onclick: () => fill(node, text) });
  const node = h(
    selector,
    text.slice(0, MOST_SHOWN),
    "… ",
    fill(more, `Show all ${format.count(text.length)} characters`),
  );
  return node;
}

export function choice(label, options, chosen, onchange) {
  const each = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: (event) => onchange(event.target.value) }, each);
}

export function periodChoice(page) {
  return choice("Period", Object.entries(PERIODS), page.query.hours ?? "1", (hours) => page.go({ hours }));
}

export function agentChoice(page, onchange = (agent) => page.go({ agent })) {
  const names = new Set([...page.agents.map((agent) => agent.name), page.query.agent].filter(Boolean));
  return choice("Agent", [["", "All agents"], ...[...names].map((name) => [name, name])], page.query.agent, onchange);
}

export function toast(tone, text) {
  const node = h(`div.toast.${tone}`, { role: "status" }, prose(text));
  document.querySelector(".toasts").append(node);
  setTimeout(() => node.remove(), tone === "bad" ? 10_000 : 4000);
}

/** A button that waits for what it does, and says so if that fails. With a `question`, it asks first. */
export function action(label, act, { tone = "", question } = {}) {
  async function onclick() {
    if (question && !confirm(question)) return;
    button.disabled = true;
    try {
      await act();
    } catch (error) {
      toast("bad", error.message);
    }
    button.disabled = false;
  }
  const button = h(`button.${tone}`, { type: "button", onclick }, label);
  return button;
}
