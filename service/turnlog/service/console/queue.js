// For staff: the conversations that wait for a person, and the page on which one is answered.

import { call, conversationPath, follow, get, poll, randomId } from "./api.js";
import { ago, askUser, badge, button, counted, empty, h, reporting, show } from "./dom.js";
import { Transcript } from "./transcript.js";

const PAGE = 100;

function ticketCard(ticket) {
  const facts = [ticket.owner, ticket.handed_by && `from ${ticket.handed_by}`, ticket.waiting_since && `${counted(ticket.num_waiting, "message")}, since ${ago(ticket.waiting_since)}`];
  return h(
    "a",
    { class: "card hit", href: `#/queue/${encodeURIComponent(ticket.conversation_id)}` },
    h("div", { class: "row" }, h("b", {}, ticket.name || ticket.conversation_id), ticket.claimed_by && badge(`claimed by ${ticket.claimed_by}`, "running")),
    h("small", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    ticket.waiting.map((message) => h("p", { class: "text" }, message.text.slice(0, 300))),
    ticket.note && h("p", { class: "notice" }, ticket.note),
  );
}

export function queue({ view, signal }, query) {
  const [held, page] = [query.has("held"), h("div", { class: "page stack" })];
  const tab = (label, href, isCurrent) => h("a", { href, "aria-current": isCurrent && "page" }, label);
  const tabs = h("nav", { class: "tabs", "aria-label": "View" }, tab("Waiting", "#/queue", !held), tab("All with staff", "#/queue?held", held));
  show(view, h("header", { class: "bar" }, h("div", {}, h("h1", {}, "Queue")), tabs), h("div", { class: "scroll", tabindex: 0 }, page));
  let drawn;
  function draw({ tickets, next_token: more }) {
    const cards = tickets.map(ticketCard);
    // Drawing again would take the focus from a link.
    if (drawn === (drawn = JSON.stringify(cards.map((card) => [card.href, card.textContent])))) return;
    const nothing = !cards.length && empty(held ? "No conversation is with staff" : "Nobody is waiting", "Conversations come here when an assistant hands them to the agent “human”.");
    show(page, cards, nothing, more && h("p", { class: "muted" }, `These are the first ${PAGE}.`));
  }
  const fail = (error) => ((drawn = null), show(page, empty("The queue cannot be shown", error.message)));
  poll(5000, signal, () => get("v1/queue", { held, max_results: PAGE }, signal).then(draw, fail));
}

export async function ticket({ view, signal }, id, me) {
  const path = `v1/queue/${encodeURIComponent(id)}`;
  const [controls, link] = [h("div", { class: "row" }), h("span", { role: "status", class: "muted" })];
  // The version comes first, so that the stream repeats a change rather than skips it.
  const metadata = await get(conversationPath(id), {}, signal);
  const state = await get(path, {}, signal);
  const [note, transcript] = [h("div", { class: "unsent" }), new Transcript(id, null, signal)];
  // A reply answers only what its writer has been shown. Its key makes a second try harmless.
  let [seen, draft] = [metadata.version, null];

  function describe({ claimed_by: holder, is_with_staff: isHeld, note: said }) {
    const act = (action, body) => call("POST", `${path}/${action}`, { body });
    const isOthers = holder && holder !== me.owner;
    async function takeOver() {
      if (!isOthers || (await askUser("Take it over?", `${holder} has claimed this conversation.`, "Take it"))) await act("claim", { force: Boolean(isOthers) });
    }
    async function handBack() {
      const agent = await askUser("Hand back", "To which agent? Leave it empty for the last one that had it.", "Hand back", "");
      if (agent === null) return;
      const { notice } = await act("hand-back", { agent: agent.trim() });
      if (notice) throw new Error(`It was handed back, but ${notice}`);
    }
    show(
      controls,
      holder && badge(`claimed by ${holder}`, "running"),
      holder === me.owner ? button("Release", () => act("release")) : button(isHeld && !holder ? "Claim" : "Take over", takeOver),
      isHeld && !isOthers && button("Hand back", handBack),
    );
    show(note, said && h("p", { class: "notice" }, said));
  }

  async function send(event) {
    event.preventDefault();
    const text = field.value;
    if (!text.trim()) return;
    if (draft?.text !== text) draft = { text, key: randomId() };
    await call("POST", `${path}/reply`, { body: { text, through: seen }, headers: { "Idempotency-Key": draft.key } });
    if (field.value === text) field.value = "";
    draft = null;
  }

  function onEvent(event) {
    if (event.type === "delete") return show(view, empty("This conversation was deleted"));
    seen = event.number ?? seen;
    transcript.take(event);
    if (event.type === "assignment") get(path, {}, signal).then(describe, () => {});
  }

  const field = h("textarea", { rows: 1, placeholder: "Reply to the customer", "aria-label": "Reply" });
  field.addEventListener("keydown", reporting((event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event)));
  const form = h("form", { class: "composer", onsubmit: reporting(send) }, field, h("button", { class: "primary" }, "Reply"));
  const title = h("div", {}, h("h1", {}, metadata.name || id), h("p", { class: "muted" }, metadata.owner));
  describe(state);
  show(view, h("header", { class: "bar" }, title, link, controls), transcript.element, note, form);
  await transcript.load();
  field.focus();
  follow(id, metadata.version, signal, onEvent, (reason) => show(link, reason && [badge("reconnecting", "cancelled"), " ", reason]));
}
