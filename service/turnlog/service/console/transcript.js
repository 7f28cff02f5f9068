// A conversation's turns on screen, kept current from its stream. Only what changed is drawn again.

import { conversationPath, get } from "./api.js";
import { button, empty, h, show } from "./dom.js";
import { turn } from "./turn.js";

const PAGE = 50;

function begunBy(event) {
  const own = event.type === "question" ? { input: event.text, response: "", status: "pending" } : { status: "recorded" };
  return { sources: [], flags: [], ...event, ...own, time: event.occurred_at, update_time: event.occurred_at, version: 0 };
}

function outcome(event) {
  const { status, text = "", sources = [], flags = [], rewritten_query, model, usage, timings, prompt } = event;
  const error = status === "failed" ? event.reason : null;
  const told = { status, response: text, sources, flags, rewritten_query, model, usage, timings, prompt, error };
  return { ...told, withheld: event.extensions.withheld, update_time: event.occurred_at };
}

export class Transcript {
  #items = new Map();
  #elements = new Map();
  #stale = new Set();
  #unplaced = []; // What was streamed about questions on pages that are not loaded.
  #list = h("div", { class: "turns", role: "log", "aria-label": "Turns" });
  #above = h("div", { class: "earlier" });
  element = h("div", { class: "scroll", tabindex: 0 }, this.#above, this.#list);

  constructor(id, fork, signal) {
    Object.assign(this, { id, fork, signal });
  }

  async load(token) {
    const query = { order: "newest", max_results: PAGE, next_token: token };
    const page = await get(`${conversationPath(this.id)}/interactions`, query, this.signal);
    const below = this.element.scrollHeight - this.element.scrollTop;
    for (const item of page.interactions) this.#put(item);
    for (const event of this.#unplaced.splice(0)) this.take(event);
    for (const waiting of this.#open()) this.#stale.add(waiting);
    this.#draw();
    const nothing = !this.#items.size && empty("Nothing here yet", "Ask below. Questions from other services appear here too.");
    show(this.#above, nothing, page.next_token && button("Show earlier turns", () => this.load(page.next_token)));
    this.element.scrollTop = this.element.scrollHeight - (token ? below : 0);
    // A question's place in the queue counts from the oldest open one.
    const oldestQuestion = page.interactions.findLast((item) => item.status !== "recorded");
    if (page.next_token && oldestQuestion?.status === "pending") await this.load(page.next_token);
  }

  take(event) {
    const asked = event.question_id && [...this.#items.values()].findLast((item) => item.event_id === event.question_id);
    const isOpen = asked?.status === "pending";
    if (event.question_id && !asked && event.type !== "step") this.#unplaced.push(event);
    else if (event.type === "question" || (event.type === "interaction" && !event.parent_id)) {
      if (!this.#items.size) show(this.#above);
      if (!this.#items.has(event.number)) this.#put(begunBy(event));
    } else if (event.type === "fragment" && isOpen) this.#put({ ...asked, response: asked.response + event.text });
    else if (event.type === "discard" && isOpen) this.#put({ ...asked, response: "" });
    else if (event.type === "handoff" && isOpen) this.#put({ ...asked, agent: event.to });
    else if (event.type === "cancel" && isOpen) this.#put({ ...asked, cancel_requested: true });
    else if (event.status && isOpen) {
      this.#put({ ...asked, ...outcome(event) });
      for (const waiting of this.#open()) this.#stale.add(waiting);
      if (event.flags?.includes("awaiting_approval")) this.#reload(asked.number);
    } else if (event.type === "cancel") this.#reload(asked.number);
    else if (event.type === "decision") this.#reload(Number(event.approval_id.split(".").at(-1)));
    else if (event.type === "amend_interaction" || event.type === "feedback") this.#reload(event.interaction_number);
    else if (event.type === "retract") this.#remove([event.interaction_number]);
    else if (event.type === "clear") this.#remove([...this.#items.keys()].filter((number) => number < event.number));
  }

  #open = () => [...this.#items.values()].filter((item) => item.status === "pending").map((item) => item.number).sort((a, b) => a - b);

  #reload(number) {
    const shown = this.#items.get(number);
    const putIfNewer = (item) => item.version >= this.#items.get(number)?.version && this.#put(item);
    if (shown) get(`v1/interactions/${shown.interaction_id}`).then(putIfNewer, () => {});
  }

  #put(item) {
    if (!this.#stale.size) requestAnimationFrame(() => this.#draw());
    this.#items.set(item.number, item);
    this.#stale.add(item.number);
  }

  #remove(numbers) {
    for (const number of numbers) {
      this.#elements.get(number)?.remove();
      for (const kept of [this.#items, this.#elements, this.#stale]) kept.delete(number);
    }
  }

  #draw() {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    const open = this.#open();
    for (const number of this.#stale) {
      const [drawn, old] = [turn(this.#items.get(number), open.indexOf(number), this.fork), this.#elements.get(number)];
      if (old?.dataset.status === "pending" && old.lastChild.textContent === drawn.lastChild.textContent) {
        // The buttons stay, so that focus and a click in progress survive each fragment.
        while (old.childElementCount > 1) old.firstChild.remove();
        old.prepend(...[...drawn.children].slice(0, -1));
        continue;
      }
      if (old) old.replaceWith(drawn);
      else this.#list.insertBefore(drawn, [...this.#list.children].find((each) => each.dataset.number > number) ?? null);
      this.#elements.set(number, drawn);
    }
    if (this.#stale.size && scrollHeight - scrollTop - clientHeight < 80) this.element.scrollTop = this.element.scrollHeight;
    this.#stale.clear();
  }
}
