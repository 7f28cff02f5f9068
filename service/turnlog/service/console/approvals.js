// What agents wait to have approved, and deciding it.

import { call, get, poll } from "./api.js";
import { ago, badge, button, empty, h, json, linkTo, show } from "./dom.js";

const STATUSES = ["pending", "approved", "rejected", "expired", "cancelled", "all"];
const TONES = { approved: "ok", rejected: "failed", pending: "running" };
const PAGE = 50;

// One line, for a card here and for the turn that asked.
export function approvalState(approval) {
  const expiry = approval.expires_at && new Date(approval.expires_at);
  const status = approval.status === "pending" && expiry && expiry <= Date.now() ? "expired" : approval.status;
  const waiting = status === "pending" && `The ${approval.decider} must decide${expiry ? ` by ${expiry.toLocaleString()}` : ""}.`;
  const decided = approval.decided_by && `By ${approval.decided_by}${approval.reason ? `: ${approval.reason}` : "."}`;
  return [badge(status, TONES[status] ?? "cancelled"), " ", waiting || decided];
}

function card(approval, me) {
  const element = h("article", { class: "card stack", "aria-label": `Approval ${approval.approval_id}` });
  const path = `v1/approvals/${approval.approval_id}`;
  const reason = h("input", { maxlength: 2000, placeholder: "A reason, which the agent is told", "aria-label": "Reason" });
  const decide = (decision) => async () => {
    try {
      draw(await call("POST", path, { body: { decision, reason: reason.value } }));
    } catch (error) {
      if (error.status === 409) draw(await get(path));
      throw error;
    }
  };
  function draw(shown) {
    const mayDecide = shown.status === "pending" && (shown.decider === "staff" ? me.role === "staff" : shown.owner === me.owner);
    show(
      element,
      h("small", { class: "muted text" }, h("a", { href: linkTo(shown.conversation_id) }, shown.conversation_id), ` · ${shown.owner} · ${shown.agent} · ${ago(shown.requested_at)}`),
      shown.input && h("p", { class: "text" }, shown.input),
      shown.calls.map((each) => h("div", {}, h("b", { class: "text" }, each.tool), !shown.withheld && json(each.arguments))),
      shown.withheld && h("p", { class: "notice" }, `The arguments are withheld. ${shown.withheld}`),
      h("p", { class: "text" }, approvalState(shown)),
      mayDecide && h("div", { class: "row" }, reason, button("Approve", decide("approve"), { class: "primary" }), button("Reject", decide("reject"))),
    );
  }
  draw(approval);
  return element;
}

export async function approvals({ view, signal }, parameters, me) {
  const status = parameters.get("status") ?? "pending";
  const options = STATUSES.map((value) => h("option", { value, selected: value === status }, value[0].toUpperCase() + value.slice(1)));
  const filter = h("select", { "aria-label": "Show", onchange: () => (location.hash = `#/approvals?status=${filter.value}`) }, options);
  const [cards, more, seen] = [h("div", { class: "stack" }), h("div", { class: "earlier" }), new Set()];
  let lastToken = null;
  // Cards are only ever added, at the end, so that none moves under a click.
  async function load(next_token) {
    const page = await get("v1/approvals", { status, next_token, max_results: PAGE }, signal);
    for (const approval of page.approvals.filter((each) => !seen.has(each.approval_id))) {
      seen.add(approval.approval_id);
      cards.append(card(approval, me));
    }
    lastToken = next_token;
    const nothing = !seen.size && empty("Nothing here", "An approval appears when an agent calls a tool that needs one.");
    show(more, nothing, page.next_token && button("Show more", () => load(page.next_token)));
  }
  show(view, h("header", { class: "bar" }, h("div", {}, h("h1", {}, "Approvals")), filter), h("div", { class: "scroll" }, h("div", { class: "page stack" }, cards, more)));
  await load(null);
  poll(3000, signal, () => load(lastToken).catch(() => {}));
}
