// What is typed and attached but not yet sent. Each conversation has its own draft, which outlives a reload.

import { randomId } from "../server/api.js";
import { Storage } from "../server/storage.js";
import { h } from "../ui/dom.js";
import { words } from "../ui/text.js";
import { upload } from "./attachments.js";

// Stands for the conversation that the next first question will begin.
export const NEW = "";

// For the page of a conversation that is gone: its draft is no longer kept, but can still be copied.
export const lastDraft = (text) =>
  text?.trim() && ["You had not sent this:", h("br"), words("span", { class: "text" }, text)];

// It dispatches "change" when a draft's files change.
export class Drafts extends EventTarget {
  #kept;
  #uploads = new Set();

  constructor(owner) {
    super();
    this.#kept = new Storage(sessionStorage, "drafts", owner);
  }

  get(id) {
    return this.#kept.get(id) ?? { text: "", attachments: [] };
  }

  // The draft for NEW keeps an id only once a file is stored under it: a duplicated tab has a copy of each draft, and
  // must not begin the same conversation.
  conversationOf(id) {
    return id || this.get(NEW).conversationId || randomId();
  }

  update(id, change) {
    this.#kept.set(id, { ...this.get(id), ...change });
  }

  delete(id) {
    this.#kept.delete(id);
  }

  // For a conversation that is deleted. The draft for NEW keeps its text, but its files were stored there.
  forget(id) {
    for (const pending of this.#uploads) if (pending.conversationId === id) this.giveUp(pending);
    this.delete(id);
    if (this.get(NEW).conversationId === id) this.update(NEW, { conversationId: null, attachments: [] });
  }

  // Those that are under way, or have failed and hold a `problem`.
  uploadsIn(id) {
    return [...this.#uploads].filter((each) => each.id === id);
  }

  async attach(id, file) {
    const conversationId = this.conversationOf(id);
    const pending = { id, conversationId, name: file.name, stop: new AbortController() };
    this.update(id, { conversationId });
    this.#uploads.add(pending);
    this.#changed();
    try {
      const stored = await upload(conversationId, file, pending.stop.signal);
      this.update(id, { attachments: [...this.get(id).attachments, stored] });
      this.#uploads.delete(pending);
    } catch (error) {
      pending.problem = error.message;
    }
    this.#changed();
  }

  detach(id, place) {
    this.update(id, { attachments: this.get(id).attachments.toSpliced(place, 1) });
    this.#changed();
  }

  giveUp(pending) {
    pending.stop.abort();
    this.#uploads.delete(pending);
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
