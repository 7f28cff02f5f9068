// For staff: one conversation, and answering it as a person.

import { lastDraft } from "../conversation/drafts.js";
import { barActions, connectionStatus, titleOf } from "../conversation/header.js";
import { Transcript } from "../conversation/transcript.js";
import { call, conversationPath, get, randomId } from "../server/api.js";
import { caller } from "../server/caller.js";
import { Storage } from "../server/storage.js";
import { follow } from "../server/stream.js";
import { coalesced, pause } from "../server/timing.js";
import { button, form, setText, textBox, toast } from "../ui/controls.js";
import { askText, confirm } from "../ui/dialogs.js";
import { h, patch, show } from "../ui/dom.js";
import { badge, empty, muted } from "../ui/parts.js";
import { words } from "../ui/text.js";

function claimControls(path, { claimed_by: holder, is_with_staff: isHeld }) {
  const act = (action, body) => call("POST", `${path}/${action}`, { body });
  const isOthers = Boolean(holder) && holder !== caller.me.owner;
  const takeOver = () => {
    const perform = () => act("claim", { force: isOthers });
    if (!isOthers) return perform();
    confirm({ title: "Take it over?", text: `${holder} has claimed this conversation.`, action: "Take it", perform });
  };
  const handBack = () =>
    askText({
      title: "Hand back",
      hint: "To which agent? Leave it empty for the last one that had it.",
      action: "Hand back",
      async perform(agent) {
        const { notice } = await act("hand-back", { agent: agent.trim() });
        if (notice) toast(`It was handed back, but ${notice}`);
      },
    });
  return [
    holder && badge(`claimed by ${holder}`, "running"),
    holder === caller.me.owner
      ? button("Release", () => act("release"))
      : button(isHeld && !holder ? "Claim" : "Take over", takeOver),
    isHeld && !isOthers && button("Hand back", handBack),
  ];
}

// The draft outlives a reload, and so does the key of an attempt to send it, which makes a second one harmless.
// `seen` gives the last event that was shown: a reply answers only that far.
function replyForm(drafts, id, path, seen) {
  const field = textBox({ placeholder: "Reply to the customer", "aria-label": "Reply" }, () =>
    drafts.set(id, { ...drafts.get(id), text: field.value }),
  );
  setText(field, drafts.get(id)?.text ?? "");

  async function send() {
    const text = field.value;
    if (!text.trim()) return;
    const earlier = drafts.get(id)?.attempt;
    const attempt = earlier?.body.text === text ? earlier : { key: randomId(), body: { text, through: seen() } };
    drafts.set(id, { text, attempt });
    try {
      await call("POST", `${path}/reply`, { body: attempt.body, idempotencyKey: attempt.key });
    } catch (error) {
      if (!error.isPassing) drafts.set(id, { text: field.value });
      throw error;
    }
    // More may have been typed meanwhile.
    if (field.value.startsWith(text)) setText(field, field.value.slice(text.length));
    drafts.set(id, { text: field.value });
  }

  const controls = h("div", { class: "controls" }, h("button", { class: "primary" }, "Reply"));
  return { element: form({ class: "composer" }, send, field, controls), field };
}

export async function ticket({ view, signal }, id) {
  const path = `v1/queue/${encodeURIComponent(id)}`;
  const drafts = new Storage(sessionStorage, "replies", caller.me.owner);
  function showGone(title, reason) {
    show(view, empty(title, reason, lastDraft(drafts.get(id)?.text)));
    drafts.delete(id);
  }

  // The version comes first, so that the stream repeats a change rather than skips it.
  let conversation;
  try {
    conversation = await get(conversationPath(id), {}, signal);
  } catch (error) {
    if (error.status !== 404) throw error;
    return showGone("This cannot be shown", error.message);
  }
  const [controls, note] = [h("div", { class: "row", tabindex: -1 }), h("div", { class: "above-composer" })];
  const [transcript, connection] = [new Transcript(id, signal), connectionStatus()];
  let seen = conversation.version;

  async function describe() {
    const state = await get(path, {}, signal);
    patch(controls, claimControls(path, state));
    patch(note, state.note && words("p", { class: "notice" }, state.note));
  }
  const refresh = coalesced(() => describe().catch((error) => error.isPassing && pause(2000).then(refresh)));

  function onEvent(event) {
    if (event.type === "delete") return showGone("This conversation was deleted");
    seen = event.number ?? seen;
    transcript.take(event);
    if (event.type === "assignment") refresh();
  }

  await describe();
  const reply = replyForm(drafts, id, path, () => seen);
  const title = h("div", { class: "title" }, words("h1", {}, titleOf(conversation)), muted(conversation.owner));
  const bar = h("header", { class: "bar" }, title, barActions(controls), connection.element);
  show(view, bar, transcript.element, note, reply.element);
  await transcript.load();
  reply.field.focus();
  follow(id, conversation.version, signal, onEvent, connection.onTrouble);
}
