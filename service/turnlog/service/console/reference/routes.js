// One route of the reference: what it takes, gives and refuses, with an example.

import { h } from "../ui/dom.js";
import { markdown } from "../ui/markdown.js";
import { badge, folded, json, muted, table } from "../ui/parts.js";
import { exampleOf, fieldsOf, fieldTable, outlineOf } from "./schemas.js";

const IDS = { conversation_id: "support-1", interaction_id: "support-1.2", approval_id: "support-1.2" };

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const jsonSchemaOf = (message) => message?.content?.["application/json"]?.schema;

function curl(path, method, { parameters = [], requestBody, security }) {
  const needed = parameters.filter((each) => each.in === "query" && each.required);
  const query = new URLSearchParams(needed.map(({ name, schema }) => [name, outlineOf(schema, name)]));
  const filled = path.replace(/\{(\w+)\}/g, (_, name) => IDS[name] ?? name.toUpperCase());
  const schema = jsonSchemaOf(requestBody);
  return [
    `curl ${method === "get" ? "" : `-X ${method.toUpperCase()} `}${quoted(new URL(`.${filled}`, location) + (query.size ? `?${query}` : ""))}`,
    security?.length !== 0 && '-H "Authorization: Bearer $KEY"',
    schema && `-d ${quoted(JSON.stringify(exampleOf(schema) ?? outlineOf(schema)))}`,
    requestBody && !schema && "-H 'Content-Type: image/png' --data-binary @photo.png",
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

function reply([status, response]) {
  const schema = jsonSchemaOf(response);
  const example = schema && exampleOf(schema);
  const fields = schema && fieldTable(`Reply ${status}`, fieldsOf(schema));
  return [
    fields || muted(`Reply ${status}`, response.content ? "." : ", with no body."),
    example && folded(`An example of reply ${status}`, () => json(example)),
    response.content?.["text/event-stream"] &&
      muted("As a stream, it has ", h("a", { href: "#events" }, "these events"), "."),
  ];
}

function errors(responses) {
  const rows = responses
    .filter(([status]) => status >= 400)
    .map(([status, { description }]) => [status, markdown(description)]);
  return (
    rows.length > 0 && [
      table(["Error", "When"], rows),
      muted("Each has one of ", h("a", { href: "#errors" }, "these codes"), "."),
    ]
  );
}

export function route(path, method, operation) {
  const { summary, description, parameters = [], requestBody } = operation;
  const [responses, body] = [Object.entries(operation.responses), jsonSchemaOf(requestBody)];
  const heading = [badge(method.toUpperCase(), "running"), h("code", {}, path), h("span", { class: "muted" }, summary)];
  return folded(heading, () => [
    description && markdown(description),
    h("pre", { tabindex: 0, "aria-label": "Example" }, curl(path, method, operation)),
    fieldTable(
      "Parameter",
      parameters.map((each) => ({ ...each, name: `${each.name} (${each.in})` })),
    ),
    body && fieldTable("Body", fieldsOf(body)),
    responses.filter(([status]) => status < 400).map(reply),
    errors(responses),
  ]);
}
