// The bar above a conversation: what it is, and renaming, forking and deleting it.

import { call, conversationPath, get, writer } from "../server/api.js";
import { caller } from "../server/caller.js";
import { address, conversationAddress, eventsAddress, go, ticketAddress } from "../ui/addresses.js";
import { button } from "../ui/controls.js";
import { askText, confirm } from "../ui/dialogs.js";
import { h, patch } from "../ui/dom.js";
import { badge, muted, tabs } from "../ui/parts.js";
import { ago, clipped, counted, words } from "../ui/text.js";

export const titleOf = (conversation) => conversation.name || conversation.conversation_id;

// Says why a conversation's stream is broken, for as long as it is.
export function connectionStatus() {
  const element = h("span", { role: "status", class: "muted connection" });
  return { element, onTrouble: (reason) => patch(element, reason && [badge("reconnecting", "warning"), " ", reason]) };
}

// A narrow screen shows them only on request.
export function barActions(...controls) {
  const toggle = button("More", () => (toggle.ariaExpanded = toggle.ariaExpanded !== "true"), {
    class: "toggle",
    "aria-expanded": "false",
  });
  return [toggle, h("div", { class: "actions" }, controls)];
}

export class Header {
  #conversation;
  #context;
  #path;
  #originName = "";
  #write = writer();
  #title = h("div", { class: "title" });
  connection = connectionStatus();

  constructor(conversation, tab, context) {
    const id = conversation.conversation_id;
    [this.#context, this.#path] = [context, conversationPath(id)];
    const isOwn = caller.owns(conversation);
    this.fork = isOwn && !caller.isCustomer ? (through) => this.#fork(through) : null;
    const actions = barActions(
      !caller.isCustomer && tabs({ Turns: conversationAddress(id), Events: eventsAddress(id) }, tab),
      isOwn && button("Rename", () => this.#rename()),
      this.fork && button("Fork", () => this.fork()),
      isOwn && button("Delete", () => this.#delete()),
      !isOwn && button("Answer as staff", () => go(ticketAddress(id))),
    );
    this.element = h("header", { class: "bar" }, this.#title, actions, this.connection.element);
    this.describe(conversation);
    if (conversation.forked_from) this.#nameOrigin();
  }

  describe(conversation) {
    this.#conversation = conversation;
    const { conversation_id: id, name, owner, forked_from: origin, assigned_agent: agent } = conversation;
    const facts = muted(
      counted(conversation.num_interactions, "interaction"),
      origin && [" · forked from ", words("a", { href: conversationAddress(origin) }, this.#originName || origin)],
      !caller.owns(conversation) && ` · ${owner}`,
      agent && ` · with ${agent === "human" ? "staff" : agent}`,
      name && ` · ${id}`,
    );
    patch(this.#title, words("h1", {}, titleOf(conversation)), facts);
  }

  async #nameOrigin() {
    // If it is deleted, its id will do.
    const origin = await get(conversationPath(this.#conversation.forked_from), {}, this.#context.signal).catch(
      () => null,
    );
    this.#originName = origin?.name;
    this.describe(this.#conversation);
  }

  async #fork(through) {
    const name = clipped(`Fork of ${titleOf(this.#conversation)}`, 80);
    const fork = await this.#write("POST", `${this.#path}/fork`, { through, name });
    this.#context.refreshList();
    if (!this.#context.signal.aborted) go(conversationAddress(fork.conversation_id));
  }

  #rename() {
    const perform = async (name) => this.describe(await call("PATCH", this.#path, { body: { name: name.trim() } }));
    askText({
      title: "Rename",
      hint: "The id stays the same.",
      action: "Save",
      value: this.#conversation.name,
      perform,
    });
  }

  #delete() {
    const { conversation_id: id, num_interactions: count, create_time: time, forked_from: origin } = this.#conversation;
    const about = `It began ${ago(time)}, has ${counted(count, "interaction")}, and its id is ${id}.`;
    const kin = origin ? `It is a fork of “${this.#originName || origin}”, which stays.` : "Any forks of it stay.";
    const text = `${about}\n\n${kin}`;
    const perform = async () => {
      await this.#write("DELETE", this.#path);
      this.#context.drafts.forget(id);
      this.#context.outbox.forget(id);
      this.#context.refreshList();
      if (!this.#context.signal.aborted) go(address(""));
    };
    confirm({ title: `Delete “${titleOf(this.#conversation)}”?`, text, action: "Delete for good", perform });
  }
}
