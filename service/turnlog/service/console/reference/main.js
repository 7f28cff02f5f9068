// The OpenAPI document as a page.

import { h, show } from "../ui/dom.js";
import { markdown } from "../ui/markdown.js";
import { folded, json, table } from "../ui/parts.js";
import { applyTheme } from "../ui/theme.js";
import { route } from "./routes.js";
import { api, exampleOf, fieldsOf, fieldTable, resolved } from "./schemas.js";

const ABOUT_STREAMS =
  `A stream is made of server-sent events. Each has an \`event\`, and JSON \`data\` with the same \`type\`.
Reconnect with the last \`id\` as \`Last-Event-ID\`, and nothing is missed or repeated.
A customer gets fewer events and fields. The example leaves out the fields that are empty.`.replaceAll("\n", " ");
const ABOUT_ERRORS =
  `Under \`/v1\` an error is an RFC 9457 problem. Its \`code\` is stable, and its \`detail\` is for people.
The routes of other products' protocols give those products' errors.`.replaceAll("\n", " ");

const section = (id, title, ...content) => h("section", { id }, h("h2", {}, title), content);

function routes() {
  const all = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map((entry) => [path, ...entry]),
  );
  const groups = Map.groupBy(all, ([, , operation]) => operation.tags[0]);
  return [...groups].map(([tag, members]) =>
    section(
      null,
      tag,
      members.map((member) => route(...member)),
    ),
  );
}

function events() {
  const event = ([type, schema]) =>
    folded([h("code", {}, type), h("span", { class: "muted" }, resolved(schema).description)], () => [
      markdown(resolved(schema).description),
      fieldTable("Field", fieldsOf(schema)),
    ]);
  const example = h("pre", { tabindex: 0, "aria-label": "Example" }, api["x-stream-example"].trim());
  return section(
    "events",
    "A stream's events",
    markdown(ABOUT_STREAMS),
    example,
    Object.entries(api["x-events"]).map(event),
  );
}

function errors() {
  const rows = api["x-errors"].map(({ status, code, meaning }) => [status, h("code", {}, code), markdown(meaning)]);
  const example = json(exampleOf(api.components.schemas.Problem));
  return section("errors", "Errors", markdown(ABOUT_ERRORS), example, table(["Status", "Code", "Meaning"], rows));
}

function shapes() {
  const ofEvents = new Set(Object.values(api["x-events"]).map(resolved));
  const shape = ([name, schema]) =>
    Object.assign(
      folded(name, () => fieldTable("Field", fieldsOf(schema))),
      { id: name },
    );
  const others = Object.entries(api.components.schemas).filter(([, schema]) => !ofEvents.has(schema));
  return section("shapes", "Shapes", others.map(shape));
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
  target?.scrollIntoView();
}

const links = {
  "A stream's events": "#events",
  Errors: "#errors",
  Shapes: "#shapes",
  "openapi.json": "openapi.json",
  Console: ".",
};
const header = [
  h("h1", {}, `turnlog API ${api.info.version}`),
  markdown("Send a key as a bearer token: `$KEY` in the examples. A store with no keys needs none."),
  h(
    "nav",
    { class: "row" },
    Object.entries(links).map(([label, href]) => h("a", { href }, label)),
  ),
];
applyTheme();
show(
  document.body,
  h("main", { class: "page stack events reference" }, header, routes(), events(), errors(), shapes()),
);
addEventListener("hashchange", reveal);
reveal();
