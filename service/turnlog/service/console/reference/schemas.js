// The OpenAPI document's schemas, as tables of fields and as examples.

import { h } from "../ui/dom.js";
import { markdown } from "../ui/markdown.js";
import { table } from "../ui/parts.js";

export const api = await (await fetch("openapi.json")).json();

const nameOf = (schema) => schema.$ref.split("/").pop();
const choicesOf = (schema) => (schema.anyOf ?? schema.oneOf)?.filter((each) => each.type !== "null");

export function resolved(schema) {
  if (schema.$ref) return api.components.schemas[nameOf(schema)];
  return choicesOf(schema) ? resolved(choicesOf(schema)[0]) : schema;
}

function typeOf(schema) {
  if (choicesOf(schema)) return choicesOf(schema).map((each, place) => [place > 0 && " or ", typeOf(each)]);
  if (schema.$ref) return h("a", { href: `#${nameOf(schema)}` }, nameOf(schema));
  if (schema.items) return ["list of ", typeOf(schema.items)];
  return schema.enum?.join(" | ") ?? schema.const ?? schema.format ?? schema.type ?? "any JSON";
}

// Each field has a `name` and a `schema`, and may have `required` and a `description`.
export function fieldTable(title, fields) {
  const row = ({ name, schema, required, description }) => [
    h("code", {}, name),
    typeOf(schema),
    required ? "required" : (JSON.stringify(schema.default) ?? ""),
    markdown(description ?? schema.description ?? ""),
  ];
  return fields.length > 0 && table([title, "Type", "Default", "Meaning"], fields.map(row));
}

export function fieldsOf(schema) {
  const { properties = {}, required = [] } = resolved(schema);
  return Object.entries(properties).map(([name, each]) => ({ name, schema: each, required: required.includes(name) }));
}

export const exampleOf = (schema) => resolved(schema).examples?.[0];

// A value with only what is required, for a schema that has no example.
export function outlineOf(schema, name = "") {
  const { enum: choices, const: only, type, items } = resolved(schema);
  if (choices || only) return only ?? choices[0];
  if (type === "array") return [outlineOf(items, name)];
  if (type === "string") return name.toUpperCase();
  if (type && type !== "object") return type === "boolean" || 1;
  const needed = fieldsOf(schema).filter((field) => field.required);
  return Object.fromEntries(needed.map((field) => [field.name, outlineOf(field.schema, field.name)]));
}
