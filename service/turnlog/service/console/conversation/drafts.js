// What is typed and attached but not yet sent. Each conversation has its own draft, which outlives a reload.

import { randomId } from "../server/api.js";
import { Storage } from "../server/storage.js";
import { upload } from "./attachments.js";

// Stands for the conversation that the next first question will begin.
export const NEW = "";

// It dispatches "change" when a draft's files change.
export class Drafts extends EventTarget {
  #kept;
  #uploads = new Set();

  constructor(owner) {
    super();
    this.#kept = new Storage(sessionStorage, "drafts", owner);
  }

  // The draft for NEW has its conversation's id already, since a file is stored under that.
  get(id) {
    return this.#kept.get(id) ?? { conversationId: id || randomId(), text: "", attachments: [] };
  }

  update(id, change) {
    this.#kept.set(id, { ...this.get(id), ...change });
  }

  delete(id) {
    this.#kept.delete(id);
  }

  // For a conversation that is deleted. The draft for NEW keeps its text, but its files were stored there.
  forget(id) {
    this.delete(id);
    if (this.get(NEW).conversationId === id) this.update(NEW, { conversationId: randomId(), attachments: [] });
  }

  // Those that are under way, or have failed and hold a `problem`.
  uploadsIn(id) {
    return [...this.#uploads].filter((each) => each.id === id);
  }

  async attach(id, file) {
    const pending = { id, name: file.name, stop: new AbortController() };
    this.update(id, {});
    this.#uploads.add(pending);
    this.#changed();
    try {
      const stored = await upload(this.get(id).conversationId, file, pending.stop.signal);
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
