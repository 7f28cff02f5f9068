// Dialogs. One is open at a time.

import { button, form, quietButton, setText, textBox } from "./controls.js";
import { h, show } from "./dom.js";
import { problem } from "./parts.js";
import { words } from "./text.js";

export const closeDialog = () => document.querySelector("dialog[open]")?.close();

// Gives the dialog, and a signal that aborts when it closes.
export function dialog(title, content, size = "") {
  const closed = new AbortController();
  const header = h("header", {}, words("h2", {}, title), quietButton("Close", closeDialog));
  const element = h("dialog", { class: size, "aria-label": title, tabindex: -1 }, header, content);
  element.addEventListener("close", () => {
    closed.abort();
    element.remove();
  });
  // The second click of the double click that opened it lands on the backdrop.
  element.addEventListener("mousedown", (event) => event.target === element && event.detail < 2 && element.close());
  closeDialog();
  document.body.append(element);
  element.showModal();
  return { element, signal: closed.signal };
}

// It stays open, with what was typed, until `perform` succeeds.
function actionDialog(title, content, submit, perform) {
  const failure = h("div", { class: "slot" });
  async function attempt() {
    show(failure);
    try {
      await perform();
      element.close();
    } catch (error) {
      if (!element.open) throw error;
      show(failure, problem(error.message));
    }
  }
  const buttons = h("div", { class: "row end" }, button("Cancel", closeDialog), submit);
  const { element } = dialog(title, form({ class: "body" }, attempt, content, failure, buttons), "small");
}

export function confirm({ title, text, action, perform }) {
  actionDialog(title, h("p", { class: "text" }, text), h("button", { class: "danger" }, action), perform);
}

// `perform` gets the text. `extra` is shown above the field, and `limits` are attributes of the field.
export function askText({ title, hint, action, value = "", limits, extra, perform }) {
  const field = textBox({ "aria-label": title, autofocus: true, ...limits });
  setText(field, value);
  const content = [h("p", { class: "muted" }, hint), extra, field];
  actionDialog(title, content, h("button", { class: "primary" }, action), () => perform(field.value));
  field.select();
}
