// Signing in, and which page the address shows.

import { caller, get, key } from "./api.js";
import { approvals } from "./approvals.js";
import { composer } from "./composer.js";
import { conversation, newConversation } from "./conversation.js";
import { button, empty, h, show } from "./dom.js";
import { operate } from "./operate.js";
import { queue, ticket } from "./queue.js";
import { search } from "./search.js";
import { sidebar } from "./sidebar.js";

function signIn(problem) {
  const field = h("input", { type: "password", "aria-label": "API key or token", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    key.set(field.value.trim());
    start();
  };
  const hint = h("p", { class: "muted" }, "Paste an API key or an OIDC token. Make a key with ", h("code", {}, "turnlog keys create NAME"), ".");
  const refusal = problem && h("p", { class: "notice bad", role: "alert" }, problem);
  show(document.body, h("form", { class: "card stack sign-in", onsubmit }, h("h1", {}, "Sign in to turnlog"), hint, field, refusal, h("button", { class: "primary" }, "Sign in")));
  field.focus();
}

function run(me) {
  Object.assign(caller, { owner: me.owner, isCustomer: me.role === "customer" });
  const session = new AbortController();
  const [side, view, asking] = [sidebar(me, session.signal), h("div", { class: "view" }), composer(me)];
  let page = new AbortController();

  async function route() {
    page.abort();
    const { signal } = (page = new AbortController());
    const context = { view, composer: asking, refreshList: side.refresh, signal };
    const [path, query] = location.hash.split("?");
    const [, name, id, tab] = path.split("/");
    side.markCurrent();
    document.querySelector("dialog")?.close();
    if (name !== "c") asking.aim(null);
    try {
      if (name === "c") await conversation(context, decodeURIComponent(id), tab);
      else if (name === "search") await search(context, new URLSearchParams(query));
      else if (name === "approvals") await approvals(context, new URLSearchParams(query), me);
      else if (name === "queue") await (id ? ticket(context, decodeURIComponent(id), me) : queue(context, new URLSearchParams(query)));
      else if (name === "operate") operate(context);
      else newConversation(context);
    } catch (error) {
      if (signal.aborted) return;
      asking.aim(null);
      show(view, empty("This cannot be shown", error.message, error.status !== 404 && button("Try again", route)));
    }
  }

  const end = () => (session.abort(), page.abort(), start());
  addEventListener("hashchange", route, { signal: session.signal });
  addEventListener("signed-out", end, { signal: session.signal });
  const skip = button("Skip to the content", () => main.focus(), { class: "skip" });
  const main = h("main", { tabindex: -1 }, view, asking.element);
  show(document.body, skip, side.element, main);
  route();
}

async function start() {
  try {
    run(await get("v1/me"));
  } catch (error) {
    if (error.status === 401) signIn(key.get() && error.message);
    else show(document.body, empty("The console cannot start", error.message, button("Try again", start)));
  }
}

if (localStorage.getItem("turnlog-theme")) document.documentElement.dataset.theme = localStorage.getItem("turnlog-theme");
start();
