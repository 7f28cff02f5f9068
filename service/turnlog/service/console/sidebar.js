// Navigation, and the conversations, most recently active first. On a narrow screen it is a drawer.

import { titleOf } from "./conversation/header.js";
import { get } from "./server/api.js";
import { caller } from "./server/caller.js";
import { coalesced, poll } from "./server/timing.js";
import { address, conversationAddress } from "./ui/addresses.js";
import { button, quietButton } from "./ui/controls.js";
import { h, patch } from "./ui/dom.js";
import { badge, muted, problem } from "./ui/parts.js";
import { ago, counted, joined, words } from "./ui/text.js";
import { switchTheme } from "./ui/theme.js";

const [PAGE, MOST] = [50, 1000];

function link(href, ...content) {
  const here = location.hash.split(/\?|\/events$/)[0] || address("");
  return h("a", { href, "data-key": href, "aria-current": href === here && "page" }, content);
}

function pageLinks() {
  const { role, operator } = caller.me;
  return [
    link(address(""), "New conversation"),
    link(address("search"), "Search"),
    link(address("notes"), "Notes"),
    link(address("approvals"), "Approvals"),
    role === "staff" && link(address("queue"), "Queue"),
    !caller.isCustomer && link(address("usage"), "Usage"),
    operator && link(address("operate"), "Operate"),
  ];
}

function conversationLink(each) {
  const facts = joined(
    counted(each.num_interactions, "interaction"),
    !caller.owns(each) && each.owner,
    ago(each.update_time),
  );
  const about = h("small", {}, each.forked_from && [badge("fork", "model"), " "], facts);
  return link(conversationAddress(each.conversation_id), words("b", {}, titleOf(each)), about);
}

// The button that opens the drawer, and the shade behind it.
function drawerControls(drawer) {
  const setOpen = (isOpen) => (menu.ariaExpanded = isOpen);
  const properties = { class: "menu", "aria-label": "Menu", "aria-expanded": "false" };
  const menu = button("☰", () => setOpen(menu.ariaExpanded !== "true"), properties);
  drawer.addEventListener("click", (event) => event.target.closest("a") && setOpen(false));
  drawer.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    setOpen(false);
    menu.focus();
  });
  return [menu, h("div", { class: "shade", onclick: () => setOpen(false) })];
}

export function sidebar(signOut, signal) {
  const pages = h("nav", { "aria-label": "Pages" });
  const list = h("nav", { class: "conversations", "aria-label": "Conversations", tabindex: -1 });
  let [size, latest, trouble] = [PAGE, null, null];

  function draw() {
    patch(pages, pageLinks());
    patch(
      list,
      trouble && problem(latest && "This list may be old. ", trouble),
      latest?.conversations.map(conversationLink),
      latest?.conversations.length === 0 && muted("No conversations yet."),
      latest?.next_token && (size < MOST ? quietButton("Show more", showMore) : muted("Search finds the older ones.")),
    );
  }

  const refresh = coalesced(async () => {
    try {
      [latest, trouble] = [await get("v1/conversations", { max_results: size }, signal), null];
    } catch (error) {
      trouble = error.message;
    }
    if (!signal.aborted) draw();
  });

  function showMore() {
    size += PAGE;
    refresh();
  }

  const brand = h(
    "a",
    { class: "brand", href: address("") },
    h("img", { src: "console/icon.svg", alt: "" }),
    "turnlog",
  );
  const footer = h(
    "footer",
    {},
    h("span", { title: caller.me.owner }, caller.me.owner),
    h("a", { href: "docs" }, "API"),
    quietButton("Theme", switchTheme),
    caller.me.signed_in && quietButton("Sign out", signOut),
  );
  const drawer = h("aside", {}, brand, pages, list, footer);
  addEventListener("hashchange", draw, { signal });
  poll(3000, signal, refresh);
  draw();
  return { elements: [drawerControls(drawer), drawer], refresh };
}
