// The Markdown that answers use, made straight into elements. HTML stays text, and an image is only ever a link.

import { h, table } from "./dom.js";

const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]()#|!~<>-])/,
    /(?<!`)(?<ticks>`{1,5})(?!`)(?<code>[^\n]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /\*\*(?<strong>[^\n]{1,1000}?)\*\*/,
    /~~(?<del>[^\n]{1,1000}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_][^\n*]{0,1000}?)\k<mark>(?![\w*])/,
    /(?<image>!?)\[(?<label>[^\]\n]{0,500})\]\((?<url>[^()\s]{1,2000})\)/,
    /\[(?<cited>\d{1,3}(?:, ?\d{1,3}){0,20})\]/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
const ITEM = /^(\s*)([-*+]|\d{1,9}[.)])\s+/;
const FENCE = /^(\s*)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^#{1,6}\s+/;
const RULE = /^(-{3,}|\*{3,})\s*$/;
const DEEPEST = 8;

const indentOf = (line) => line.length - line.trimStart().length;
const dedent = (line, width) => line.slice(Math.min(width, indentOf(line)));
const closes = (line, fence) => line.trim().startsWith(fence) && !line.trim().replaceAll(fence[0], "");

// A list goes on past blank lines only if what follows them is indented under it.
function endOfList(lines, start) {
  let end = start + 1;
  for (let at = end; at < lines.length; at++) {
    if (!lines[at].trim()) continue;
    const isInside = indentOf(lines[at]) > indentOf(lines[start]);
    if (!isInside && (at > end || !ITEM.test(lines[at]))) break;
    end = at + 1;
  }
  return end;
}

function inline(text, cite) {
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(INLINE)) {
    const { escaped, code, strong, del, em, image, label, url, cited } = found.groups;
    parts.push(text.slice(end, found.index));
    end = found.index + found[0].length;
    if (escaped) parts.push(escaped);
    else if (code) parts.push(h("code", {}, code));
    else if (cited) {
      const links = cited.split(",").map((number) => cite(Number(number)));
      parts.push(...(links.every(Boolean) ? links : [found[0]]));
    } else if (!url) parts.push(h(strong ? "strong" : del ? "del" : "em", {}, inline(strong ?? del ?? em, cite)));
    else if (!/^https?:\/\//i.test(url)) parts.push(found[0]);
    else parts.push(h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, image && "Image: ", label || url));
  }
  return [...parts, text.slice(end)];
}

function blocks(lines, cite, depth) {
  const made = [];
  let at = 0;
  const takeWhile = (test) => {
    const start = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(start, at);
  };
  const startsTable = () => lines[at].includes("|") && /^[\s:|-]*$/.test(lines[at + 1] ?? "x") && lines[at + 1].includes("--");
  const cells = (row) => row.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => inline(cell.trim().replaceAll("\\|", "|"), cite));
  while (at < lines.length) {
    const line = lines[at];
    if (!line.trim()) at++;
    else if (FENCE.test(line)) {
      const [, indent, fence] = FENCE.exec(lines[at++]);
      const code = takeWhile((each) => !closes(each, fence)).map((each) => dedent(each, indent.length));
      made.push(h("pre", { tabindex: 0 }, code.join("\n")));
      at++;
    } else if (HEADING.test(line)) made.push(h("h3", {}, inline(lines[at++].replace(HEADING, ""), cite)));
    else if (RULE.test(line) && ++at) made.push(h("hr"));
    else if (line.startsWith(">") && depth < DEEPEST) {
      const quoted = takeWhile((each) => each.startsWith(">")).map((each) => each.replace(/^> ?/, ""));
      made.push(h("blockquote", {}, blocks(quoted, cite, depth + 1)));
    } else if (ITEM.test(line) && depth < DEEPEST) {
      const [lead, indent, marker] = ITEM.exec(line);
      const items = [];
      for (const each of lines.slice(at, (at = endOfList(lines, at)))) {
        if (ITEM.exec(each)?.[1].length <= indent.length) items.push([each.replace(ITEM, "")]);
        else items.at(-1).push(dedent(each, lead.length));
      }
      const start = parseInt(marker);
      made.push(h(start >= 0 ? "ol" : "ul", { start: start > 1 && start }, items.map((item) => h("li", {}, blocks(item, cite, depth + 1)))));
    } else if (startsTable()) {
      at += 2;
      made.push(table(cells(line), takeWhile((each) => each.includes("|")).map(cells)));
    } else {
      at++;
      const rest = takeWhile((each) => each.trim() && ![FENCE, HEADING, ITEM, /^>/].some((start) => start.test(each)) && !startsTable());
      made.push(h("p", {}, inline([line, ...rest].join("\n"), cite)));
    }
  }
  return made;
}

// `cite` gives the element for a citation such as [1], or nothing to leave it as text.
export function markdown(text, cite = () => null) {
  if (text.length > 60000) return h("div", { class: "markdown" }, h("p", {}, text));
  return h("div", { class: "markdown" }, blocks(text.split(/\r?\n/), cite, 0));
}
