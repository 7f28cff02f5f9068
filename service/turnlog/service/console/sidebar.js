// Navigation, and the conversations, most recently active first.

import { get, key, poll } from "./api.js";
import { ago, button, counted, h, linkTo, show } from "./dom.js";

const [PAGE, MOST] = [50, 1000];

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("turnlog-theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

export function sidebar(me, signal) {
  const list = h("nav", { class: "conversations", "aria-label": "Conversations" });
  let [size, drawn, asked] = [PAGE, "", 0];

  function markCurrent() {
    const here = location.hash.split(/\?|\/events$/)[0];
    for (const link of element.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === here ? "page" : null;
  }

  async function refresh() {
    const mine = ++asked;
    const page = await get("v1/conversations", { max_results: size }).catch((error) => ({ conversations: [], problem: error.message }));
    const whoAndWhen = (each) => (each.owner === me.owner ? "" : `${each.owner} · `) + ago(each.update_time);
    const rows = page.conversations.map((each) => [each.conversation_id, each.name, each.num_interactions, whoAndWhen(each)]);
    if (mine !== asked || drawn === (drawn = JSON.stringify([rows, page.problem]))) return;
    const focused = list.contains(document.activeElement) && document.activeElement.href;
    show(
      list,
      rows.map(([id, name, count, when]) => h("a", { href: linkTo(id) }, h("b", {}, name || id), h("small", {}, `${counted(count, "interaction")} · ${when}`))),
      !rows.length && h("p", { class: "muted" }, page.problem ?? "No conversations yet."),
      page.next_token && size < MOST && button("Show more", () => ((size += PAGE), refresh()), { class: "quiet" }),
    );
    if (focused) [...list.children].find((link) => link.href === focused)?.focus();
    markCurrent();
  }

  const signOut = () => (key.set(null), location.reload());
  const element = h(
    "aside",
    {},
    h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "turnlog"),
    h(
      "nav",
      { "aria-label": "Pages" },
      h("a", { href: "#/" }, "New conversation"),
      h("a", { href: "#/search" }, "Search"),
      h("a", { href: "#/approvals" }, "Approvals"),
      me.role === "staff" && h("a", { href: "#/queue" }, "Queue"),
      me.operator && h("a", { href: "#/operate" }, "Operate"),
    ),
    list,
    h("footer", {}, h("span", {}, me.owner), h("a", { href: "docs" }, "API"), button("Theme", switchTheme, { class: "quiet" }), me.signed_in && button("Sign out", signOut, { class: "quiet" })),
  );
  poll(3000, signal, refresh);
  return { element, refresh, markCurrent };
}
