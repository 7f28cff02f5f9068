"""Fitting arguments to a tool's schema: safe mismatches are converted, and the rest get a precise error."""

import json
import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal

from dateutil import parser as dates
from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from turnlog.agents.tools.contract import Schema, Tool
from turnlog.agents.tools.schemas import alternatives, is_closed
from turnlog.events.domain.model import Json


class Pending:
    """Stands for a value that an earlier step has yet to produce."""

    def __repr__(self) -> str:
        return "<reference>"


class WrongArguments(ValueError):
    pass


# No leading zeros: "007" is a code, and 7 would lose part of it.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d{1,30})?", re.ASCII)
_FORMATS = FormatChecker(["date"])
_UNLIKE_DEFAULTS = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-03"))
_YEAR_FIRST = re.compile(r"\d{4}\D|\d{8}")
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


@_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.fromisoformat(value))


def fitted(tool: Tool, arguments: dict[str, Json]) -> dict[str, Json]:
    """The arguments as the tool wants them. Any `Pending` value is taken on trust."""
    schema = tool.input_schema
    converted: dict[str, Json] = _convert(arguments, schema, schema)
    if problems := list(_problems(converted, schema)):
        raise WrongArguments("; ".join(problems[:8]))
    return converted


def _problems(arguments: dict[str, Json], schema: Schema) -> Iterator[str]:
    top = alternatives(schema, schema)
    closed = len(top) == 1 and is_closed(top[0])
    if closed:
        known = top[0].get("properties", {})
        for name in arguments:
            if name not in known:
                yield f"there is no argument '{name}' (the arguments are: {', '.join(known) or 'none'})"
    # An empty registry, so that a schema from a server cannot make us fetch an address.
    validator = validator_for(schema, Draft202012Validator)(schema, format_checker=_FORMATS, registry=Registry())
    try:
        errors = list(validator.iter_errors(arguments))
    except Unresolvable:
        return
    for error in errors:
        if closed and not error.path and error.validator == "additionalProperties":
            continue
        if error.validator in ("required", "additionalProperties") or not _has_pending(error.instance):
            yield _worded(error)


def _worded(error: ValidationError) -> str:
    reasons = [inner for inner in error.context or () if inner.validator_value != "null"] or [error]
    message = " and ".join(dict.fromkeys(_brief(reason) for reason in reasons))
    return f"argument '{'/'.join(map(str, error.absolute_path))}': {message}" if error.absolute_path else message


def _brief(error: ValidationError) -> str:
    value = repr(error.instance)
    message = error.message.replace(value, value[:80] + "…") if len(value) > 80 else error.message
    hint = " (write dates as YYYY-MM-DD)" if error.validator == "format" else ""
    if error.validator == "type" and isinstance(error.instance, list):
        hint = " (a list needs one call for each of its items)"
    return message[:400] + hint


def _has_pending(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_pending, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Pending)


def _convert(value: Json, schema: Json, root: Schema) -> Json:
    if isinstance(value, Pending):
        return value
    choices = alternatives(schema, root)
    fitting = [choice for choice in choices if _has_type(value, choice)]
    if len(fitting) == 1:
        return _refine(value, fitting[0], root)
    if not fitting:
        for choice in choices:
            if (changed := _retyped(value, choice.get("type"))) is not None:
                return _refine(changed, choice, root)
    return value


def _has_type(value: Json, schema: Schema) -> bool:
    return schema.get("type") not in _PYTHON_TYPES or type(value) in _PYTHON_TYPES[schema["type"]]


def _retyped(value: Json, kind: Json) -> Json:
    """The same value in another type, or None if that would be a guess."""
    number = type(value) in (int, float) and (isinstance(value, int) or math.isfinite(value))
    match kind:
        case "string" if number:
            return json.dumps(value)
        case "integer" | "number" if number or (isinstance(value, str) and _NUMBER.fullmatch(value.strip())):
            exact = Decimal(str(value))
            return int(exact) if exact == int(exact) else float(exact) if kind == "number" else None
        case "boolean" if isinstance(value, str):
            return {"true": True, "false": False}.get(value.strip().lower())
        case "array" if number or (isinstance(value, str) and not value.lstrip().startswith("[")):
            return [value]
        case "array" | "object" if isinstance(value, str):
            try:
                decoded = json.loads(value)
            except (ValueError, RecursionError):
                return None
            return decoded if type(decoded) in _PYTHON_TYPES[kind] else None
    return None


def _refine(value: Json, schema: Schema, root: Schema) -> Json:
    if isinstance(value, list):
        return [_convert(item, schema.get("items"), root) for item in value]
    if isinstance(value, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        return {
            name: _convert(item, fields.get(name, others), root)
            for name, item in value.items()
            if not (item is None and _null_means_absent(name, schema, root))
        }
    if isinstance(value, str) and value not in schema.get("enum", [value]):
        same = [c for c in schema["enum"] if isinstance(c, str) and c.casefold() == value.strip().casefold()]
        return same[0] if len(same) == 1 else value
    if isinstance(value, str) and schema.get("format") in ("date", "date-time"):
        return _iso(value, schema["format"]) or value
    return value


def _null_means_absent(name: str, schema: Schema, root: Schema) -> bool:
    field = schema.get("properties", {}).get(name)
    nullable = any(_has_type(None, choice) for choice in alternatives(field, root))
    return not nullable and name not in schema.get("required", ())


def _iso(text: str, kind: str) -> str | None:
    """A date in ISO 8601, if the text can mean only one: "03/04/2024" and "March 4" cannot."""
    moment = _only_reading(text.strip())
    if moment is None:
        return None
    if kind == "date":
        return date.isoformat(moment) if moment.time() == time() else None
    return moment.isoformat()


def _only_reading(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if len(text) > 64 or not re.search(r"\d{4}", text):
            return None
    orders = (False,) if _YEAR_FIRST.match(text) else (False, True)
    try:
        readings = {
            dates.parse(text, default=default, dayfirst=day_first, tzinfos=_explicit_zone)
            for default in _UNLIKE_DEFAULTS
            for day_first in orders
        }
    except (ValueError, OverflowError):
        return None
    return readings.pop() if len(readings) == 1 else None


def _explicit_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError("a zone's abbreviation can mean several offsets")
    return offset
