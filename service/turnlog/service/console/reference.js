// The OpenAPI document as a page.

import { badge, folded, h, show, table } from "./dom.js";
import { markdown } from "./markdown.js";

const api = await (await fetch("openapi.json")).json();
const resolved = (schema) => (schema.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema.anyOf ? resolved(schema.anyOf[0]) : schema);

function typeOf(schema) {
  if (schema.anyOf) return typeOf(schema.anyOf[0]);
  if (schema.$ref) return schema.$ref.split("/").pop();
  return schema.enum?.join(" | ") ?? schema.const ?? (schema.items ? `list of ${typeOf(schema.items)}` : (schema.type ?? "any JSON"));
}

const row = (name, schema, isRequired, text) => [
  h("code", {}, name),
  typeOf(schema),
  isRequired ? "required" : (JSON.stringify(schema.default) ?? ""),
  markdown(text ?? schema.description ?? ""),
];

function fields(title, schema) {
  const { properties, required = [] } = schema ? resolved(schema) : {};
  return properties && table([title, "Type", "Default", ""], Object.entries(properties).map(([name, each]) => row(name, each, required.includes(name))));
}

function operation(path, method, { summary, description, parameters = [], requestBody, responses }) {
  const replies = Object.entries(responses).filter(([status]) => status !== "default");
  return folded([badge(method.toUpperCase(), "running"), h("code", {}, path), h("span", { class: "muted" }, summary)], () =>
    h(
      "div",
      { class: "stack" },
      description && markdown(description),
      parameters.length > 0 && table(["Parameter", "Type", "Default", ""], parameters.map((p) => row(`${p.name} (${p.in})`, p.schema, p.required, p.description))),
      fields("Body", requestBody?.content["application/json"].schema),
      replies.map(([status, reply]) => fields(`Reply ${status}`, reply.content?.["application/json"]?.schema)),
    ),
  );
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) => Object.entries(methods).map((entry) => [path, ...entry]));
const groups = Object.entries(Object.groupBy(operations, ([, , about]) => about.tags[0]));
const intro = h("p", {}, "Send a key as a bearer token. For tools, there is ", h("a", { href: "openapi.json" }, "openapi.json"), ".");
show(
  document.body,
  h(
    "main",
    { class: "page stack events" },
    h("h1", {}, `turnlog API ${api.info.version}`),
    intro,
    groups.map(([tag, members]) => h("section", {}, h("h2", {}, tag), members.map((member) => operation(...member)))),
    h("section", {}, h("h2", {}, "Shapes"), Object.entries(api.components.schemas).map(([name, schema]) => folded(name, () => fields("Field", schema)))),
  ),
);
