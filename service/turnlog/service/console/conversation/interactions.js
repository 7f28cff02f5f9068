// The interactions that are loaded, kept current from the stream's events. It knows nothing of the screen.

import { numberOf } from "../ui/addresses.js";

function begunBy(event) {
  const own =
    event.type === "question" ? { input: event.text, response: "", status: "pending" } : { status: "recorded" };
  const times = { time: event.occurred_at, update_time: event.occurred_at };
  return {
    sources: [],
    flags: [],
    ...event,
    ...own,
    ...times,
    withheld: event.extensions?.withheld,
    version: event.number,
  };
}

function outcomeOf(event) {
  const { status, text = "", sources = [], flags = [], rewritten_query } = event;
  const error = status === "failed" ? event.reason : null;
  const withheld = event.extensions?.withheld;
  return { status, response: text, sources, flags, rewritten_query, error, withheld, update_time: event.occurred_at };
}

// What an event changes of the open question that it is about.
function changeOf(event, asked) {
  if (event.type === "fragment") return { response: asked.response + event.text };
  if (event.type === "discard") return { response: "" };
  if (event.type === "handoff") return { agent: event.to };
  if (event.type === "cancel") return { cancel_requested: true };
  return event.status ? outcomeOf(event) : {};
}

export class Interactions {
  #items = new Map();
  #unplaced = []; // Events about interactions on pages that are not loaded.
  #onChange;
  #refetch;
  // False while later pages are not loaded, since a new interaction would then follow a gap.
  reachesTheEnd = true;

  // `onChange` gets the number of each that came, changed or went. `refetch` gets one that an event does not tell all of.
  constructor(onChange, refetch) {
    [this.#onChange, this.#refetch] = [onChange, refetch];
  }

  get size() {
    return this.#items.size;
  }

  get(number) {
    return this.#items.get(number);
  }

  // The numbers of the open questions, in order.
  open() {
    const pending = [...this.#items.values()].filter((item) => item.status === "pending");
    return pending.map((item) => item.number).sort((a, b) => a - b);
  }

  addPage(items) {
    for (const item of items) if (!this.#items.has(item.number)) this.#put(item);
    for (const event of this.#unplaced.splice(0)) this.take(event);
  }

  // A fresh copy from the server, which has none of the fragments.
  update(item) {
    const known = this.#items.get(item.number);
    if (!known || item.version < known.version) return;
    this.#put(item.status === "pending" ? { ...item, response: known.response } : item);
  }

  take(event) {
    if (event.type === "step") return;
    if (event.question_id) this.#continue(event);
    else if (event.type === "question" || (event.type === "interaction" && !event.parent_id)) this.#begin(event);
    else if (event.type === "decision") this.#outdate(numberOf(event.approval_id));
    else if (event.type === "amend_interaction" || event.type === "feedback") this.#outdate(event.interaction_number);
    else if (event.type === "retract") this.#remove([event.interaction_number]);
    else if (event.type === "clear") this.#remove([...this.#items.keys()].filter((number) => number < event.number));
  }

  #begin(event) {
    if (this.#items.has(event.number)) return;
    if (!this.reachesTheEnd) return this.#unplaced.push(event);
    this.#put(begunBy(event));
    if (event.attachments?.length) this.#outdate(event.number);
  }

  #continue(event) {
    const asked = [...this.#items.values()].findLast((item) => item.event_id === event.question_id);
    if (!asked) return this.#unplaced.push(event);
    const isOpen = asked.status === "pending";
    if (isOpen) this.#put({ ...asked, ...changeOf(event, asked), version: Math.max(asked.version, event.number ?? 0) });
    const mayChangeApproval = isOpen ? event.flags?.includes("awaiting_approval") : event.type === "cancel";
    const lacksFiles = isOpen && event.status && asked.attachments?.some((each) => !each.attachment_id);
    if (mayChangeApproval || lacksFiles) this.#outdate(asked.number);
  }

  #outdate(number) {
    if (this.#items.has(number)) this.#refetch(this.#items.get(number));
  }

  #put(item) {
    this.#items.set(item.number, item);
    this.#onChange(item.number);
  }

  #remove(numbers) {
    for (const number of numbers) if (this.#items.delete(number)) this.#onChange(number);
  }
}
