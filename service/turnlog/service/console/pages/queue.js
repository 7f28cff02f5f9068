// For staff: the conversations that wait for a person.

import { titleOf } from "../conversation/header.js";
import { get } from "../server/api.js";
import { address, ticketAddress } from "../ui/addresses.js";
import { h, patch, show } from "../ui/dom.js";
import { liveView } from "../ui/lists.js";
import { badge, empty, muted, page, tabs } from "../ui/parts.js";
import { ago, clipped, counted, joined, words } from "../ui/text.js";

const PAGE = 100;

function card(ticket) {
  const waiting =
    ticket.waiting_since && `${counted(ticket.num_waiting, "message")}, the first ${ago(ticket.waiting_since)}`;
  return h(
    "article",
    { class: "card hit", "data-key": ticket.conversation_id },
    h("a", { href: ticketAddress(ticket.conversation_id) }, words("b", {}, titleOf(ticket))),
    ticket.waiting.map((message) => words("p", { class: "text" }, clipped(message.text, 300))),
    ticket.note && words("p", { class: "notice" }, ticket.note),
    h(
      "footer",
      {},
      ticket.claimed_by && badge(`claimed by ${ticket.claimed_by}`, "running"),
      joined(ticket.owner, ticket.handed_by && `from ${ticket.handed_by}`, waiting),
    ),
  );
}

export function queue({ view, signal }, parameters) {
  const held = parameters.has("held");
  const list = h("div", { class: "stack", tabindex: -1 });
  const why = "Conversations come here when an assistant hands them to the agent “human”.";

  async function refresh() {
    const { tickets, next_token: more } = await get("v1/queue", { held, max_results: PAGE }, signal);
    const nothing = !tickets.length && empty(held ? "No conversation is with staff" : "Nobody is waiting", why);
    patch(list, tickets.map(card), nothing, more && muted(`These are the first ${PAGE}.`));
  }

  const links = { Waiting: address("queue"), "All with staff": address("queue", { held: true }) };
  show(view, page("Queue", tabs(links, held ? "All with staff" : "Waiting"), liveView(list, 5000, signal, refresh)));
}
