// The page of one conversation, with its turns or its raw events, and the page on which one begins.

import { lastDraft, NEW } from "../conversation/drafts.js";
import { eventLog } from "../conversation/event-log.js";
import { Header, titleOf } from "../conversation/header.js";
import { Transcript } from "../conversation/transcript.js";
import { conversationPath, get } from "../server/api.js";
import { caller } from "../server/caller.js";
import { follow } from "../server/stream.js";
import { coalesced, pause } from "../server/timing.js";
import { conversationAddress, go } from "../ui/addresses.js";
import { h, show } from "../ui/dom.js";
import { empty } from "../ui/parts.js";

export function newConversation({ view, composer }) {
  const hint = [
    "Load documents with ",
    h("code", {}, "turnlog ingest PATH"),
    ", or try the agent ",
    h("code", {}, "echo"),
    ".",
  ];
  const order = "Ask below. You need not wait between questions: they are answered in order.";
  show(view, empty("Start a conversation", order, !caller.isCustomer && hint));
  composer.aim({ id: NEW, onSend: (id) => go(conversationAddress(id)) });
  composer.focus();
}

// A conversation whose first question is still in the outbox does not exist yet.
async function untilBegun({ view, outbox, signal }, id) {
  const isWaiting = () => outbox.unsent.some((question) => question.conversationId === id && question.isFirst);
  if (!isWaiting()) return;
  show(
    view,
    h("div", { class: "late" }, empty("A new conversation", "It begins once the store has its first question.")),
  );
  while (isWaiting())
    await new Promise((resolve) => outbox.addEventListener("change", resolve, { once: true, signal }));
}

function showGone({ view, composer, drafts }, id, title, reason) {
  composer.aim(null);
  show(view, empty(title, reason, lastDraft(drafts.get(id).text)));
  drafts.forget(id);
}

export async function conversation(context, id, { isEvents, turn }) {
  if (id === "." || id === "..")
    throw new Error("A browser drops this id from an address. Use turnlog history instead.");
  const { view, composer, outbox, refreshList, signal } = context;
  // Questions can be written and sent while the page is still loading, or cannot be.
  composer.aim(isEvents ? null : { id, title: outbox.unsent.find((each) => each.conversationId === id)?.title });
  if (!turn) composer.focus();
  await untilBegun(context, id);

  // The version comes first: the turns are then at least as new, and the stream repeats rather than skips.
  let first;
  try {
    first = await get(conversationPath(id), {}, signal);
  } catch (error) {
    if (error.status !== 404) throw error;
    return showGone(context, id, "This cannot be shown", error.message);
  }
  const header = new Header(first, isEvents ? "Events" : "Turns", context);
  const content = isEvents ? eventLog(id, signal) : new Transcript(id, signal, header.fork);
  const onSend = () => (content.reachesTheEnd ? content.scrollToEnd() : go(conversationAddress(id)));
  const aim = (latest) =>
    composer.aim(!isEvents && caller.owns(latest) ? { id, title: titleOf(latest), onSend } : null);
  let isDeleted = false;

  const refresh = coalesced(async () => {
    try {
      const latest = await get(conversationPath(id), {}, signal);
      if (isDeleted) return;
      header.describe(latest);
      aim(latest);
      refreshList();
    } catch (error) {
      if (error.isPassing) pause(2000).then(refresh);
    }
  });

  function onEvent(event) {
    if (event.type === "delete") {
      isDeleted = true;
      refreshList();
      return showGone(context, id, "This conversation was deleted");
    }
    if (event.type === "question") outbox.confirm(event.event_id);
    content.take(event);
    if (event.number && event.type !== "step") refresh();
  }

  aim(first);
  show(view, header.element, content.element);
  await content.load(turn);
  refreshList();
  follow(id, first.version, signal, onEvent, header.connection.onTrouble);
}
