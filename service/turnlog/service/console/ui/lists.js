// Content that comes from the server: a page at a time, or again and again.

import { poll } from "../server/timing.js";
import { button } from "./controls.js";
import { h, patch } from "./dom.js";
import { empty, muted, problem } from "./parts.js";

const LATE_MILLISECONDS = 4000;

// `fetchPage` takes a token and gives `{ items, token }`. `draw` gets all the items so far, each once.
export function pagedList({ fetchPage, idOf, draw }) {
  const element = h("div", { class: "stack", tabindex: -1 });
  const items = new Map();
  async function load(token) {
    const page = await fetchPage(token);
    if (!token) items.clear();
    for (const item of page.items) items.set(idOf(item), item);
    const more =
      page.token &&
      h(
        "div",
        { class: "more", "data-key": "more" },
        button("Show more", () => load(page.token)),
      );
    patch(element, draw([...items.values()]), more);
  }
  return { element, load };
}

// Keeps an element current, and says so when what it shows is old. `refresh` fetches, and draws into `content`.
export function liveView(content, milliseconds, signal, refresh) {
  const warning = h("div", { class: "slot" }, muted("Loading…"));
  let freshAt = null;

  function warn(reason) {
    if (signal.aborted) return;
    content.classList.add("stale");
    if (freshAt)
      patch(warning, problem(`Not live: this is how it stood at ${freshAt.toLocaleTimeString()}. ${reason}`));
    else patch(warning, empty("This cannot be shown", reason));
  }

  let hasFailed = false;
  poll(milliseconds, signal, async () => {
    const late = setTimeout(() => hasFailed || warn("The server is not answering."), LATE_MILLISECONDS);
    try {
      await refresh();
      [freshAt, hasFailed] = [new Date(), false];
      content.classList.remove("stale");
      patch(warning);
    } catch (error) {
      hasFailed = true;
      warn(error.message);
    } finally {
      clearTimeout(late);
    }
  });
  return [warning, content];
}
