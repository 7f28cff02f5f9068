// Search over one's history. The query lives in the address, so Back returns to the results.

import { get } from "./api.js";
import { ago, badge, button, empty, h, linkTo, show } from "./dom.js";

const FILTERS = { "": "All turns", "max_score=-0.01": "Rated bad", "status=failed": "Failed", "flag=out_of_plans": "Out of plans", "flag=no_support": "Nothing found", "status=cancelled": "Cancelled" };

function excerpt({ interaction, highlights }, field) {
  const parts = highlights.find((each) => each.field === field)?.parts ?? [interaction[field].slice(0, 240)];
  return parts.map((part, place) => (place % 2 ? h("mark", {}, part) : part));
}

function result(hit) {
  const item = hit.interaction;
  return h(
    "a",
    { class: "card hit", href: linkTo(item.conversation_id) },
    h("b", {}, excerpt(hit, "input")),
    h("span", {}, item.error ?? item.withheld ?? excerpt(hit, "response")),
    h("small", { class: "muted" }, badge(item.status), ` ${item.conversation_id} · ${item.agent || "no agent"} · ${ago(item.time)}`),
  );
}

export async function search({ view, signal }, parameters) {
  const [q, only] = [parameters.get("q") ?? "", parameters.get("only") ?? ""];
  const field = h("input", { type: "search", value: q, maxlength: 500, placeholder: "Words in a question or an answer", "aria-label": "Search history" });
  const options = Object.entries(FILTERS).map(([value, label]) => h("option", { value, selected: value === only }, label));
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = `#/search?${new URLSearchParams({ q: field.value, only: filter.value })}`;
  };
  const filter = h("select", { "aria-label": "Show", onchange: onsubmit }, options);
  const [results, more] = [h("div", { class: "stack" }), h("div", { class: "earlier" })];
  async function load(next_token) {
    const page = await get("v1/search", { q, next_token, ...Object.fromEntries(new URLSearchParams(only)) }, signal);
    results.append(...page.hits.map(result));
    const nothing = !results.childElementCount && empty("No turn matches", "Try fewer words, or show all turns.");
    show(more, nothing, page.next_token && button("Show more", () => load(page.next_token)));
  }
  const form = h("form", { class: "row", role: "search", onsubmit }, field, filter, h("button", { class: "primary" }, "Search"));
  show(view, h("header", { class: "bar" }, h("h1", {}, "Search")), h("div", { class: "scroll" }, h("div", { class: "page stack" }, form, results, more)));
  field.focus();
  await load();
}
