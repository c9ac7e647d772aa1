// A conversation with an agent, streamed, with each step as it is taken.

import { events, get, parse, path, post } from "./api.js";
import { fill, h, sync } from "./dom.js";
import * as format from "./format.js";
import { reviewCard } from "./review_card.js";
import { action, card, choice, empty, heading, notice, prose, runLink, statusPill, value } from "./widgets.js";

const STEPS = new Set(["planned", "returned", "retrying", "reviewed", "ask_failed", "spawned", "warned"]);

const newId = () =>
  crypto
    .getRandomValues(new Uint8Array(8))
    .reduce((id, byte) => id + byte.toString(16).padStart(2, "0"), "playground-");

export function playground(page) {
  const agent = page.agents.find(({ name }) => name === page.query.agent) ?? page.agents[0];
  const user = h("input", { placeholder: "none", maxlength: 256 });
  const context = h("textarea.mono", { rows: 3, placeholder: "{}" });
  const message = h("textarea.grow", {
    rows: 1,
    required: true,
    placeholder: `Write to ${agent.name}`,
    "aria-label": "Message",
    onkeydown,
  });
  const [thread, fault, send] = [h("div.thread"), h("div"), h("button.primary", "Send")];
  const form = h("form.controls", { onsubmit }, message, send);
  let conversation, replies, id;

  function begin() {
    [conversation, replies, id] = [newId(), new Map(), newId()];
    fill(
      thread,
      empty(`Try ${agent.name}`, "These are real runs: its tools really act, and its model is really paid for."),
    );
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!send.disabled) form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    send.disabled = true;
    try {
      const input = message.value;
      const caller = { user: user.value.trim() || null, context: context.value.trim() ? parse(context.value) : null };
      const run = await post("v1/runs", { id, agent: agent.name, input, conversation, stream: true, ...caller });
      // The answer to a question joins the run that asked it.
      if (!replies.has(run.id)) replies.set(run.id, follow(page, run.id));
      thread.querySelector(".empty")?.remove();
      thread.append(value(input, "p.text.mine"), replies.get(run.id));
      [message.value, id] = ["", newId()];
      fill(fault);
    } catch (error) {
      if (error.status) id = newId(); // with no reply the id stays, so that sending again starts no second run
      fill(
        fault,
        notice(
          "bad",
          error instanceof SyntaxError ? `The context is not JSON: ${error.message}` : prose(error.message),
        ),
      );
    }
    send.disabled = false;
  }

  const names = page.agents.map(({ name }) => [name, name]);
  const controls = [
    choice("Agent", names, agent.name, (name) => page.go({ agent: name })),
    action("New conversation", begin),
  ];
  const schema =
    agent.context_schema && h("details", h("summary.muted", "The context's schema"), value(agent.context_schema));
  const caller = card(
    "Caller",
    "",
    h("div.body.stack", h("label", "User", user), h("label", "Context, as JSON", context), schema),
  );
  page.fill(
    heading("Playground", "Talk to an agent, and watch what it does.", controls),
    h(
      "div.split",
      h("div.card.chat", h("div.scroller", thread), h("div.composer.stack", fault, form)),
      h("div.stack", caller, drawTools(agent)),
    ),
  );
  begin();
  message.focus();
}

function drawTools({ tools, version }) {
  const rows = tools.map((tool) => [
    h("span.mono.strong", tool.name),
    h("small.muted", tool.effect + (tool.approval ? ", with approval" : "")),
  ]);
  return tools.length > 0 && card("Tools", `version ${version}`, h("div.body.tool-list", rows));
}

/** The stream ends whenever the run waits, so that waiting runs do not use up the browser's few connections. */
function follow(page, id) {
  const address = path`v1/runs/${id}`;
  const [steps, answer, asks, foot] = [
    h("ul.steps"),
    h("p.text"),
    h("div.stack"),
    h("div.controls", statusPill("running")),
  ];
  let [after, told] = [null, -1];

  async function tell() {
    const { items, run } = await get(`${address}/timeline`, { after: told });
    for (const { event, text } of items) if (text && STEPS.has(event.type)) steps.append(h("li", text));
    told += items.length;
    sync(asks, run.reviews, (review) =>
      review.kind === "input" ? value(review.question, "p.text") : reviewCard(page, review, refresh, id),
    );
    const took =
      run.ended_at &&
      `${format.duration(run.ended_at - run.created_at)} · ${format.plural(run.usage.total_tokens, "token")} · `;
    sync(foot, [run.status], () => h("small.muted", statusPill(run.status), " ", took, runLink(id, "Open the run")));
    return run;
  }

  const refresh = page.every(1000, async () => {
    for await (const { id, event } of events(`${address}/events`, { after, until_waiting: true }, page.signal)) {
      after = id;
      if (event.type === "token") answer.append(event.text);
      else if (event.type === "asked") fill(answer);
      else if (STEPS.has(event.type) && event.position > told) await tell();
    }
    const { stop, status, output } = await tell();
    if (stop) fill(answer, format.text(status === "succeeded" ? output : stop.message));
    return !stop;
  });
  return h("div.reply", steps, answer, asks, foot);
}
