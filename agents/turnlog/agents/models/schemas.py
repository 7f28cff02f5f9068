"""JSON Schemas in the forms that endpoints take."""

from typing import Any
from urllib.parse import unquote

from turnlog.events.domain.model import Json

Schema = dict[str, Any]

# References can multiply, so a small schema may stand for a huge one.
_MOST_INLINED = 500
_DEEPEST = 64
_BY_NAME = ("properties", "patternProperties")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def tool_parameters(schema: Schema) -> Schema:
    """The schema with its references written out, since Ollama drops them, and with all that OpenAI demands.

    Where a type holds itself, the inner one is any object. Arguments are still checked against the original.
    """
    inlined = 0

    def plain(node: Json, path: tuple[str, ...], depth: int) -> Json:
        nonlocal inlined
        if isinstance(node, list):
            return [plain(each, path, depth + 1) for each in node]
        if not isinstance(node, dict):
            return node
        if depth > _DEEPEST:
            return {}
        node = {key: value for key, value in node.items() if key not in ("$defs", "definitions")}
        if isinstance(parts := node.get("allOf"), list) and len(parts) == 1 and isinstance(parts[0], dict):
            del node["allOf"]
            return plain(parts[0] | node, path, depth + 1)
        if isinstance(reference := node.pop("$ref", None), str):
            target = referred_to(reference, schema)
            inlined += 1
            if reference in path or inlined > _MOST_INLINED:
                target = {key: target[key] for key in ("type", "description") if key in target}
            return plain(target | node, (*path, reference), depth + 1)
        for key, value in node.items():
            if key in _BY_NAME and isinstance(value, dict):
                node[key] = {name: plain(each, path, depth + 1) for name, each in value.items()}
            elif key in _NESTED:
                node[key] = plain(value, path, depth + 1)
        return {"items": {}} | node if node.get("type") == "array" else node

    root: Schema = plain(schema, (), 0)
    return root | {"type": "object", "properties": root.get("properties") or {}}


def referred_to(reference: str, root: Schema) -> Schema:
    node: Json = root if reference.startswith("#") else {}
    for part in unquote(reference).split("/")[1:]:
        if isinstance(node, list):
            node = {str(position): each for position, each in enumerate(node)}
        node = node.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def can_be_strict(schema: Json) -> bool:
    """OpenAI holds a reply to a schema only if all is typed, and each object has fixed fields that are all required."""
    if not isinstance(schema, dict):
        return False
    if "anyOf" in schema:
        return all(map(can_be_strict, schema["anyOf"]))
    if schema.get("type") == "array":
        return can_be_strict(schema.get("items"))
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        is_fixed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(fields)
        return is_fixed and all(map(can_be_strict, fields.values()))
    return "type" in schema
