// Which page the address shows.

import { approvals } from "./pages/approvals.js";
import { conversation, newConversation } from "./pages/conversation.js";
import { notes } from "./pages/notes.js";
import { operate } from "./pages/operate.js";
import { queue } from "./pages/queue.js";
import { search } from "./pages/search.js";
import { ticket } from "./pages/ticket.js";
import { usage } from "./pages/usage.js";
import { dismissToast } from "./ui/controls.js";
import { closeDialog } from "./ui/dialogs.js";
import { h, show } from "./ui/dom.js";
import { empty } from "./ui/parts.js";

const PAGES = new Map(Object.entries({ approvals, notes, operate, queue, search, usage }));
const RETRY_MILLISECONDS = 2000;

function open(context) {
  const [path, query] = location.hash.split("?");
  const [, name, id, tab] = path.split("/");
  const parameters = new URLSearchParams(query);
  if (name === "c" && id) {
    const turn = Number(parameters.get("turn")?.match(/^\d{1,15}$/));
    return conversation(context, decodeURIComponent(id), { isEvents: tab === "events", turn });
  }
  if (!PAGES.has(name)) return newConversation(context);
  context.composer.aim(null);
  return name === "queue" && id ? ticket(context, decodeURIComponent(id)) : PAGES.get(name)(context, parameters);
}

// A page is a function of a context: the `shared` parts, and a signal that aborts when it is left.
export function route(shared, sessionSignal) {
  let current = new AbortController();

  async function load() {
    current.abort();
    current = new AbortController();
    const signal = AbortSignal.any([current.signal, sessionSignal]);
    try {
      await open({ ...shared, signal });
    } catch (error) {
      if (signal.aborted) return;
      show(shared.view, empty("This cannot be shown", error.message, error.isPassing && "Still trying."));
      if (error.isPassing) setTimeout(() => signal.aborted || load(), RETRY_MILLISECONDS);
      else shared.composer.aim(null);
    }
  }

  function navigate() {
    closeDialog();
    dismissToast();
    show(shared.view, h("div", { class: "empty late" }, "Loading…"));
    load();
  }

  addEventListener("hashchange", navigate, { signal: sessionSignal });
  navigate();
}
