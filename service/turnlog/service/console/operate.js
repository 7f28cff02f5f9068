// The store's status, for operators.

import { get, poll } from "./api.js";
import { ago, badge, counted, duration, empty, h, show, table } from "./dom.js";

const figure = (value, label) => h("div", { class: "card figure" }, h("b", {}, value.toLocaleString()), h("span", { class: "muted" }, label));
const section = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), content);

function report(status) {
  const { rebuild, indices, latest_rejections: rejections } = status;
  const roles = ["writer", "projector"].map((role) => {
    const { waiting, oldest_seconds, stalled, down, problem } = status[role];
    return [role, waiting, waiting ? duration(oldest_seconds) : "–", [down || stalled ? badge(down ? "down" : "stalled", "failed") : badge("ok"), " ", problem]];
  });
  const agents = Object.entries(status.agents).map(([name, lag]) => {
    const state = [lag.unserved && badge("no live process", "failed"), " ", lag.oldest];
    return [`agent ${name}`, lag.open_questions, duration(lag.oldest_seconds), state];
  });
  return [
    h(
      "div",
      { class: "row" },
      figure(status.open_questions, "open questions"),
      figure(status.live_topics, "live conversations"),
      figure(status.parked_conversations, "parked conversations"),
      figure(status.shards, "shards"),
    ),
    section("Lag", table(["Role", "Waiting", "Oldest", "State"], [...roles, ...agents]), h("p", { class: "muted" }, `Live agents: ${status.live_agents.join(", ") || "none"}`)),
    section(
      "Indices",
      h("p", { class: "muted" }, `${counted(indices.unindexed, "conversation")} not wholly indexed, ${counted(indices.mended, "document")} mended.`),
      indices.examples.map((example) => h("p", { class: "notice bad" }, example)),
    ),
    section(
      "Rebuild",
      rebuild
        ? [h("progress", { value: rebuild.conversations, max: rebuild.total || 1 }), `${rebuild.conversations.toLocaleString()} of ${counted(rebuild.total, "conversation")} in ${duration(rebuild.seconds)}`]
        : h("p", { class: "muted" }, "None is under way. Start one with ", h("code", {}, "turnlog rebuild"), "."),
    ),
    section(
      "Rejections",
      rejections.length
        ? table(["When", "Conversation", "Code", "Reason"], rejections.map((each) => [ago(each.time), each.conversation_id, badge(each.code, "failed"), each.reason]))
        : h("p", { class: "muted" }, "Nothing has been refused lately."),
    ),
  ];
}

export function operate({ view, signal }) {
  const page = h("div", { class: "page stack" });
  show(view, h("header", { class: "bar" }, h("h1", {}, "Operate")), h("div", { class: "scroll", tabindex: 0 }, page));
  poll(2000, signal, () =>
    get("v1/status", {}, signal).then(
      (status) => show(page, report(status)),
      (error) => show(page, empty("The status cannot be shown", error.message)),
    ),
  );
}
