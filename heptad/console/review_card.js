// One question to a person, with the ways to answer it.

import { may, parse, path, post } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { ago, facts, notice, pill, prose, runLink, toast, value } from "./widgets.js";

const LABELS = {
  approve: "Approve",
  reject: "Reject",
  answer: "Send the answer",
  done: "It took effect",
  not_done: "It did not",
};

/** `beside` is the run that is on the screen already, and so needs no link. */
export function reviewCard(page, review, ondecided, beside) {
  const given = Object.entries(review.arguments).map(([name, each]) => [name, value(each, "span.mono.text")]);
  const whose = [review.tool && review.agent, review.user].filter(Boolean).map((each) => `${each} · `);
  return h(
    "article.card.review",
    h(
      "header",
      h("div.controls", pill(review.kind, "warn"), h("h2", review.tool || review.agent)),
      h(
        "div.muted",
        whose,
        ago(review.created_at),
        review.run !== beside && [" · ", runLink(review.run, "Open the run")],
      ),
    ),
    h(
      "div.body.stack",
      value(review.question, "p.text"),
      given.length > 0 && h("div.well", facts(given)),
      review.key &&
        review.kind === "uncertain" &&
        h("p.muted", "The tool was given the key ", h("code", review.key), "."),
      may(page.me, "review")
        ? drawForm(review, ondecided)
        : h("p.muted", "Deciding this needs a key with the role review."),
    ),
  );
}

function drawForm(review, ondecided) {
  const note = h("input.grow", {
    placeholder: "Note (optional)",
    "aria-label": "Note",
    maxlength: 10_000,
  });
  const answer = h("textarea", { rows: 2, placeholder: "Your answer", "aria-label": "Answer" });
  const result = h("textarea.mono", { rows: 3, "aria-label": "Result, as JSON" });
  const edits = h("textarea.mono", { rows: 6, "aria-label": "Arguments, as JSON" }, format.text(review.arguments));
  const editable = review.tool && ["approval", "contract"].includes(review.kind);
  const fault = h("div");

  function detailsOf(decision) {
    if (decision === "answer") return { result: answer.value };
    if (decision === "done" && result.value.trim()) return { result: parse(result.value) };
    return decision === "approve" && edits.value !== edits.defaultValue ? { arguments: parse(edits.value) } : {};
  }

  async function decide(decision) {
    form.disabled = true;
    try {
      await post(path`v1/reviews/${review.id}`, { decision, note: note.value, ...detailsOf(decision) });
      toast("good", `Decided: ${format.words(decision)}.`);
      ondecided();
    } catch (error) {
      fill(
        fault,
        notice("bad", error instanceof SyntaxError ? `That is not JSON: ${error.message}` : prose(error.message)),
      );
      form.disabled = false;
    }
  }

  // The second half of a double click would land on the next review, which has moved up.
  const buttons = review.decisions.map((decision, at) => {
    const tone = decision === "reject" ? "danger" : at === 0 && review.kind !== "uncertain" ? "primary" : "";
    return h(
      `button.${tone}`,
      { onclick: (event) => event.detail < 2 && decide(decision) },
      LABELS[decision] ?? format.title(decision),
    );
  });
  const form = h(
    "fieldset.stack",
    review.decisions.includes("answer") && answer,
    editable && h("details", h("summary.muted", "Edit the arguments"), edits),
    review.decisions.includes("done") && h("details", h("summary.muted", "Give its result, as JSON"), result),
    fault,
    h("div.controls", note, buttons),
    review.expires_at &&
      h("small.muted", `With no decision by ${format.dayAndHour(review.expires_at)}, it counts as refused.`),
  );
  return form;
}
