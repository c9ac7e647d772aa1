// The inbox: every run that waits for a person, oldest first.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import * as format from "./format.js";
import { reviewCard } from "./review_card.js";
import { action, empty, heading } from "./widgets.js";

const PAGE_SIZE = 20;
const STILL_MS = 600;

export function reviews(page) {
  const offset = Number(page.query.offset) || 0;
  const [waiting, list, foot] = [h("span"), h("div.stack.inbox"), h("div")];
  page.fill(heading("Reviews", waiting), list, foot);

  const refresh = page.every(2000, async () => {
    const { items, total } = await get("v1/reviews", { limit: PAGE_SIZE, offset });
    if (offset && !items.length && !page.signal.aborted) return page.go({ offset: null });
    show(waiting, total, () =>
      total ? `${format.plural(total, "question")} for a person, oldest first.` : "Questions for a person.",
    );
    const before = [...list.children];
    sync(list, items, (review) => reviewCard(page, review, refresh));
    // When a colleague decides one, the rest move, and a click that is on its way must not land on another.
    if (before.some((card) => !card.isConnected)) list.animate({ pointerEvents: ["none", "none"] }, STILL_MS);
    show(foot, total, drawFoot);
  });

  function drawFoot(total) {
    const hint = "Approvals, missing inputs and calls whose outcome is uncertain come here.";
    if (!total) return h("div.card", empty("Nothing is waiting", hint));
    return h(
      "div.controls",
      offset > 0 && action("Older", () => page.go({ offset: Math.max(0, offset - PAGE_SIZE) })),
      offset + PAGE_SIZE < total && action("Newer", () => page.go({ offset: offset + PAGE_SIZE })),
    );
  }
}
