// Where a question is typed. Questions fired in a row are sent one after another, so they keep their order.

import { call, conversationPath, randomId } from "./api.js";
import { askUser, h, toast } from "./dom.js";

const OTHER = "…";
let sending = Promise.resolve();

function agentPicker(me) {
  const chosen = sessionStorage.getItem("turnlog-agent") ?? me.default_agent;
  const options = [...new Set([...me.agents, chosen])].map((name) => h("option", { value: name, selected: name === chosen }, name));
  const picker = h("select", { "aria-label": "Agent" }, options, h("option", { value: OTHER }, "Another…"));
  picker.addEventListener("change", async () => {
    if (picker.value === OTHER) {
      const name = await askUser("Agent's name", "One that you run with `turnlog run agents --agent`.", "Use it", "");
      if (name) picker.prepend(h("option", { value: name }, name));
      picker.value = name || chosen;
    }
    sessionStorage.setItem("turnlog-agent", picker.value);
  });
  return picker;
}

// One form serves every conversation, so that what is typed while a new one opens is not lost.
export function composer(me) {
  const field = h("textarea", { rows: 1, placeholder: "Ask a question", "aria-label": "Question" });
  const picker = agentPicker(me);
  let target, failed;

  function send(event) {
    event.preventDefault();
    const [{ id, onSent }, body] = [target, { text: field.value, agent: picker.value }];
    if (!body.text.trim()) return;
    // Sending the same again after a failure must not ask twice.
    const attempt = failed?.same === JSON.stringify([id, body]) ? failed : { same: JSON.stringify([id, body]), key: randomId() };
    field.value = "";
    sending = sending
      .then(() => call("POST", `${conversationPath(id)}/questions`, { body, headers: { "Idempotency-Key": attempt.key } }))
      .then(() => ((failed = null), onSent(body.text)))
      .catch((error) => {
        failed = attempt;
        field.value = [body.text, field.value].filter(Boolean).join("\n");
        toast(error.message);
      });
  }

  const form = h("form", { class: "composer", onsubmit: send }, field, picker, h("button", { class: "primary" }, "Send"));
  field.addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event));
  return {
    element: form,
    aim(id, onSent) {
      target = id && { id, onSent };
      form.hidden = !id;
      if (id) field.focus();
    },
  };
}
