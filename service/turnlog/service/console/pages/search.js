// Search over one's history.

import { feedbackBadge, feedbackComment } from "../conversation/feedback.js";
import { get } from "../server/api.js";
import { caller } from "../server/caller.js";
import { address, conversationAddress, go } from "../ui/addresses.js";
import { form, select } from "../ui/controls.js";
import { h, show } from "../ui/dom.js";
import { excerpt } from "../ui/excerpt.js";
import { pagedList } from "../ui/lists.js";
import { markdown } from "../ui/markdown.js";
import { badge, empty, notice, page } from "../ui/parts.js";
import { ago, joined, words } from "../ui/text.js";

const FILTERS = {
  "": "All turns",
  "max_score=-0.01": "Rated bad",
  "min_score=0.01": "Rated good",
  "status=failed": "Failed",
  "flag=out_of_plans": "Out of plans",
  "flag=no_support": "Nothing found",
  "status=cancelled": "Cancelled",
};

function result({ interaction: item, highlights, conversation_name: name }) {
  const matched = (field, element) =>
    excerpt(
      element,
      highlights.filter((each) => each.field === field),
    );
  const question = matched("input", words("b", {}, item.input || "(no question)"));
  return h(
    "article",
    { class: "card hit", "data-key": item.interaction_id },
    h("a", { href: conversationAddress(item.conversation_id, item.number) }, question),
    item.response && matched("response", markdown(item.response)),
    item.error && matched("error", words("p", { class: "notice bad" }, item.error)),
    item.withheld && notice(`Withheld. ${item.withheld}`),
    feedbackComment(item),
    h(
      "footer",
      {},
      item.withheld ? badge("withheld", "warning") : badge(item.status),
      item.feedback && feedbackBadge(item.feedback),
      words("span", { class: "where" }, name || item.conversation_id),
      h("span", {}, joined(!caller.owns(item) && item.owner, item.agent, ago(item.time))),
    ),
  );
}

export async function search({ view, signal }, parameters) {
  const [q, only] = [parameters.get("q") ?? "", parameters.get("only") ?? ""];
  const placeholder = "Words in a question, an answer or a failure";
  const field = h("input", {
    type: "search",
    value: q,
    maxlength: 500,
    dir: "auto",
    placeholder,
    "aria-label": "Search history",
  });
  const submit = () => go(address("search", { q: field.value, only: filter.value }));
  const filter = select("Show", FILTERS, only, submit);
  const results = pagedList({
    async fetchPage(token) {
      const query = { q, next_token: token, ...Object.fromEntries(new URLSearchParams(only)) };
      const { hits, next_token } = await get("v1/search", query, signal);
      return { items: hits, token: next_token };
    },
    idOf: (hit) => hit.interaction.interaction_id,
    draw: (hits) => (hits.length ? hits.map(result) : empty("No turn matches", "Try fewer words, or show all turns.")),
  });
  const controls = form(
    { class: "row", role: "search" },
    submit,
    field,
    filter,
    h("button", { class: "primary" }, "Search"),
  );
  show(view, page("Search", null, controls, results.element));
  field.focus();
  field.setSelectionRange(q.length, q.length);
  await results.load();
}
