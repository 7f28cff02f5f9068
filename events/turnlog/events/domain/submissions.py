"""From a value in the inbox to a checked submission, or to the reason why it is none."""

import base64
import binascii
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from turnlog.events.domain import codec, limits
from turnlog.events.domain import model as m

M = TypeVar("M", bound=m.Frozen)
S = TypeVar("S", bound=m.Submission)

# `to_json` adds these for readers. Taking them back lets an export be submitted again.
_DERIVED = ("interaction_id", "status")


@dataclass(frozen=True)
class Unreadable:
    """A value that must be refused, with as much of its address as could be made out."""

    code: str
    reason: str
    conversation_id: str = ""
    event_id: str = ""
    answers: str = ""
    """The id of the question that it was meant to answer."""


def read(value: bytes | None) -> m.Submission | Unreadable:
    fields: dict[str, Any] = {}
    try:
        if value and value.startswith(codec.MAGIC):
            submission = codec.decode(value)
            fields = submission.__dict__ | {"type": codec.json_type(submission)}
            limits.check_size(len(value))
            limits.check(submission)
            return submission
        fields = _json_object(value or b"")
        return from_json(fields)
    except (codec.Undecodable, limits.Invalid) as error:
        answers = _id(fields, "question_id") if fields.get("type") == "answer" else ""
        return Unreadable(error.code, error.reason, _id(fields, "conversation_id"), _id(fields, "event_id"), answers)


def from_json(fields: dict[str, Any]) -> m.Submission:
    """The checked submission for its JSON form. Raises `limits.Invalid`."""
    kind = fields.get("type")
    if not isinstance(kind, str) or kind not in codec.JSON_TYPES:
        code = "missing_field" if kind is None else "invalid_field"
        raise limits.Invalid(f"type is missing or unknown; it must be one of {', '.join(codec.JSON_TYPES)}", code)
    given = {name: value for name, value in fields.items() if value is not None and name not in ("type", *_DERIVED)}
    if isinstance(given.get("attachments"), list):
        given["attachments"] = [_with_bytes(each, "data", "attachments.data") for each in given["attachments"]]
    if kind == "blob":
        given = _with_bytes(given, "content", "content")
    return checked(validated(codec.JSON_TYPES[kind], given))


def checked(submission: S) -> S:
    """As the log will give it back, with times in UTC to the microsecond. Raises `limits.Invalid`."""
    limits.check(submission)
    encoded = codec.encode(submission)
    limits.check_size(len(encoded))
    return cast(S, codec.decode(encoded))


def validated(model: type[M], fields: dict[str, Any]) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors(include_input=False, include_url=False)[0]
        name = ".".join(str(part) for part in problem["loc"]).encode(errors="replace").decode()[:80]
        match problem["type"]:
            case "missing":
                raise limits.Invalid(f"the field {name} is missing", "missing_field") from None
            case "extra_forbidden":
                raise limits.Invalid(f"there is no field {name}") from None
            case "string_unicode":
                raise limits.Invalid(f"{name or 'a field name'} cannot be encoded as UTF-8", "invalid_text") from None
        raise limits.Invalid(f"{name}: {problem['msg']}") from None


def _json_object(value: bytes) -> dict[str, Any]:
    if not value.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        raise limits.Invalid("the value is neither a JSON object nor Avro in single-object encoding", "malformed")
    try:
        fields: dict[str, Any] = codec.load_json(value.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise limits.Invalid("the JSON is not valid UTF-8", "invalid_text") from None
    except (ValueError, RecursionError) as error:
        raise limits.Invalid(f"the value is not valid JSON: {error}", "malformed") from None
    return fields


def _with_bytes(fields: Any, name: str, path: str) -> Any:
    if not isinstance(fields, dict) or not isinstance(fields.get(name), str):
        return fields
    try:
        standard = fields[name].translate(str.maketrans("-_", "+/"))
        return fields | {name: base64.b64decode(standard, validate=True)}
    except (binascii.Error, ValueError):
        raise limits.Invalid(f"{path} is not base64") from None


def _id(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str):
        return ""
    encoded = value.encode(errors="ignore")
    return value if len(encoded) <= limits.MAX_ID_BYTES and encoded.decode() == value else ""
