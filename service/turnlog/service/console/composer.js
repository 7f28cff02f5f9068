// Where a question is typed.

import { askUser, h } from "./dom.js";
import { outbox } from "./outbox.js";

const OTHER = "…";

function agentPicker(me) {
  let chosen = sessionStorage.getItem("turnlog-agent") ?? me.default_agent;
  if (me.role === "customer" && !me.agents.includes(chosen)) chosen = me.default_agent || (me.agents[0] ?? "");
  const options = [...new Set([...me.agents, chosen])].map((name) => h("option", { value: name, selected: name === chosen }, name));
  const picker = h("select", { "aria-label": "Agent" }, options, me.role !== "customer" && h("option", { value: OTHER }, "Another…"));
  picker.addEventListener("change", async () => {
    if (picker.value === OTHER) {
      const name = await askUser("Agent's name", "One that you run with `turnlog run agents --agent`.", "Use it", "");
      if (name) picker.prepend(h("option", { value: name }, name));
      picker.value = name || chosen;
    }
    sessionStorage.setItem("turnlog-agent", (chosen = picker.value));
  });
  return picker;
}

// One form serves every conversation, so that what is typed while a new one opens is not lost.
export function composer(me) {
  const field = h("textarea", { rows: 1, placeholder: "Ask a question", "aria-label": "Question" });
  const picker = agentPicker(me);
  const outgoing = outbox();
  let target;

  function send(event) {
    event.preventDefault();
    if (!field.value.trim()) return;
    outgoing.send(target.id, { text: field.value, agent: picker.value }, target.onSent);
    field.value = "";
  }

  const form = h("form", { class: "composer", onsubmit: send }, field, picker, h("button", { class: "primary" }, "Send"));
  field.addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event));
  return {
    element: h("div", {}, outgoing.element, form),
    aim(id, onSent) {
      target = id && { id, onSent };
      form.hidden = !id;
      if (id) field.focus();
    },
  };
}
