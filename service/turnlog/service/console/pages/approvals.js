// What agents wait to have approved, and deciding it.

import { get, writer } from "../server/api.js";
import { caller } from "../server/caller.js";
import { address, conversationAddress, go, numberOf } from "../ui/addresses.js";
import { button, select } from "../ui/controls.js";
import { h, patch, show } from "../ui/dom.js";
import { liveView } from "../ui/lists.js";
import { badge, empty, json, notice, page } from "../ui/parts.js";
import { ago, capitalised, joined, words } from "../ui/text.js";

const STATUSES = ["pending", "approved", "rejected", "expired", "cancelled", "all"];
const TONES = { approved: "ok", rejected: "failed", pending: "running" };
const PAGE = 50;

const pathOf = (id) => `v1/approvals/${encodeURIComponent(id)}`;

// One line, for a card here and for the turn that asked.
export function approvalState(approval) {
  const expiry = approval.expires_at && new Date(approval.expires_at);
  const status = approval.status === "pending" && expiry && expiry <= Date.now() ? "expired" : approval.status;
  const waiting =
    status === "pending" && `The ${approval.decider} must decide${expiry ? ` by ${expiry.toLocaleString()}` : ""}.`;
  const decided = approval.decided_by && `By ${approval.decided_by}${approval.reason ? `: ${approval.reason}` : "."}`;
  return [badge(status, TONES[status] ?? "warning"), " ", waiting || decided];
}

function card(approval, decide) {
  const { approval_id: id, conversation_id: conversationId } = approval;
  const isMine = approval.decider === "staff" ? caller.me.role === "staff" : caller.owns(approval);
  const controls = [
    h("input", {
      maxlength: 2000,
      dir: "auto",
      placeholder: "A reason, which the agent is told",
      "aria-label": "Reason",
    }),
    button("Approve", () => decide(id, "approve"), { class: "primary" }),
    button("Reject", () => decide(id, "reject")),
  ];
  const turn = h("a", { href: conversationAddress(conversationId, numberOf(id)) }, conversationId);
  return h(
    "article",
    { class: "card stack", "aria-label": `Approval ${id}`, "data-key": id, tabindex: -1 },
    h(
      "small",
      { class: "muted text" },
      turn,
      " · ",
      joined(approval.owner, approval.agent, ago(approval.requested_at)),
    ),
    approval.input && words("p", { class: "text" }, approval.input),
    approval.calls.map((each) =>
      h("div", {}, h("b", { class: "text" }, each.tool), !approval.withheld && json(each.arguments)),
    ),
    approval.withheld && notice(`The arguments are withheld. ${approval.withheld}`),
    h("p", { class: "text" }, approvalState(approval)),
    approval.status === "pending" && isMine && h("div", { class: "row", "data-key": "controls" }, controls),
  );
}

export function approvals({ view, signal }, parameters) {
  const status = parameters.get("status") ?? "pending";
  const list = h("div", { class: "stack", tabindex: -1 });
  // Cards are only ever added, at the end, so that none moves under a click.
  const shown = new Map();
  const write = writer();
  let [pages, hasMore] = [1, false];

  function draw() {
    const nothing =
      !shown.size && empty("Nothing here", "An approval appears when an agent calls a tool that needs one.");
    const more = hasMore && h("div", { class: "more", "data-key": "more" }, button("Show more", showMore));
    patch(
      list,
      [...shown.values()].map((approval) => card(approval, decide)),
      nothing,
      more,
    );
  }

  function take(approval) {
    // A decision is final, and a list that was on its way may not have it yet.
    const known = shown.get(approval.approval_id);
    if (!known || known.status === "pending") shown.set(approval.approval_id, approval);
  }

  async function refetch(id) {
    try {
      take(await get(pathOf(id), {}, signal));
    } catch (error) {
      if (error.status !== 404) throw error;
      shown.delete(id);
    }
  }

  async function decide(id, decision) {
    const reason = [...list.children].find((each) => each.dataset.key === id).querySelector("input").value;
    try {
      take(await write("POST", pathOf(id), { decision, reason }));
    } catch (error) {
      if (error.status === 409) await refetch(id);
      throw error;
    } finally {
      draw();
    }
  }

  async function refresh() {
    const listed = new Set();
    let token = null;
    for (let count = 0; count < pages && (token || !count); count++) {
      const reply = await get("v1/approvals", { status, next_token: token, max_results: PAGE }, signal);
      for (const approval of reply.approvals) {
        take(approval);
        listed.add(approval.approval_id);
      }
      token = reply.next_token;
    }
    hasMore = Boolean(token);
    // One that has left the list was decided by someone else, or has expired.
    for (const [id, approval] of [...shown]) if (approval.status === "pending" && !listed.has(id)) await refetch(id);
    draw();
  }

  function showMore() {
    pages++;
    return refresh();
  }

  const choices = Object.fromEntries(STATUSES.map((value) => [value, capitalised(value)]));
  const filter = select("Show", choices, status, (value) => go(address("approvals", { status: value })));
  show(view, page("Approvals", filter, liveView(list, 3000, signal, refresh)));
}
