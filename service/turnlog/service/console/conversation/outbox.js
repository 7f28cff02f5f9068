// Questions on their way. Each is kept in the browser until the store has it, and keeps its idempotency key, so sending
// it again never asks twice, even from two tabs. Those of one conversation go one after another, in order.

import { ApiError, call, conversationPath, randomId } from "../server/api.js";
import { Storage } from "../server/storage.js";
import { pause, poll } from "../server/timing.js";
import { clipped } from "../ui/text.js";

const DAY = 86_400_000;
const [FIRST_WAIT, LONGEST_WAIT] = [500, 4000];
const NAME_LENGTH = 60;

// What a conversation is called after its first question.
export const nameFrom = (text) => clipped(text.trim().replace(/\s+/g, " "), NAME_LENGTH);

// It dispatches "change".
export class Outbox extends EventTarget {
  #kept;
  #signal;
  #sending = new Set();
  // By the question's key, so that a trouble goes with its question, whichever tab sends or discards that.
  #troubles = new Map();

  constructor(owner, signal) {
    super();
    this.#kept = new Storage(localStorage, "outbox", owner);
    this.#signal = signal;
    addEventListener("storage", () => this.#changed(), { signal });
    // Those from before a reload, and those that another tab left when it closed.
    poll(LONGEST_WAIT, signal, () => {
      for (const { conversationId: id } of this.#all()) if (!this.troubleIn(id)) this.#send(id);
    });
  }

  // Those that the store is not known to have, in order.
  get unsent() {
    return this.#all().filter((question) => !question.isStored);
  }

  // Why a conversation's questions are held up, if they are.
  troubleIn(conversationId) {
    return this.#troubles.get(this.#firstIn(conversationId)?.key);
  }

  // `title` is what to call the conversation. If it `isFirst`, the conversation is given that name.
  // Says whether the question will outlive a reload.
  add({ conversationId, title, isFirst, body }) {
    const order = Math.max(Date.now(), (this.#all().at(-1)?.order ?? 0) + 1);
    const question = { key: randomId(), conversationId, title, isFirst, body, order, sendBy: Date.now() + DAY };
    const isSafe = this.#kept.set(question.key, question);
    this.#changed();
    this.#send(conversationId);
    return isSafe;
  }

  // The store has it, whether or not its reply has come.
  confirm(key) {
    const question = this.#kept.get(key);
    if (!question || question.isStored) return;
    this.#kept.set(key, { ...question, isStored: true });
    this.#troubles.delete(key);
    this.#changed();
  }

  discard({ key, conversationId, isFirst }) {
    this.#kept.delete(key);
    // The next one then begins the conversation, and names it.
    const rest = isFirst ? this.#allIn(conversationId) : [];
    for (const question of rest) {
      this.#kept.set(question.key, { ...question, isFirst: question === rest[0], title: nameFrom(rest[0].body.text) });
    }
    this.#changed();
    this.#send(conversationId);
  }

  retry(conversationId) {
    for (const question of this.#allIn(conversationId)) {
      this.#kept.set(question.key, { ...question, sendBy: Date.now() + DAY });
      this.#troubles.delete(question.key);
    }
    this.#changed();
    this.#send(conversationId);
  }

  // For a conversation that its owner has just deleted.
  forget(conversationId) {
    for (const { key } of this.#allIn(conversationId)) this.#kept.delete(key);
    this.#changed();
  }

  clear() {
    for (const { key } of this.#all()) this.#kept.delete(key);
  }

  #all() {
    return this.#kept.values().sort((a, b) => a.order - b.order);
  }

  #allIn(conversationId) {
    return this.#all().filter((question) => question.conversationId === conversationId);
  }

  #firstIn(conversationId) {
    return this.#allIn(conversationId)[0];
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  async #send(conversationId) {
    if (this.#sending.has(conversationId)) return;
    this.#sending.add(conversationId);
    let wait = FIRST_WAIT;
    for (let question; !this.#signal.aborted && (question = this.#firstIn(conversationId));) {
      try {
        await this.#deliver(question);
        this.#changed();
        wait = FIRST_WAIT;
      } catch (error) {
        if (!this.#kept.get(question.key)) continue;
        if (!this.#kept.get(question.key).isStored) this.#troubles.set(question.key, error);
        this.#changed();
        if (!error.isPassing) break;
        await pause(wait);
        wait = Math.min(2 * wait, LONGEST_WAIT);
      }
    }
    this.#sending.delete(conversationId);
  }

  async #deliver({ key, conversationId, title, isFirst, isStored, body, sendBy }) {
    const path = conversationPath(conversationId);
    if (!isStored) {
      if (Date.now() > sendBy)
        throw new ApiError("It was written over a day ago, so it waits for you.", { status: 410 });
      await call("POST", `${path}/questions`, { body, idempotencyKey: key });
      this.confirm(key);
    }
    if (isFirst) {
      // If the name is refused, the conversation goes by its id.
      const naming = call("PATCH", path, { body: { name: title }, idempotencyKey: `${key}-name` });
      await naming.catch((error) => error.isPassing && Promise.reject(error));
    }
    this.#kept.delete(key);
  }
}
