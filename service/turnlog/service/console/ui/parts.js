// Small pieces that several pages are made of.

import { h } from "./dom.js";

export const json = (value) => h("pre", { class: "json", tabindex: 0 }, JSON.stringify(value, null, 2));
export const badge = (text, tone = text) => h("span", { class: "badge", "data-tone": tone }, text.replaceAll("_", " "));
export const muted = (...content) => h("p", { class: "muted" }, content);
export const notice = (...content) => h("p", { class: "notice" }, content);
export const problem = (...content) => h("p", { class: "notice bad", role: "alert" }, content);

export const empty = (title, ...lines) =>
  h(
    "div",
    { class: "empty" },
    h("h2", {}, title),
    lines.filter(Boolean).map((line) => h("p", {}, line)),
  );

export const figure = (value, label) =>
  h("div", { class: "card figure" }, h("b", {}, value.toLocaleString()), h("span", { class: "muted" }, label));

// A table that is wider than its place scrolls within it.
export const scrollingTable = (element) => h("div", { class: "table", tabindex: 0, dir: element.dir || null }, element);

// A row is known by its first cell, so it stays as it is when others come or go.
export function table(headings, rows, properties = {}) {
  const heading = (text) => h("th", { scope: "col" }, text);
  const cell = (content) => h("td", {}, content);
  const row = (cells) => h("tr", { "data-key": typeof cells[0] === "string" && cells[0] }, cells.map(cell));
  const head = h("thead", {}, h("tr", {}, headings.map(heading)));
  return scrollingTable(h("table", properties, head, h("tbody", {}, rows.map(row))));
}

// A lazily filled <details>: large values cost nothing until they are opened.
export function folded(summary, content) {
  const element = h("details", {}, h("summary", {}, summary));
  element.addEventListener("toggle", () => element.append(h("div", {}, content())), { once: true });
  return element;
}

// `links` maps each label to its address.
export function tabs(links, current) {
  const link = ([label, href]) => h("a", { href, "aria-current": label === current && "page" }, label);
  return h("nav", { class: "tabs", "aria-label": "View" }, Object.entries(links).map(link));
}

// A bar with the title and any controls, above content that scrolls.
export const page = (title, controls, ...content) => [
  h("header", { class: "bar" }, h("div", { class: "title" }, h("h1", {}, title)), controls),
  h("div", { class: "scroll", tabindex: 0 }, h("div", { class: "page stack" }, content)),
];
