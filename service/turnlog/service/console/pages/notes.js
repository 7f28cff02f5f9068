// The notes that assistants keep about their owner: reading, writing, correcting and erasing them.

import { get, writer } from "../server/api.js";
import { address, conversationAddress, go, numberOf } from "../ui/addresses.js";
import { button, quietButton } from "../ui/controls.js";
import { askText, confirm } from "../ui/dialogs.js";
import { h, show } from "../ui/dom.js";
import { pagedList } from "../ui/lists.js";
import { badge, empty, notice, page, tabs } from "../ui/parts.js";
import { ago, clipped, joined, words } from "../ui/text.js";

const LIMITS = { maxlength: 1000, required: true };

// Asks for a text, and writes it. `then` runs once it is stored.
function noteDialog({ title, hint, value, method, path, fields, then }) {
  const write = writer();
  async function perform(text) {
    await write(method, path, { text: text.trim(), ...fields });
    then?.();
  }
  askText({ title, hint, action: "Save", value, limits: LIMITS, perform });
}

// `turns` are the ids of the interactions that it comes from.
export function writeNote(turns, then) {
  const hint = "Assistants that have memory are told it in your other conversations too.";
  noteDialog({ title: "New note", hint, method: "POST", path: "v1/notes", fields: { turns }, then });
}

function card(note, reload) {
  const path = `v1/notes/${encodeURIComponent(note.note_id)}`;
  const edit = () => {
    const hint = "The old text is kept as a replaced note.";
    noteDialog({ title: "Edit the note", hint, value: note.text, method: "PATCH", path, then: reload });
  };
  const erase = () => {
    const write = writer();
    const text = `“${clipped(note.text, 200)}” is erased for good, with any notes that it replaced.`;
    confirm({
      title: "Delete this note?",
      text,
      action: "Delete for good",
      perform: () => write("DELETE", path).then(reload),
    });
  };
  const source = (id, at) =>
    h(
      "a",
      { href: conversationAddress(note.conversation_id, numberOf(id)) },
      note.turns.length > 1 ? `Source ${at + 1}` : "Source",
    );
  return h(
    "article",
    { class: "card note", "data-key": note.note_id },
    note.withheld ? notice(`Withheld. ${note.withheld}`) : words("p", { class: "text" }, note.text),
    h(
      "footer",
      {},
      note.superseded_by && badge("replaced", "warning"),
      h("span", {}, joined(`By ${note.agent || "you"}`, ago(note.time))),
      note.turns.map(source),
      !note.superseded_by && !note.withheld && quietButton("Edit", edit),
      quietButton("Delete", erase),
    ),
  );
}

export async function notes({ view, signal }, parameters) {
  const superseded = parameters.has("all");
  const nothing = () =>
    empty("No notes", "Assistants that have memory write down what they learn about you. So can you.");
  const list = pagedList({
    async fetchPage(token) {
      const reply = await get("v1/notes", { superseded, next_token: token }, signal);
      return { items: reply.notes, token: reply.next_token };
    },
    idOf: (note) => note.note_id,
    draw: (all) => (all.length ? all.map((note) => card(note, reload)) : nothing()),
  });
  // The write is done by then, so a failure here is the page's, and not the dialog's.
  const reload = () => void list.load().catch(() => signal.aborted || go(location.hash));
  const links = { Current: address("notes"), "With replaced": address("notes", { all: true }) };
  const controls = [
    tabs(links, superseded ? "With replaced" : "Current"),
    button("New note", () => writeNote([], reload)),
  ];
  show(view, page("Notes", controls, list.element));
  await list.load();
}
