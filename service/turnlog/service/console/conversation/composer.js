// Where a question is typed. One form serves every conversation, and shows the draft of the one that it is aimed at.

import { address, conversationAddress, go } from "../ui/addresses.js";
import { button, dismissToast, form, quietButton, setText, textBox, toast } from "../ui/controls.js";
import { h, patch } from "../ui/dom.js";
import { problem } from "../ui/parts.js";
import { fileSize } from "../ui/text.js";
import { agentPicker } from "./agent-picker.js";
import { fileLabel } from "./attachments.js";
import { NEW } from "./drafts.js";
import { nameFrom } from "./outbox.js";

export class Composer {
  #drafts;
  #outbox;
  #picker;
  #target = null;
  #field = textBox({ placeholder: "Ask a question", "aria-label": "Question" }, () => this.#saveText());
  #files = h("div", { class: "chips" });

  constructor(drafts, outbox, signal) {
    [this.#drafts, this.#outbox, this.#picker] = [drafts, outbox, agentPicker(signal)];
    const chooser = h("input", { type: "file", multiple: true, hidden: true });
    chooser.addEventListener("change", () => {
      this.#attach(chooser.files);
      chooser.value = "";
    });
    const controls = [button("Attach", () => chooser.click()), this.#picker, h("button", { class: "primary" }, "Send")];
    const content = [this.#files, this.#field, h("div", { class: "controls" }, chooser, controls)];
    this.element = form({ class: "composer", hidden: true }, () => this.#send(), content);
    this.#takeDroppedFiles(signal);
    drafts.addEventListener("change", () => {
      // It may have said that a file holds the question up.
      dismissToast();
      this.#drawFiles();
    });
  }

  // `target` has the conversation's `id`, and may have its `title` and an `onSend`. Null hides the form.
  aim(target) {
    this.#target = target;
    this.element.hidden = !target;
    if (!target) return;
    setText(this.#field, this.#drafts.get(target.id).text);
    this.#drawFiles();
  }

  focus() {
    // On a phone the keyboard would cover what one came to read.
    if (matchMedia("(pointer: fine)").matches) this.#field.focus();
  }

  // Puts a refused question back into a draft: its conversation's or, if that is gone or never began, a new one's.
  takeBack({ conversationId, isFirst, body }, refusal) {
    const isGone = refusal.status === 404;
    if (isGone) this.#drafts.forget(conversationId);
    const attachments = isGone ? [] : body.attachments;
    // Storing a file begins its conversation.
    const id = isGone || (isFirst && !attachments.length) ? NEW : conversationId;
    const draft = this.#drafts.get(id);
    const text = [body.text, draft.text].filter(Boolean).join("\n");
    this.#drafts.update(id, { text, attachments: [...attachments, ...draft.attachments] });
    go(id === NEW ? address("") : conversationAddress(id));
  }

  #saveText() {
    this.#drafts.update(this.#target.id, { text: this.#field.value });
  }

  #attach(files) {
    for (const file of files) this.#drafts.attach(this.#target.id, file);
  }

  #takeDroppedFiles(signal) {
    const take = (event, data) => {
      if (!this.#target || !data.files.length) return;
      event.preventDefault();
      this.#attach(data.files);
    };
    // Cells that are copied from a spreadsheet come with a picture of themselves, and it is their text that is meant.
    this.element.addEventListener(
      "paste",
      (event) => event.clipboardData.getData("text") || take(event, event.clipboardData),
    );
    // Anywhere on the page, or the browser would open a file that misses the box.
    const allowDrop = (event) => this.#target && event.dataTransfer.types.includes("Files") && event.preventDefault();
    addEventListener("dragover", allowDrop, { signal });
    addEventListener("drop", (event) => take(event, event.dataTransfer), { signal });
  }

  #drawFiles() {
    if (!this.#target) return;
    const { id } = this.#target;
    const remover = (name, action) => quietButton("×", action, { "aria-label": `Remove ${name}` });
    const stored = ({ name, size }, place) =>
      h(
        "span",
        { class: "chip" },
        fileLabel(name, size > 0 && fileSize(size)),
        remover(name, () => this.#drafts.detach(id, place)),
      );
    const pending = (upload) => {
      const remove = remover(upload.name, () => this.#drafts.giveUp(upload));
      if (upload.problem) return problem(`${upload.name} is not attached. ${upload.problem}`, remove);
      return h("span", { class: "chip" }, fileLabel(upload.name, "uploading…"), remove);
    };
    patch(this.#files, this.#drafts.get(id).attachments.map(stored), this.#drafts.uploadsIn(id).map(pending));
  }

  #send() {
    const { id, title, onSend } = this.#target;
    const [conversationId, { attachments }] = [this.#drafts.conversationOf(id), this.#drafts.get(id)];
    const [text, [upload]] = [this.#field.value, this.#drafts.uploadsIn(id)];
    if (upload?.problem) throw new Error(`${upload.name} is not attached. Remove it to send without it.`);
    if (upload) throw new Error(`${upload.name} is still uploading.`);
    if (!text.trim() && attachments.length) throw new Error("Write a question to go with the file.");
    if (!text.trim()) return;

    const isFirst = id === NEW;
    const name = isFirst ? nameFrom(text) : title || id;
    const files = attachments.map(({ media_type, name, url }) => ({ media_type, name, url }));
    const body = { text, agent: this.#picker.value, attachments: files };
    const isSafe = this.#outbox.add({ conversationId, title: name, isFirst, body });
    if (!isSafe) toast("The browser has no room to keep this question. Do not reload until it is sent.");
    this.#drafts.delete(id);
    this.aim({ id: conversationId, title: name, onSend });
    onSend?.(conversationId);
  }
}
