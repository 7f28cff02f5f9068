"""Reading JSON Schemas: their alternatives, and a short spelling for prompts."""

import json

from jsonpointer import resolve_pointer

from turnlog.agents.tools.contract import Schema, Tool
from turnlog.events.domain.model import Json

_MAX_DEPTH = 6
_BOUNDS = ("format", "pattern", "minimum", "maximum", "minItems", "maxItems", "maxLength")


def alternatives(schema: Json, root: Schema, depth: int = 0) -> list[Schema]:
    """The plain schemas that a value may fit, each with at most one type. `{}` stands for anything."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        target = resolve_pointer(root, reference[1:], {}) if reference.startswith("#/") else {}
        return alternatives(target, root, depth + 1)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [plain for choice in choices for plain in alternatives(choice, root, depth + 1)]
    if parts := schema.get("allOf"):
        return alternatives(parts[0], root, depth + 1) if len(parts) == 1 else [{}]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema]


def is_closed(schema: Schema) -> bool:
    """Whether an object has only its listed fields. Listing some and not mentioning others counts as that."""
    if "patternProperties" in schema:
        return False
    if "additionalProperties" in schema:
        return schema["additionalProperties"] is False
    return bool(schema.get("properties"))


def signature(tool: Tool) -> str:
    """A tool as the planner reads it, in a fraction of the tokens of its schemas."""
    inputs = _fields(alternatives(tool.input_schema, tool.input_schema)[0], tool.input_schema, 0)
    output = _spelled(tool.output_schema, tool.output_schema, 0) + _note(tool.output_schema)
    effect = "" if tool.read_only else " [changes data]"
    return f"{tool.name}({inputs}) -> {output}{effect}\n  {' '.join(tool.description.split())}".rstrip()


def field_names(schema: Schema) -> set[str]:
    """The name of every field, at any depth."""
    names: set[str] = set()
    waiting: list[Json] = [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            if isinstance(node.get("properties"), dict):
                names.update(node["properties"])
            waiting.extend(node.values())
        elif isinstance(node, list):
            waiting.extend(node)
    return names


def _spelled(schema: Json, root: Schema, depth: int) -> str:
    return "|".join(dict.fromkeys(_plain(plain, root, depth) for plain in alternatives(schema, root)))


def _plain(schema: Schema, root: Schema, depth: int) -> str:
    if "const" in schema or "enum" in schema:
        return "|".join(json.dumps(value, ensure_ascii=False) for value in schema.get("enum") or [schema.get("const")])
    kind = str(schema.get("type", "object" if "properties" in schema else "any"))
    if depth >= _MAX_DEPTH:
        return kind
    if kind == "array":
        return f"[{_spelled(schema.get('items'), root, depth + 1)}]"
    if kind == "object" and schema.get("properties"):
        return f"{{{_fields(schema, root, depth + 1)}}}"
    if kind == "object" and isinstance(schema.get("additionalProperties"), dict):
        return f"{{<key>: {_spelled(schema['additionalProperties'], root, depth + 1)}}}"
    bounds = ", ".join(f"{name} {schema[name]}" for name in _BOUNDS if name in schema)
    return f"{kind}<{bounds}>" if bounds else kind


def _fields(schema: Schema, root: Schema, depth: int) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_spelled(field, root, depth)}{_default(field)}{_note(field)}"
        for name, field in schema.get("properties", {}).items()
    )


def _default(field: Json) -> str:
    known = isinstance(field, dict) and field.get("default") is not None
    return f" = {json.dumps(field['default'], ensure_ascii=False)}" if known else ""


def _note(field: Json) -> str:
    text = field.get("description") if isinstance(field, dict) else None
    return f" /* {' '.join(str(text).split())} */" if text else ""
