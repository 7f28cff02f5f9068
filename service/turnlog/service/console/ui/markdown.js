// CommonMark with tables, task lists and bare links, made into elements from markdown-it's tokens.
// HTML stays text, and an image is only ever a link.

import MarkdownIt from "../vendor/markdown-it.js";
import { h } from "./dom.js";
import { scrollingTable } from "./parts.js";
import { directionOf, words } from "./text.js";

const LONGEST_TEXT = 100_000;
const MOST_TOKENS = 100_000;
const CITATION = /(\[\d{1,3}(?:, ?\d{1,3}){0,20}\])/;
const TASK = /^\[([ xX])\] /;
// The page has its own headings above an answer's.
const HEADINGS = { h1: "h3", h2: "h3", h3: "h4", h4: "h5", h5: "h6" };

const parser = new MarkdownIt({ html: false, linkify: true });
// Anything else stays as it was written, such as `handlers[name](event)`.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
// With no scheme, only "www." makes a link: `setup.py` and `notes.md` end in countries' domains.
const findLinks = parser.linkify.set({ fuzzyLink: true }).match.bind(parser.linkify);
parser.linkify.match = (text) => (findLinks(text) ?? []).filter((link) => link.schema || /^www\./i.test(link.raw));

// The tokens come as a flat list of openings and closings.
function treeOf(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting < 0) open.pop();
    else {
      const node = { token, children: token.children ? treeOf(token.children) : [] };
      open.at(-1).children.push(node);
      if (token.nesting > 0) open.push(node);
    }
  }
  return open[0].children;
}

// Code says nothing of a text's direction.
const proseOf = ({ token, children }) => (token.type === "text" ? token.content : children.map(proseOf).join(" "));
const directed = (node) => ({ dir: directionOf(proseOf(node)) });

// A citation is an element of its own before its sources are known, so the text around it stays when they come.
function citation(text, cite) {
  const links = text.match(/\d+/g).map((number) => cite(Number(number)));
  return h("span", { class: "citation" }, links.every(Boolean) ? links : text);
}

function text(content, context) {
  // A line in a table's cell can be broken in no other way.
  const lines = context.isInCell ? content.split(/<br ?\/?>/i) : [content];
  const cited = (line) => line.split(CITATION).map((part, place) => (place % 2 ? citation(part, context.cite) : part));
  return lines.map((line, place) => [place > 0 && h("br"), context.isInLink ? line : cited(line)]);
}

function link(href, title, ...content) {
  return h(
    "a",
    { href, title: title ? `${title}\n${href}` : href, target: "_blank", rel: "noopener noreferrer" },
    content,
  );
}

function listItem(node, context) {
  const inline = node.children[0]?.token.type === "paragraph_open" && node.children[0].children[0];
  const first = inline?.children?.[0]?.token;
  const task = first?.type === "text" && TASK.exec(first.content);
  if (!task) return h("li", {}, drawAll(node.children, context));
  first.content = first.content.slice(task[0].length);
  const box = h("input", { type: "checkbox", checked: task[1] !== " ", disabled: true, "aria-label": "Done" });
  return h("li", { class: "task" }, box, drawAll(node.children, context));
}

function draw(node, context) {
  const { token } = node;
  const inside = (more) => drawAll(node.children, { ...context, ...more });
  switch (token.type) {
    case "inline":
      return inside();
    case "text":
    case "text_special":
      return text(token.content, context);
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "code_inline":
      return h("code", {}, token.content);
    case "fence":
    case "code_block":
      return h("pre", { tabindex: 0 }, token.content.replace(/\n$/, ""));
    case "link_open":
      return link(token.attrGet("href"), token.attrGet("title"), inside({ isInLink: true }));
    case "image": {
      const label = ["Image: ", token.content ? inside({ isInLink: true }) : token.attrGet("src")];
      return context.isInLink ? label : link(token.attrGet("src"), token.attrGet("title"), label);
    }
    case "paragraph_open":
      return h("p", { ...directed(node), class: token.hidden && "tight" }, inside());
    case "heading_open":
      return h(HEADINGS[token.tag] ?? token.tag, directed(node), inside());
    case "blockquote_open":
    case "bullet_list_open":
    case "ordered_list_open":
      return h(token.tag, { ...directed(node), start: token.attrGet("start") }, inside());
    case "list_item_open":
      return listItem(node, context);
    case "table_open":
      return scrollingTable(h("table", directed(node), inside()));
    case "th_open":
    case "td_open": {
      const align = token.attrGet("style")?.replace("text-align:", "");
      const content = h("span", directed(node), inside({ isInCell: true }));
      return h(token.tag, { scope: token.tag === "th" && "col", "data-align": align }, content);
    }
    default:
      return h(token.tag, {}, inside());
  }
}

const drawAll = (nodes, context) => nodes.map((node) => draw(node, context));

const flattened = (tokens) => tokens.flatMap((token) => [token, ...flattened(token.children ?? [])]);

// The parser drops blocks that are nested past its limit, and sets none for emphasis.
function isDrawable(tokens) {
  const all = flattened(tokens);
  return all.length <= MOST_TOKENS && all.every((token) => token.level < parser.options.maxNesting - 1);
}

// `cite` gives the element for a citation such as [1], or nothing to leave it as text.
export function markdown(source, cite = () => null) {
  const tokens = source.length <= LONGEST_TEXT && parser.parse(source, {});
  const content =
    tokens && isDrawable(tokens) ? drawAll(treeOf(tokens), { cite }) : words("p", { class: "text" }, source);
  return h("div", { class: "markdown", "data-key": "markdown" }, content);
}
