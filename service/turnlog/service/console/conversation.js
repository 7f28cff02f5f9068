// The page of one conversation: its turns, or its raw events.

import { call, caller, conversationPath, follow, get, randomId } from "./api.js";
import { askUser, badge, button, counted, empty, folded, h, json, linkTo, show } from "./dom.js";
import { Transcript } from "./transcript.js";

export function newConversation({ view, composer, refreshList, signal }) {
  const id = randomId();
  const hint = ["Load documents with ", h("code", {}, "turnlog ingest PATH"), ", or try the agent ", h("code", {}, "echo"), "."];
  show(view, empty("Start a conversation", "Ask below. You need not wait between questions: they are answered in order.", !caller.isCustomer && hint));
  let isNamed = false;
  composer.aim(id, async (text) => {
    if (isNamed) return;
    isNamed = true;
    if (!signal.aborted) location.hash = linkTo(id);
    await call("PATCH", conversationPath(id), { body: { name: [...text.trim()].slice(0, 60).join("") } }).catch(() => {});
    refreshList();
  });
}

function eventLog(id, signal) {
  const [list, more] = [h("div", { class: "page events" }), h("div", { class: "earlier" })];
  let [last, streamed, isWhole] = [0, 0, false];
  const take = (event) => {
    if (event.number !== last + 1) return;
    last = event.number;
    const said = event.text || event.input || event.name || event.step_id || event.reason || "";
    const time = h("time", {}, new Date(event.recorded_at).toLocaleTimeString());
    const summary = [h("b", {}, event.number), badge(event.type, event.status), h("span", {}, said.slice(0, 200)), time];
    list.append(folded(summary, () => json(event)));
  };
  async function load() {
    const page = await get(`${conversationPath(id)}/events`, { max_results: 200, next_token: last }, signal);
    page.events.forEach(take);
    // The stream went past this page while it was on its way.
    if (!page.next_token && streamed > last) return load();
    isWhole = !page.next_token;
    show(more, !isWhole && button("Show later events", load));
  }
  function takeLive(event) {
    streamed = event.number ?? streamed;
    if (isWhole) take(event);
  }
  return { element: h("div", { class: "scroll", tabindex: 0 }, list, more), load, take: takeLive };
}

export async function conversation({ view, composer, refreshList, signal }, id, tab) {
  if (id === "." || id === "..") throw new Error("A browser drops this id from an address. Use turnlog history instead.");
  const path = conversationPath(id);
  let metadata, isRefreshing;
  const [title, facts, link] = [h("h1"), h("p", { class: "muted" }), h("span", { role: "status", class: "muted" })];

  async function describe() {
    metadata = await get(path, {}, signal);
    show(title, metadata.name || id);
    const origin = metadata.forked_from && [" · forked from ", h("a", { href: linkTo(metadata.forked_from) }, metadata.forked_from)];
    show(facts, counted(metadata.num_interactions, "interaction"), metadata.name && ` · ${id}`, origin);
  }
  function refreshSoon() {
    isRefreshing ||= setTimeout(() => ((isRefreshing = null), describe().then(refreshList, () => {})), 150);
  }
  async function fork(through) {
    location.hash = linkTo((await call("POST", `${path}/fork`, { body: { through } })).conversation_id);
    refreshList();
  }
  async function rename() {
    const name = await askUser("Rename", "The id stays the same.", "Save", metadata.name);
    if (name !== null) await call("PATCH", path, { body: { name } });
  }
  async function remove() {
    if (!(await askUser("Delete this conversation?", "It is erased for good. Its forks stay.", "Delete for good"))) return;
    await call("DELETE", path);
    location.hash = "#/";
    refreshList();
  }
  function onEvent(event) {
    if (event.type === "delete") {
      composer.aim(null);
      show(view, empty("This conversation was deleted"));
    } else content.take(event);
    if (event.number && event.type !== "step") refreshSoon();
  }

  const content = tab === "events" ? eventLog(id, signal) : new Transcript(id, fork, signal);
  composer.aim(tab === "events" ? null : id, () => (content.element.scrollTop = content.element.scrollHeight));
  show(view, h("div", { class: "empty" }, h("p", {}, "Loading…")));
  // The version comes first: the turns are then at least as new, and the stream repeats rather than skips.
  await describe();
  const after = metadata.version;
  const tabLink = (label, name) => h("a", { href: linkTo(id, name && `/${name}`), "aria-current": (tab ?? "") === name && "page" }, label);
  const tabs = !caller.isCustomer && h("nav", { class: "tabs", "aria-label": "View" }, tabLink("Turns", ""), tabLink("Events", "events"));
  const actions = [button("Rename", rename), !caller.isCustomer && button("Fork", () => fork()), button("Delete", remove)];
  show(view, h("header", { class: "bar" }, h("div", {}, title, facts), link, tabs, actions), content.element);
  await content.load();
  follow(id, after, signal, onEvent, (reason) => show(link, reason && [badge("reconnecting", "cancelled"), " ", reason]));
}
