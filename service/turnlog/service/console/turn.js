// One interaction: its question, its answer so far, and what can be done with it.

import { call, caller } from "./api.js";
import { approvalState } from "./approvals.js";
import { badge, button, dialog, duration, h } from "./dom.js";
import { inspect } from "./inspect.js";
import { markdown } from "./markdown.js";

function openPassage(source, number) {
  const where = [`${source.index} / ${source.document_id}`, source.score != null && `score ${source.score.toFixed(2)}`];
  const about = h("p", { class: "muted" }, where.filter(Boolean).join(" · "));
  const text = [source.text, source.attributes?.columns].filter(Boolean).join("\n\n");
  dialog(`[${number}] ${source.title || source.document_id}`, h("div", { class: "body" }, about, h("p", { class: "text" }, text)));
}

function rating(item) {
  const rate = (label, score) => {
    const give = () => call("POST", `v1/interactions/${item.interaction_id}/feedback`, { body: { score } });
    return button(label, give, { class: "quiet" });
  };
  const given = item.feedback && badge(`rated ${item.feedback.score}`, item.feedback.score < 0 ? "failed" : "answered");
  const isOwn = caller.isCustomer || item.owner === caller.owner;
  return [given, item.feedback?.comment && h("q", {}, item.feedback.comment), isOwn && [rate("Good", 1), rate("Bad", -1)]];
}

function progress(item, place) {
  if (item.cancel_requested) return badge("cancelling", "cancelled");
  if (item.agent === "human") return badge("waiting for staff", "cancelled");
  return place === 0 ? badge("answering", "running") : badge(`queued, ${place} ahead`, "pending");
}

// `place` counts the open questions before this one.
export function turn(item, place, fork) {
  const sources = item.sources.filter((source) => !source.attributes?.inherited);
  const opener = (label, number, kind) =>
    button(label, () => openPassage(sources[number - 1], number), { class: kind, "aria-label": `Source ${number}` });
  const cite = (number) => (sources[number - 1] ? opener(String(number), number, "cite") : null);
  const isOpen = item.status === "pending";
  const seconds = (new Date(item.update_time) - new Date(item.time)) / 1000;
  const wasRewritten = item.rewritten_query && item.rewritten_query !== item.input;
  return h(
    "article",
    { class: "turn", "data-status": item.status, "data-number": item.number },
    item.input && h("p", { class: "question text" }, item.input),
    wasRewritten && h("p", { class: "rewritten" }, "Searched for ", h("q", {}, item.rewritten_query)),
    item.response && markdown(item.response, cite),
    item.withheld && h("p", { class: "notice" }, `Withheld. ${item.withheld}`),
    item.approval && h("p", { class: "muted text" }, approvalState(item.approval), " ", item.approval.status === "pending" && h("a", { href: "#/approvals" }, "See what is asked")),
    item.error && h("p", { class: "notice bad" }, item.error),
    sources.length > 0 &&
      h("div", { class: "sources" }, sources.map((source, at) => opener([h("b", {}, at + 1), source.title || source.document_id], at + 1, "source"))),
    h(
      "footer",
      {},
      isOpen ? progress(item, place) : item.status !== "answered" && badge(item.status),
      item.flags.filter((flag) => !(item.approval && flag === "awaiting_approval")).map((flag) => badge(flag, "flag")),
      h("span", { title: new Date(item.time).toLocaleString() }, [item.agent, item.status === "answered" && duration(seconds)].filter(Boolean).join(" · ")),
      isOpen && button("Cancel", () => call("POST", `v1/interactions/${item.interaction_id}/cancel`), { class: "quiet" }),
      !isOpen && rating(item),
      !caller.isCustomer && button("Inspect", () => inspect(item), { class: "quiet" }),
      !isOpen && fork && !caller.isCustomer && button("Fork here", () => fork(item.number), { class: "quiet" }),
    ),
  );
}
