// The only way that the console makes elements. Strings become text nodes, so nothing is ever parsed as HTML.

function filled(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return show(element, children);
}

export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

export const h = (tag, properties = {}, ...children) => filled(document.createElement(tag), properties, children);
export const svg = (tag, properties = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export const json = (value) => h("pre", { class: "json", tabindex: 0 }, JSON.stringify(value, null, 2));
export const badge = (text, tone = text) => h("span", { class: "badge", "data-tone": tone }, text.replaceAll("_", " "));
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
export const linkTo = (conversationId, rest = "") => `#/c/${encodeURIComponent(conversationId)}${rest}`;
export const empty = (title, ...lines) => h("div", { class: "empty" }, h("h2", {}, title), lines.map((line) => h("p", {}, line)));

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 86400 ? `${Math.floor(seconds / 3600)} h ago` : new Date(time).toLocaleDateString();
}

export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text))));
  return h("table", {}, head, h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))));
}

// A lazily filled <details>: large values cost nothing until they are opened.
export function folded(summary, content) {
  const element = h("details", {}, h("summary", {}, summary));
  element.addEventListener("toggle", () => element.append(h("div", {}, content())), { once: true });
  return element;
}

export function toast(message) {
  const element = h("div", { class: "toast", role: "alert", onclick: () => element.remove() }, message);
  document.querySelector(".toast")?.remove();
  document.body.append(element);
  setTimeout(() => element.remove(), 8000);
}

export const reporting = (action) => async (...given) => {
  try {
    return await action(...given);
  } catch (error) {
    if (error.name !== "AbortError") toast(error.message);
  }
};

export const button = (label, action, properties = {}) =>
  h("button", { type: "button", onclick: reporting(action), ...properties }, label);

export function dialog(title, content, kind = "") {
  const close = button("Close", () => element.close(), { class: "quiet" });
  const element = h("dialog", { class: kind, "aria-label": title }, h("header", {}, h("h2", {}, title), close), content);
  element.addEventListener("close", () => element.remove());
  element.addEventListener("mousedown", (event) => event.target === element && element.close());
  document.body.append(element);
  element.showModal();
  return element;
}

// Resolves to the field's text (or true, with no field), or to null if the dialog is dismissed.
export function askUser(title, text, action, value) {
  return new Promise((resolve) => {
    const field = value !== undefined && h("input", { value, "aria-label": title, autofocus: true });
    const onsubmit = (event) => {
      event.preventDefault();
      resolve(field ? field.value : true);
      element.close();
    };
    const confirm = h("button", { class: field ? "primary" : "danger" }, action);
    const element = dialog(title, h("form", { class: "body stack", onsubmit }, h("p", {}, text), field, confirm), "small");
    element.addEventListener("close", () => resolve(null));
    if (field) field.select();
  });
}
