// A conversation's raw events, oldest first.

import { conversationPath, get } from "../server/api.js";
import { button } from "../ui/controls.js";
import { h, patch } from "../ui/dom.js";
import { badge, folded, json } from "../ui/parts.js";
import { clipped, words } from "../ui/text.js";
import { stepLabel } from "./steps.js";

const PAGE = 200;

function row(event) {
  const own =
    event.type === "step" ? stepLabel(event) : event.text || event.input || event.name || event.reason || event.comment;
  const isWithheld = Boolean(event.extensions?.withheld);
  const summary = [
    h("b", {}, event.number),
    badge(event.type, isWithheld ? "warning" : (event.status ?? "plain")),
    words("span", {}, isWithheld ? "Withheld" : clipped(own || "", 200)),
    h("time", {}, new Date(event.recorded_at).toLocaleTimeString()),
  ];
  return folded(summary, () => json(event));
}

export function eventLog(id, signal) {
  const [list, more] = [h("div", { class: "page events" }), h("div", { class: "more" })];
  let [last, streamed, isWhole] = [0, 0, false];

  function add(event) {
    if (!(event.number > last)) return;
    last = event.number;
    list.append(row(event));
  }

  async function load() {
    const page = await get(`${conversationPath(id)}/events`, { max_results: PAGE, next_token: last }, signal);
    page.events.forEach(add);
    // The stream went past this page while it was on its way.
    if (!page.next_token && streamed > last) return load();
    isWhole = !page.next_token;
    patch(more, !isWhole && button("Show later events", load));
  }

  function take(event) {
    streamed = event.number ?? streamed;
    if (isWhole) add(event);
  }

  return { element: h("div", { class: "scroll", tabindex: 0 }, list, more), load, take };
}
