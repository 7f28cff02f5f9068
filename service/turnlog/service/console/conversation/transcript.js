// A conversation's turns on screen, a page at a time. Only what changed is drawn again.

import { conversationPath, get, interactionPath } from "../server/api.js";
import { caller } from "../server/caller.js";
import { pause } from "../server/timing.js";
import { button, toast } from "../ui/controls.js";
import { h, keepingFocus, patch, patchElement } from "../ui/dom.js";
import { empty } from "../ui/parts.js";
import { Interactions } from "./interactions.js";
import { TurnFocus } from "./turn-focus.js";
import { turn } from "./turn.js";

const PAGE = 50;
const NEAR_THE_END = 60;

export class Transcript {
  #id;
  #signal;
  #actions;
  #items = new Interactions(
    (number) => this.#redraw([number]),
    (item) => this.#refetch(item),
  );
  #elements = new Map();
  #stale = new Set();
  #places = []; // The open questions, as they were last drawn.
  #tokens = { earlier: null, later: null };
  #marked = null;
  #drawingMilliseconds = 0;
  #followsTheEnd = true;
  #list = h("div", { class: "turns", role: "log", "aria-label": "Turns" });
  #above = h("div", { class: "more" });
  #below = h("div", { class: "more" });
  element = h("div", { class: "scroll transcript", tabindex: 0 }, this.#above, this.#list, this.#below);
  #focus = new TurnFocus(this.#list, this.element);

  // `fork` takes an interaction's number, and is left out where forking is not allowed.
  constructor(id, signal, fork) {
    [this.#id, this.#signal] = [id, signal];
    this.#actions = { fork, update: (item) => this.#items.update(item) };
    caller.addEventListener("change", () => this.#redraw(this.#items.open()), { signal });
    this.#keepToTheEnd();
  }

  get reachesTheEnd() {
    return this.#items.reachesTheEnd;
  }

  // Opens at its end or, with a number, at that turn.
  async load(number) {
    if (!number) {
      await this.#loadEarlier();
      return this.scrollToEnd();
    }
    this.#marked = number;
    await Promise.all([this.#loadEarlier({ start: number }), this.#loadLater({ start: number + 1 })]);
    this.#followsTheEnd = false;
    const element = this.#elements.get(number);
    if (!element) toast("That turn is no longer in this conversation.");
    element?.focus({ preventScroll: true });
    element?.scrollIntoView({ block: "start" });
  }

  take(event) {
    this.#items.take(event);
  }

  scrollToEnd() {
    this.#followsTheEnd = true;
    this.element.scrollTop = this.element.scrollHeight;
  }

  // Until the reader scrolls up, the end stays in view as turns grow or the box below does.
  #keepToTheEnd() {
    let lastTop = 0;
    this.element.addEventListener("scroll", () => {
      const { scrollHeight, scrollTop, clientHeight } = this.element;
      const isNear = scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
      if (isNear || scrollTop < lastTop) this.#followsTheEnd = isNear && this.reachesTheEnd;
      lastTop = scrollTop;
    });
    const observer = new ResizeObserver(() => this.#followsTheEnd && this.scrollToEnd());
    for (const element of [this.element, this.#list]) observer.observe(element);
    this.#signal.addEventListener("abort", () => observer.disconnect());
  }

  #page(order, query) {
    return get(`${conversationPath(this.#id)}/interactions`, { order, max_results: PAGE, ...query }, this.#signal);
  }

  async #loadEarlier(query = { next_token: this.#tokens.earlier }) {
    const { interactions, next_token: token } = await this.#page("newest", query);
    const below = this.element.scrollHeight - this.element.scrollTop;
    this.#tokens.earlier = token;
    this.#items.addPage(interactions);
    this.#draw();
    this.element.scrollTop = this.element.scrollHeight - below;
    // A question's place in the queue counts from the oldest open one.
    const oldestQuestion = interactions.findLast((item) => item.status !== "recorded");
    if (token && oldestQuestion?.status === "pending") await this.#loadEarlier();
    return interactions;
  }

  async #loadLater(query = { next_token: this.#tokens.later }) {
    const { interactions, next_token: token } = await this.#page("oldest", query);
    this.#tokens.later = token;
    this.#items.reachesTheEnd = !token;
    this.#items.addPage(interactions);
    this.#draw();
    return interactions;
  }

  // The focus goes on to the nearest of the new turns, since the button moves out of sight or goes.
  #moreButton(label, load) {
    return button(label, async () => {
      this.#followsTheEnd = false;
      const [nearest] = await load();
      this.#elements.get(nearest?.number)?.focus({ preventScroll: true });
    });
  }

  async #refetch(item) {
    try {
      this.#items.update(await get(interactionPath(item.interaction_id), {}, this.#signal));
    } catch (error) {
      if (error.isPassing) pause(2000).then(() => this.#refetch(item));
    }
  }

  #redraw(numbers) {
    // A rest as long as the last drawing took keeps the page usable while a very long answer streams.
    const drawSoon = () => requestAnimationFrame(() => this.#draw());
    if (!this.#stale.size && numbers.length) setTimeout(drawSoon, this.#drawingMilliseconds);
    for (const number of numbers) this.#stale.add(number);
  }

  #draw() {
    const [began, open] = [performance.now(), this.#items.open()];
    const moved = open.filter((number, place) => this.#places[place] !== number);
    for (const number of new Set([...this.#stale, ...moved])) this.#drawTurn(number, open.indexOf(number));
    this.#stale.clear();
    this.#drawingMilliseconds = performance.now() - began;
    this.#places = open;
    this.#focus.settle();
    const nothing = !this.#items.size && empty("Nothing here yet", "Questions from other services appear here too.");
    patch(
      this.#above,
      nothing,
      this.#tokens.earlier && this.#moreButton("Show earlier turns", () => this.#loadEarlier()),
    );
    patch(this.#below, this.#tokens.later && this.#moreButton("Show later turns", () => this.#loadLater()));
  }

  #drawTurn(number, place) {
    const [item, old] = [this.#items.get(number), this.#elements.get(number)];
    if (!item) {
      this.#elements.delete(number);
      return keepingFocus(() => old?.remove());
    }
    const drawn = turn(item, place, this.#actions);
    if (number === this.#marked) drawn.ariaCurrent = "true";
    this.#focus.prepare(drawn, old);
    if (old) return patchElement(old, drawn);
    this.#elements.set(number, drawn);
    this.#list.insertBefore(drawn, [...this.#list.children].find((each) => each.dataset.number > number) ?? null);
  }
}
