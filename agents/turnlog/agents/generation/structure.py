"""Holding a reply to the JSON Schema that its question gave, since not every endpoint does. Pure.

The schema is a caller's, so only its structure is checked, in bounded steps: no pattern is run, and nothing is fetched.
"""

import json

from turnlog.agents.models import ModelFailed, parse_json
from turnlog.agents.models.schemas import Schema, referred_to
from turnlog.events.domain.model import Json

_MOST_STEPS = 50_000
_DEEPEST = 100
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


def structured(text: str, schema: Schema) -> str:
    """The JSON in a reply, without any fence or words around it. Raises `ModelFailed` unless it fits."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        try:
            value = parse_json(text)
        except ValueError:
            raise ModelFailed("the model's reply is not the JSON that was asked for", "invalid_answer") from None
        text = json.dumps(value, ensure_ascii=False)
    if not _Check(schema).fits(value, schema, 0):
        raise ModelFailed("the model's reply does not fit the schema that was given", "invalid_answer")
    return text


class _Check:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps = 0

    def fits(self, value: Json, schema: Json, depth: int) -> bool:
        self._steps += 1
        if not isinstance(schema, dict) or self._steps > _MOST_STEPS or depth > _DEEPEST:
            return schema is not False
        wanted = _listed(schema, "allOf")
        if isinstance(reference := schema.get("$ref"), str):
            wanted = [*wanted, referred_to(reference, self._root)]
        choices = _listed(schema, "anyOf") or _listed(schema, "oneOf") or [True]
        return (
            _is_allowed(value, schema)
            and all(self.fits(value, each, depth + 1) for each in wanted)
            and any(self.fits(value, each, depth + 1) for each in choices)
            and all(self.fits(part, each, depth + 1) for part, each in _parts(value, schema))
        )


def _listed(schema: Schema, keyword: str) -> list[Json]:
    return found if isinstance(found := schema.get(keyword), list) else []


def _is_allowed(value: Json, schema: Schema) -> bool:
    kind = _TYPES.get(type(value), "null")
    is_whole = kind == "integer" or (kind == "number" and value.is_integer())
    kinds = ("integer", "number") if is_whole else (kind,)
    named = _listed(schema, "type") or [schema.get("type", kind)]
    required = _listed(schema, "required") if kind == "object" else []
    return (
        any(each in named for each in kinds)
        and value in (_listed(schema, "enum") or [schema.get("const", value)])
        and all(name in value for name in required if isinstance(name, str))
    )


def _parts(value: Json, schema: Schema) -> list[tuple[Json, Json]]:
    """Each element or field, with its own schema."""
    if isinstance(value, list):
        return [(each, schema.get("items")) for each in value[len(_listed(schema, "prefixItems")) :]]
    if not isinstance(value, dict):
        return []
    fields = found if isinstance(found := schema.get("properties"), dict) else {}
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    return [(each, fields.get(name, others)) for name, each in value.items()]
