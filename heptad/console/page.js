// One visit to one page: where it draws, and the polling that keeps it up to date until the visitor leaves.

import { withQuery } from "./api.js";
import { fill, h } from "./dom.js";
import { notice, prose } from "./widgets.js";

const FINAL = [400, 403, 404];

export class Page {
  #closing = new AbortController();
  #faults = new Map(); // by task
  #banner = h("div.banner");
  #root = h("div.page");
  #name;
  #signOut;

  constructor({ me, agents, main, signOut }, name, query) {
    Object.assign(this, { me, agents, query, signal: this.#closing.signal });
    [this.#name, this.#signOut] = [name, signOut];
    fill(main, this.#banner, this.#root);
  }

  fill(...children) {
    fill(this.#root, children);
  }

  go(changes) {
    location.hash = withQuery(`#/${this.#name}`, { ...this.query, ...changes });
  }

  /** Puts the changes in the address, without drawing the page again. */
  remember(changes) {
    history.replaceState(null, "", withQuery(`#/${this.#name}`, Object.assign(this.query, changes)));
  }

  close() {
    this.#closing.abort();
  }

  /** Runs `task` now, and then `ms` after each end, until it returns false. Returns a function that runs it sooner. */
  every(ms, task, { quietly = false } = {}) {
    let wake = () => {};
    let hurried = false;
    const hurry = () => {
      hurried = true;
      wake();
    };
    document.addEventListener("visibilitychange", hurry, { signal: this.signal });
    (async () => {
      for (let first = true; !this.signal.aborted; first = false) {
        hurried = false;
        if ((first || !document.hidden) && (await this.#attempt(task, quietly)) === false) return;
        if (!hurried) await new Promise((resolve) => setTimeout((wake = resolve), ms));
      }
    })();
    return hurry;
  }

  async #attempt(task, quietly) {
    let going = true;
    try {
      going = await task();
      this.#faults.delete(task);
    } catch (error) {
      if (this.signal.aborted) return false;
      if (error.status === undefined) console.error(error);
      if (error.status === 401) this.#signOut(error.message);
      going = !FINAL.includes(error.status);
      if (!quietly)
        this.#faults.set(
          task,
          going ? `${error.message} This page may be out of date, and keeps trying.` : error.message,
        );
    }
    const [fault = ""] = this.#faults.values();
    if (this.#banner.dataset.fault !== fault) fill(this.#banner, fault && notice("bad", prose(fault)));
    this.#banner.dataset.fault = fault;
    return going;
  }
}
