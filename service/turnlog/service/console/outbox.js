// Questions on their way. They go one after another, so they keep their order, and one that fails holds back
// those behind it in its conversation. Each keeps its key, so sending it again never asks twice.

import { call, conversationPath, randomId } from "./api.js";
import { button, h, show } from "./dom.js";

export function outbox() {
  const element = h("div", { class: "unsent" });
  const waiting = new Set();
  const failures = new Map();
  let sending = Promise.resolve();
  const waitingIn = (id) => [...waiting].filter((question) => question.id === id);

  function draw() {
    const line = (question) => h("div", {}, h("span", {}, question.body.text), button("Discard", () => discard(question), { class: "quiet" }));
    const notice = ([id, reason]) =>
      h(
        "div",
        { class: "notice bad", role: "alert" },
        h("div", {}, h("b", {}, `Not confirmed in ${id}: ${reason}`), button("Send again", () => flush(id))),
        waitingIn(id).map(line),
      );
    show(element, [...failures].map(notice));
  }

  function discard(question) {
    waiting.delete(question);
    if (!waitingIn(question.id).length) failures.delete(question.id);
    draw();
  }

  async function deliver(id) {
    failures.delete(id);
    draw();
    try {
      for (const question of waitingIn(id)) {
        await call("POST", `${conversationPath(id)}/questions`, { body: question.body, headers: { "Idempotency-Key": question.key } });
        waiting.delete(question);
        question.onSent(question.body.text);
      }
    } catch (error) {
      failures.set(id, error.message);
      draw();
    }
  }

  const flush = (id) => (sending = sending.then(() => deliver(id)));
  return {
    element,
    send(id, body, onSent) {
      waiting.add({ id, body, onSent, key: randomId() });
      flush(id);
    },
  };
}
