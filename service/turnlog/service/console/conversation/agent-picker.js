// Which agent the next question goes to.

import { caller } from "../server/caller.js";
import { askText } from "../ui/dialogs.js";
import { h, patch } from "../ui/dom.js";

const OTHER = "…";

export function agentPicker(signal) {
  const element = h("select", { "aria-label": "Agent", onchange });
  let chosen = sessionStorage.getItem("turnlog-agent") ?? caller.me.default_agent;

  function draw() {
    const { agents, default_agent: usual } = caller.me;
    if (caller.isCustomer && !agents.includes(chosen)) chosen = usual || (agents[0] ?? "");
    const option = (name) =>
      h("option", { value: name, "data-key": name }, name, caller.misses(name) && " (not running)");
    const other = !caller.isCustomer && h("option", { value: OTHER }, "Another…");
    patch(element, [...new Set([...agents, chosen])].map(option), other);
    element.value = chosen;
  }

  function choose(name) {
    chosen = name.trim() || chosen;
    sessionStorage.setItem("turnlog-agent", chosen);
    draw();
  }

  function onchange() {
    if (element.value !== OTHER) return choose(element.value);
    element.value = chosen;
    const hint = "Running agents are in the list. Name one that is yet to start, or is written without turnlog.";
    askText({ title: "Agent's name", hint, action: "Use it", limits: { maxlength: 64 }, perform: choose });
  }

  caller.addEventListener("change", draw, { signal });
  draw();
  return element;
}
