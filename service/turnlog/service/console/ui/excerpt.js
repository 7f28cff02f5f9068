// The part of a text that a search matched, with the matches marked.

import { h } from "./dom.js";

const MOST_PARTS = 3;
const LEAD_CHARACTERS = 120;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}]/u;

function patternOf(matches) {
  const alternatives = [...new Set(matches)]
    .sort((a, b) => b.length - a.length)
    .map((match) => {
      const literal = match.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
      return UNSPACED.test(match) ? literal : `(?<![\\p{L}\\p{N}])${literal}(?![\\p{L}\\p{N}])`;
    });
  return new RegExp(`(${alternatives.join("|")})`, "u");
}

function textNodesOf(element) {
  const [walker, nodes] = [document.createTreeWalker(element, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

function mark(element, matches) {
  const pattern = patternOf(matches);
  for (const node of textNodesOf(element)) {
    const parts = node.data.split(pattern);
    if (parts.length > 1)
      node.replaceWith(
        h(
          "span",
          {},
          parts.map((part, place) => (place % 2 ? h("mark", {}, part) : part)),
        ),
      );
  }
}

// Of its blocks, items or rows: the first few with a match, or if none has one, the first few.
function keepMatching(parent) {
  const parts = [...parent.children];
  const matching = parts.filter((part) => part.querySelector("mark"));
  const kept = new Set((matching.length ? matching : parts).slice(0, MOST_PARTS));
  parts.forEach((part, place) => {
    if (!kept.has(part)) part.remove();
    else if (parent.tagName === "OL") part.value = parent.start + place;
  });
}

// So that the first match is in sight, however long its paragraph.
function dropLead(element) {
  const first = element.querySelector("mark");
  if (!first) return;
  const lead = new Range();
  lead.setStart(first.closest("p, pre, td, th") ?? element, 0);
  lead.setEndBefore(first);
  const text = String(lead);
  if (text.length <= LEAD_CHARACTERS) return;
  lead.deleteContents();
  first.before(
    `…${text
      .slice(-LEAD_CHARACTERS)
      .replace(/^\S{0,20}\s/, "")
      .replaceAll("\n", " ")}`,
  );
}

// `element` holds a field's whole text, drawn. The server's fragments would cut Markdown anywhere, so only the words
// that they mark are taken from them.
export function excerpt(element, highlights) {
  const matches = highlights.flatMap(({ parts }) => parts.filter((part, place) => place % 2 && part));
  if (matches.length) mark(element, matches);
  if (element.matches(".markdown")) [element, ...element.querySelectorAll("ul, ol, tbody")].forEach(keepMatching);
  dropLead(element);
  element.classList.add("excerpt");
  return element;
}
