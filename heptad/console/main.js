// Signing in, the frame round the pages, and which page the address asks for.

import { get, key, may } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { models } from "./models.js";
import { Page } from "./page.js";
import { playground } from "./playground.js";
import { releases } from "./releases.js";
import { reviews } from "./reviews.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { signals } from "./signals.js";
import { tools } from "./tools.js";
import { empty, notice, outside, prose } from "./widgets.js";

const PAGES = {
  signals: { draw: signals, role: "review", icon: "M2 12h4l3-8 6 16 3-8h4" },
  runs: { draw: runs, drawOne: run, role: "run", icon: "M4 6h.1M9 6h11M4 12h.1M9 12h11M4 18h.1M9 18h11" },
  reviews: { draw: reviews, role: "review", icon: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5" },
  tools: { draw: tools, role: "review", icon: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4" },
  models: { draw: models, role: "admin", icon: "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5" },
  releases: { draw: releases, role: "operator", icon: "M3 20h6v-6h6V8h6V4" },
  playground: { draw: playground, role: "run", icon: "M4 4h16v12H10l-6 5z" },
};
const RAY_PAGES = { Actors: "actors", Jobs: "jobs", Cluster: "cluster", Logs: "logs" };

let session = null;
let page = null;

const brand = () => h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "Heptad");

function askForKey(fault) {
  page?.close();
  session = null;
  key.forget();
  document.title = "Sign in · Heptad";
  const field = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password",
  });
  function onsubmit(event) {
    event.preventDefault();
    key.set(field.value.trim());
    signIn();
  }
  const hint =
    "`heptad serve` says where the first key is, and `heptad keys create` makes more. The key is kept until this tab closes.";
  fill(
    document.body,
    h(
      "form.card.sign-in",
      { onsubmit },
      brand(),
      fault && notice("bad", prose(fault)),
      h("label", "API key", field),
      h("button.primary", "Sign in"),
      h("p.muted", prose(hint)),
    ),
  );
  field.focus();
}

async function signIn() {
  try {
    const [me, agents] = await Promise.all([get("v1/me"), get("v1/agents")]);
    session = { me, agents: agents.items, signOut: askForKey, main: h("main"), badge: h("span.badge") };
  } catch (error) {
    return askForKey(error.message);
  }
  fill(document.body, h("div.frame", sidebar(session), session.main), h("div.toasts"));
  openPage();
}

function sidebar({ me, badge }) {
  const links = Object.entries(PAGES)
    .filter(([, { role }]) => may(me, role))
    .map(([name, { icon }]) => {
      const picture = h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: icon }));
      return h("a", { href: `#/${name}` }, picture, format.title(name), name === "reviews" && badge);
    });
  const ray = Object.entries(RAY_PAGES).map(([name, where]) => outside(`${me.dashboard}/#/${where}`, name));
  const signOut = h("button.link", { onclick: () => askForKey() }, "Sign out");
  return h(
    "aside.sidebar",
    brand(),
    h("nav", { "aria-label": "Pages" }, links),
    me.dashboard && h("nav.ray", { "aria-label": "Ray dashboard" }, h("h2", "Ray dashboard"), ray),
    h("footer", h("strong", me.tenant), h("span", `${me.name} · ${me.role}`), signOut),
  );
}

function openPage() {
  const [where, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [given, id] = where.split("/");
  const name = given || (may(session.me, "review") ? "signals" : "runs");
  page?.close();
  page = new Page(session, name, Object.fromEntries(new URLSearchParams(query)));
  document.title = `${format.title(name)} · Heptad`;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#/${name}` && !link.target ? "page" : null;
  const found = Object.hasOwn(PAGES, name) && PAGES[name];
  const draw = found && (id ? found.drawOne : found.draw);
  if (!draw) page.fill(empty("There is no such page", "Choose one from the menu."));
  else draw(page, id && decodeURIComponent(id));
  if (may(session.me, "review")) page.every(3000, countReviews, { quietly: true });
  scrollTo(0, 0);
}

async function countReviews() {
  const { total } = await get("v1/reviews", { limit: 1 });
  if (session) fill(session.badge, total > 0 && format.compact(total));
}

function arrive() {
  if (location.hash.startsWith("#key=")) {
    key.set(decodeURIComponent(location.hash.slice("#key=".length)));
    history.replaceState(null, "", "#/");
    signIn();
  } else if (session) openPage();
  else if (key.get()) signIn();
  else askForKey();
}

addEventListener("hashchange", arrive);
arrive();
