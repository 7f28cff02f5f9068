// Buttons, forms and fields. An action runs once at a time, and says so if it fails.

import { isAbort } from "../server/api.js";
import { h } from "./dom.js";
import { directionOf } from "./text.js";

const TOAST_MILLISECONDS = 10_000;

export const dismissToast = () => document.querySelector(".toast")?.remove();

export function toast(message) {
  // A popover is drawn above an open dialog.
  const element = h("div", { class: "toast", role: "alert", popover: "manual", onclick: dismissToast }, message);
  dismissToast();
  document.body.append(element);
  element.showPopover();
  setTimeout(() => element.remove(), TOAST_MILLISECONDS);
}

// The element is marked busy, and not disabled, since that would take the focus from it.
function handler(action) {
  return async (event) => {
    const element = event.currentTarget;
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    dismissToast();
    try {
      await action();
    } catch (error) {
      if (!isAbort(error)) toast(error.message);
    } finally {
      element.ariaBusy = null;
    }
  };
}

// An action may be over before the second click of a double click, and another button may be under the pointer by then.
export function ignoreDoubleClicks() {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of ["mousedown", "click"]) addEventListener(type, ignore, { capture: true });
}

export const button = (label, action, properties = {}) =>
  h(
    "button",
    { type: "button", "data-key": typeof label === "string" && label, onclick: handler(action), ...properties },
    label,
  );

export const quietButton = (label, action, properties = {}) => button(label, action, { class: "quiet", ...properties });

export const form = (properties, action, ...children) =>
  h("form", { ...properties, onsubmit: handler(action) }, children);

// `choices` maps each value to its label.
export function select(label, choices, chosen, onChange) {
  const options = Object.entries(choices).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h("select", { "aria-label": label, onchange: (event) => onChange(event.target.value) }, options);
}

export function setText(field, text) {
  if (field.value !== text) field.value = text;
  field.dir = directionOf(text) ?? "auto";
}

// It grows with its text. Enter submits its form, and Shift+Enter begins a line.
export function textBox(properties, onInput = () => {}) {
  const field = h("textarea", { rows: 1, ...properties });
  field.addEventListener("input", () => {
    setText(field, field.value);
    onInput();
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
  return field;
}
