"""References to earlier results: `${step/json/pointer}`.

Alone, a reference keeps its type; within text it is interpolated. `$${` is a literal `${`. A `*` in
the pointer takes every item. Only what the planner wrote is scanned, never what a tool returned.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from jsonpointer import JsonPointer, JsonPointerException

from turnlog.agents.tools.arguments import Pending
from turnlog.agents.tools.contract import Schema
from turnlog.agents.tools.excerpts import compact
from turnlog.agents.tools.schemas import alternatives, is_closed
from turnlog.events.domain.model import Json

NAME = re.compile(r"[\w-]{1,64}")
EVERY = "*"
_MARK = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")


class BadReference(ValueError):
    pass


@dataclass(frozen=True)
class Reference:
    text: str
    name: str
    path: tuple[str, ...]

    def problem(self, depth: int, what: str) -> BadReference:
        place = "/".join((self.name, *self.path[:depth]))
        return BadReference(f"{self.text}: {place} {what}")


def references(template: Json) -> Iterator[Reference]:
    if isinstance(template, str):
        yield from (piece for piece in _pieces(template) if isinstance(piece, Reference))
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from references(item)


def sole_reference(template: Json) -> Reference | None:
    pieces = _pieces(template) if isinstance(template, str) else []
    return pieces[0] if len(pieces) == 1 and isinstance(pieces[0], Reference) else None


def resolve(template: Json, values: Mapping[str, Json]) -> Json:
    return _filled(template, lambda reference: _follow(reference, values[reference.name]))


def with_pending(template: Json) -> Json:
    """The template with a placeholder for each value that is not known yet."""
    return _filled(template, lambda _: Pending())


def _filled(template: Json, value_of: Callable[[Reference], Json]) -> Json:
    if isinstance(template, dict):
        return {name: _filled(item, value_of) for name, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, value_of) for item in template]
    if not isinstance(template, str):
        return template
    values = [piece if isinstance(piece, str) else value_of(piece) for piece in _pieces(template)]
    if len(values) == 1:
        return values[0]
    if any(isinstance(value, Pending) for value in values):
        return Pending()
    return "".join(value if isinstance(value, str) else compact(value) for value in values)


def _pieces(text: str) -> list[str | Reference]:
    pieces: list[str | Reference] = []
    end = 0
    for mark in _MARK.finditer(text):
        pieces += [text[end : mark.start()], "${" if mark[1] is None else _parsed(mark)]
        end = mark.end()
    return [piece for piece in (*pieces, text[end:]) if piece != ""]


def _parsed(mark: re.Match[str]) -> Reference:
    name, slash, pointer = mark[1].partition("/")
    if not mark[2] or not NAME.fullmatch(name):
        raise BadReference(f"{mark[0][:80]} is no reference: write ${{step/field/0}}, or $${{ for a literal ${{")
    try:
        return Reference(mark[0], name, tuple(JsonPointer(slash + pointer).parts))
    except JsonPointerException:
        raise BadReference(f"{mark[0]}: in a pointer, write ~0 for ~ and ~1 for /") from None


def _follow(reference: Reference, start: Json) -> Json:
    found, many = [start], False
    for depth, part in enumerate(reference.path):
        reached = []
        for value in found:
            if isinstance(value, dict) and part in value:
                reached.append(value[part])
            elif isinstance(value, dict | list) and part == EVERY:
                reached.extend(value.values() if isinstance(value, dict) else value)
                many = True
            elif isinstance(value, list) and _is_index(part) and int(part) < len(value):
                reached.append(value[int(part)])
            else:
                raise reference.problem(depth, _lacks(value, part))
        found = reached
    return found if many else found[0]


def _is_index(part: str) -> bool:
    return part.isascii() and part.isdigit() and len(part) < 10


def _lacks(value: Json, part: str) -> str:
    if isinstance(value, dict):
        return _no_field(part, list(value))
    if isinstance(value, list):
        return f"has {len(value)} items, so there is no item {part}" if _is_index(part) else _is_a_list(part)
    return f"is {compact(value)[:60]}, which has no '{part}'"


def _no_field(part: str, fields: list[str]) -> str:
    return f"has no field '{part}' (its fields are: {', '.join(fields[:30]) or 'none'})"


def _is_a_list(part: str) -> str:
    return f"is a list: write /0/{part} for the first item's, or /*/{part} for every item's"


@dataclass(frozen=True)
class Shape:
    """What a value will look like, as far as a tool's output schema tells."""

    schema: Json
    root: Schema

    def listed(self) -> "Shape":
        return Shape({"type": "array", "items": self.schema}, self.root)

    def follow(self, reference: Reference) -> "Shape":
        """The shape that a reference leads to. It fails only if no value of this shape could satisfy it."""
        shape = self
        for depth, part in enumerate(reference.path):
            inner = shape.inside(part)
            if inner is None:
                raise reference.problem(depth, shape._lacks(part))
            shape = inner
        return shape.listed() if EVERY in reference.path else shape

    def inside(self, part: str) -> "Shape | None":
        found = [inner for choice in alternatives(self.schema, self.root) for inner in _inside(choice, part)]
        return (
            Shape({"anyOf": [plain for f in found for plain in alternatives(f, self.root)]}, self.root)
            if found
            else None
        )

    def _lacks(self, part: str) -> str:
        first = alternatives(self.schema, self.root)[0]
        if first.get("type") == "array":
            return _is_a_list(part)
        if "properties" in first:
            return _no_field(part, list(first["properties"]))
        return f"is of type {first.get('type')}, which has no '{part}'"


ANYTHING = Shape({}, {})


def _inside(schema: Schema, part: str) -> list[Json]:
    match schema.get("type"):
        case "array":
            return [{} if "prefixItems" in schema else schema.get("items")] if part == EVERY or _is_index(part) else []
        case "object":
            fields = schema.get("properties", {})
            others = [] if is_closed(schema) else [schema.get("additionalProperties")]
            return [fields[part]] if part in fields else [*fields.values(), *others] if part == EVERY else others
        case None:
            return [{}]
    return []
