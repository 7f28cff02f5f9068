// The passages that an answer drew on.

import { button } from "../ui/controls.js";
import { dialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { markdown } from "../ui/markdown.js";
import { muted } from "../ui/parts.js";
import { joined, words } from "../ui/text.js";

const titleOf = (source) => source.title || source.document_id;

function openPassage(source, number) {
  const about = joined(
    `${source.index} / ${source.document_id}`,
    source.score != null && `score ${source.score.toFixed(2)}`,
  );
  const columns = source.attributes?.columns;
  const content = [muted(about), markdown(source.text), columns && words("p", { class: "text" }, String(columns))];
  dialog(`[${number}] ${titleOf(source)}`, h("div", { class: "body" }, content));
}

// Gives `cite`, which makes the button for a citation if there is such a source, and the `list` of them all.
export function sourcesOf(item) {
  const sources = item.sources.filter((source) => !source.attributes?.inherited);
  const opener = (label, number, kind) =>
    button(label, () => openPassage(sources[number - 1], number), { class: kind, "aria-label": `Source ${number}` });
  const chips = sources.map((source, at) =>
    opener([h("b", {}, at + 1), words("span", {}, titleOf(source))], at + 1, "chip"),
  );
  return {
    cite: (number) => (sources[number - 1] ? opener(String(number), number, "cite") : null),
    list: chips.length > 0 && h("div", { class: "chips sources", "data-key": "sources" }, chips),
  };
}
