// One interaction: its question, its answer so far, and what can be done with it.

import { approvalState } from "../pages/approvals.js";
import { writeNote } from "../pages/notes.js";
import { call, interactionPath } from "../server/api.js";
import { caller } from "../server/caller.js";
import { address } from "../ui/addresses.js";
import { quietButton } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { markdown } from "../ui/markdown.js";
import { badge } from "../ui/parts.js";
import { duration, joined, words } from "../ui/text.js";
import { attachmentList } from "./attachments.js";
import { feedbackBadge, feedbackComment, ratingButtons } from "./feedback.js";
import { inspect } from "./inspect.js";
import { sourcesOf } from "./sources.js";

// A question that is longer scrolls, so the keyboard must reach it.
const isLong = (text) => text.length > 400 || text.split("\n").length > 12;
const isUnserved = (item) => item.status === "pending" && !item.response && caller.misses(item.agent);

function progress(item, place) {
  if (item.cancel_requested) return badge("cancelling", "warning");
  if (item.agent === "human") return badge("waiting for staff", "warning");
  if (place > 0) return badge(`queued, ${place} ahead`, "pending");
  return isUnserved(item) ? badge("waiting for its agent", "warning") : badge("answering", "running");
}

function notices(item, place) {
  const note = (key, kind, ...content) => h("p", { class: kind, "data-key": key }, content);
  const unserved = `No running process is known to serve the agent “${item.agent}”. Start it, or cancel and ask another.`;
  const toApprovals =
    item.approval?.status === "pending" && h("a", { href: address("approvals") }, "See what is asked");
  return [
    item.withheld && note("withheld", "notice", `Withheld. ${item.withheld}`),
    item.approval && note("approval", "muted text", approvalState(item.approval), " ", toApprovals),
    item.error && note("error", "notice bad", item.error),
    place === 0 && isUnserved(item) && note("unserved", "notice", unserved),
  ];
}

function footer(item, place, { fork, update }) {
  const isOpen = item.status === "pending";
  const seconds = (new Date(item.update_time) - new Date(item.time)) / 1000;
  const flags = item.flags.filter((flag) => !(item.approval && flag === "awaiting_approval"));
  const badges = [
    isOpen ? progress(item, place) : item.status !== "answered" && badge(item.status),
    flags.map((flag) => badge(flag, "flag")),
    item.feedback && feedbackBadge(item.feedback),
  ];
  const facts = joined(item.agent, item.status === "answered" && duration(seconds));
  const cancel = () => call("POST", `${interactionPath(item.interaction_id)}/cancel`);
  return h(
    "footer",
    {},
    badges,
    h("time", { datetime: item.time, title: new Date(item.time).toLocaleString() }, facts),
    isOpen ? quietButton("Cancel", cancel) : ratingButtons(item, update),
    !isOpen && caller.owns(item) && quietButton("Note", () => writeNote([item.interaction_id])),
    !caller.isCustomer && quietButton("Inspect", () => inspect(item)),
    !isOpen && fork && quietButton("Fork here", () => fork(item.number)),
  );
}

// `place` counts the open questions before this one. `actions` has `update`, and `fork` where that is allowed.
export function turn(item, place, actions) {
  const sources = sourcesOf(item);
  const wasRewritten = item.rewritten_query && item.rewritten_query !== item.input;
  return h(
    "article",
    { class: "turn", "data-status": item.status, "data-number": item.number },
    item.input &&
      words("p", { class: "question text", "data-key": "question", tabindex: isLong(item.input) && 0 }, item.input),
    attachmentList(item),
    wasRewritten &&
      h("p", { class: "rewritten", "data-key": "query" }, "Searched for ", words("q", {}, item.rewritten_query)),
    item.response && markdown(item.response, sources.cite),
    notices(item, place),
    sources.list,
    footer(item, place, actions),
    feedbackComment(item),
  );
}
