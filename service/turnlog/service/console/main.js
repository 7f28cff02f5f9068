// Signing in, and putting a session's parts together.

import { Composer } from "./conversation/composer.js";
import { Drafts } from "./conversation/drafts.js";
import { Outbox } from "./conversation/outbox.js";
import { unsentList } from "./conversation/unsent.js";
import { route } from "./router.js";
import { key } from "./server/api.js";
import { caller } from "./server/caller.js";
import { pause, poll } from "./server/timing.js";
import { sidebar } from "./sidebar.js";
import { button, form, ignoreDoubleClicks } from "./ui/controls.js";
import { confirm } from "./ui/dialogs.js";
import { h, show } from "./ui/dom.js";
import { empty, muted, problem } from "./ui/parts.js";
import { counted } from "./ui/text.js";
import { applyTheme } from "./ui/theme.js";

// Resolves once a key has been given.
function askForKey(refusal) {
  return new Promise((resolve) => {
    const checks = { required: true, pattern: "\\s*[!-~]+\\s*" };
    const field = h("input", { type: "password", "aria-label": "API key or token", autocomplete: "off", ...checks });
    const hint = muted(
      "Paste an API key or an OIDC token. Make a key with ",
      h("code", {}, "turnlog keys create NAME"),
      ".",
    );
    const content = [
      h("h1", {}, "Sign in to turnlog"),
      hint,
      field,
      refusal && problem(refusal),
      h("button", { class: "primary" }, "Sign in"),
    ];
    show(
      document.body,
      form({ class: "card stack sign-in" }, () => resolve(field.value.trim()), content),
    );
    field.focus();
  });
}

// Nothing that was typed stays in the browser.
function signOut(outbox) {
  const perform = () => {
    outbox.clear();
    sessionStorage.clear();
    location.reload();
  };
  if (!outbox.unsent.length) return perform();
  const text = `That discards ${counted(outbox.unsent.length, "unsent question")}.`;
  confirm({ title: "Sign out?", text, action: "Sign out", perform });
}

// Resolves when the server no longer takes the key.
async function runSession() {
  const session = new AbortController();
  const { signal } = session;
  const [drafts, outbox] = [new Drafts(caller.me.owner), new Outbox(caller.me.owner, signal)];
  const [view, composer] = [h("div", { class: "view" }), new Composer(drafts, outbox, signal)];
  const side = sidebar(() => signOut(outbox), signal);
  const unsent = unsentList(outbox, (question, refusal) => composer.takeBack(question, refusal));
  const main = h("main", { tabindex: -1 }, view, unsent, composer.element);
  show(
    document.body,
    button("Skip to the content", () => main.focus(), { class: "skip" }),
    side.elements,
    main,
  );
  route({ view, composer, drafts, outbox, refreshList: side.refresh }, signal);
  // For the agents that are alive. The sidebar says so when the server is away.
  poll(3000, signal, () => caller.refresh().catch(() => {}));
  await new Promise((resolve) => addEventListener("signed-out", resolve, { once: true }));
  session.abort();
}

applyTheme();
ignoreDoubleClicks();
// One loop, so that there is never a second session.
for (;;) {
  try {
    await caller.identify();
    await runSession();
  } catch (error) {
    if (error.status === 401) caller.useKey(await askForKey(key.get() && error.message));
    else {
      show(document.body, empty("The console cannot start", error.message, "Still trying."));
      await pause(2000);
    }
  }
}
