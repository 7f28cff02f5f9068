"""Events as bytes: Avro single-object encoding, CloudEvents headers, and the JSON form."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from turnlog import schemas
from turnlog.events.domain import model as m
from turnlog.events.domain.names import interaction_id

MAGIC = b"\xc3\x01"
HEADER_BYTES = 10

JSON_TYPES: dict[str, type[m.Submission]] = {
    "create": m.ConversationCreated,
    "fork": m.ConversationForked,
    "amend_conversation": m.ConversationAmended,
    "assignment": m.ConversationAssigned,
    "clear": m.ConversationCleared,
    "delete": m.ConversationDeleted,
    "question": m.QuestionAsked,
    "cancel": m.CancelRequested,
    "decision": m.ApprovalDecided,
    "answer": m.QuestionAnswered,
    "failure": m.QuestionFailed,
    "cancellation": m.QuestionCancelled,
    "handoff": m.QuestionHandedOff,
    "step": m.StepRecorded,
    "interaction": m.InteractionRecorded,
    "amend_interaction": m.InteractionAmended,
    "retract": m.InteractionRetracted,
    "feedback": m.FeedbackGiven,
    "blob": m.BlobStored,
    "summary": m.SummaryWritten,
    "note": m.NoteWritten,
    "erase_note": m.NoteErased,
    "erase_owner": m.ErasureRequested,
}
_JSON_TYPE_NAMES = {model: name for name, model in JSON_TYPES.items()}
# Avro has no type for any JSON, short of a recursive one. These fields hold it as text.
JSON_FIELDS = frozenset({"attributes", "filter", "options", "details", "data"})
_OPTIONAL_TIME = ["null", {"type": "long", "logicalType": "timestamp-micros"}]
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Undecodable(Exception):
    """`reason` names the cause, and quotes nothing of the value."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason


@dataclass(frozen=True)
class _Version:
    model: type[m.Submission]
    header: bytes
    schema: Any
    json_fields: tuple[str, ...]
    time_fields: tuple[str, ...]


def header_of(schema: schemas.Schema) -> bytes:
    return MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def _version(schema: schemas.Schema) -> _Version:
    fields = schema["fields"]
    times = tuple(field["name"] for field in fields if field["type"] == _OPTIONAL_TIME)
    # The same bytes, and fastavro spends a fifth less on an event when we convert the times ourselves.
    plain = [field | {"type": ["null", "long"]} if field["name"] in times else field for field in fields]
    return _Version(
        m.RECORDS[schema["name"]],
        header_of(schema),
        fastavro.parse_schema(schema | {"fields": plain}),
        tuple(field["name"] for field in fields if field["name"] in JSON_FIELDS),
        times,
    )


@cache
def _versions() -> tuple[dict[bytes, _Version], dict[type[m.Submission], _Version]]:
    """Every released version by its header, and the newest by its model."""
    versions = list(map(_version, schemas.every_version()))
    return {version.header: version for version in versions}, {version.model: version for version in versions}


_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


load_json: Callable[[str], Any] = json.JSONDecoder(parse_constant=_no_constant).decode


def field_names(model: type[m.Submission]) -> list[str]:
    return [field["name"] for field in _versions()[1][model].schema["fields"]]


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def from_microseconds(count: int) -> datetime:
    return _EPOCH + _MICROSECOND * count


def encode(submission: m.Submission) -> bytes:
    version, out = _versions()[1][type(submission)], io.BytesIO()
    out.write(version.header)
    fields = to_record(submission)
    for name in version.time_fields:
        if fields[name] is not None:
            fields[name] = ("long", microseconds(fields[name]))
    fastavro.schemaless_writer(out, version.schema, fields)
    return out.getvalue()


def to_record(submission: m.Submission) -> dict[str, Any]:
    """The fields as its newest schema has them."""
    fields = dict(submission.__dict__)
    for name in _versions()[1][type(submission)].json_fields:
        if fields[name] is not None:
            fields[name] = _dump(fields[name])
    if fields.get("sources"):
        fields["sources"] = [
            source.__dict__ | {"attributes": None if source.attributes is None else _dump(source.attributes)}
            for source in fields["sources"]
        ]
    if fields.get("attachments"):
        fields["attachments"] = [attachment.__dict__ for attachment in fields["attachments"]]
    return fields


def decode(value: bytes) -> m.Submission:
    if not value.startswith(MAGIC):
        raise Undecodable("malformed", "the value is not in Avro single-object encoding")
    if len(value) < HEADER_BYTES:
        raise Undecodable("truncated", "the Avro value is truncated: it ends inside its schema fingerprint")
    if (version := _versions()[0].get(value[:HEADER_BYTES])) is None:
        raise Undecodable("unknown_schema", f"unknown schema, with fingerprint {value[2:HEADER_BYTES].hex()}")
    name, body = m.RECORD_NAMES[version.model], io.BytesIO(value)
    body.seek(HEADER_BYTES)
    try:
        fields: Any = fastavro.schemaless_reader(body, version.schema, None)
        for field in version.time_fields:
            if fields[field] is not None:
                fields[field] = from_microseconds(fields[field])
    except EOFError as error:
        raise Undecodable("truncated", f"the Avro value is truncated: it ends inside its {name}") from error
    except UnicodeDecodeError as error:
        raise Undecodable("invalid_text", f"a string in the {name} is not valid UTF-8") from error
    except Exception as error:  # fastavro raises many kinds.
        raise Undecodable("malformed", f"the value is not a valid Avro {name}: truncated or damaged") from error
    if body.tell() != len(value):
        raise Undecodable("malformed", f"{len(value) - body.tell()} bytes follow the end of the {name}")
    return from_record(version.model, fields)


def from_record(model: type[m.Submission], fields: dict[str, Any]) -> m.Submission:
    for field in _versions()[1][model].json_fields:
        _parse_json_field(fields, field)
    for source in fields.get("sources", ()):
        _parse_json_field(source, "attributes")
    # Fields that an older version lacks take the model's defaults, which are the schema's.
    return model.model_validate(fields)


def _parse_json_field(fields: dict[str, Any], name: str) -> None:
    if fields.get(name) is not None:
        try:
            fields[name] = load_json(fields[name])
        except (ValueError, RecursionError) as error:
            raise Undecodable("invalid_field", f"{name} does not hold valid JSON") from error


def decode_event(value: bytes) -> m.Event:
    event = decode(value)
    if not isinstance(event, m.Event):
        raise Undecodable("malformed", "the value is a request, not an event")
    return event


def number_of(value: bytes) -> int:
    """An encoded event's number, without decoding the rest. Every record begins with two strings, then that."""
    if not value.startswith(MAGIC):
        raise Undecodable("malformed", "the value is not in Avro single-object encoding")
    try:
        at = HEADER_BYTES
        for _ in ("conversation_id", "event_id"):
            length, at = _long_at(value, at)
            at += length
        return _long_at(value, at)[0]
    except IndexError:
        raise Undecodable("truncated", "the Avro value is truncated: it ends before its number") from None


def _long_at(value: bytes, at: int) -> tuple[int, int]:
    """An Avro long that is not negative, and where the next field begins."""
    zigzag = 0
    for shift in range(0, 70, 7):
        byte, at = value[at], at + 1
        zigzag |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return zigzag >> 1, at


def json_type(submission: m.Submission) -> str:
    return _JSON_TYPE_NAMES[type(submission)]


def to_json(event: m.Submission) -> dict[str, Any]:
    """The form that the inbox takes. What is about an interaction also names it."""
    fields = {"type": json_type(event), **event.model_dump(mode="json")}
    if isinstance(event, m.AgentEvent) and event.question_number:
        fields["interaction_id"] = interaction_id(event.conversation_id, event.question_number)
    elif isinstance(event, m.QuestionAsked | m.InteractionRecorded) and event.number:
        fields["interaction_id"] = interaction_id(event.conversation_id, event.number)
    if isinstance(event, m.Outcome):
        fields["status"] = m.OUTCOME_STATUS[type(event)]
    return fields


def headers(event: m.Event, source: str) -> list[tuple[str, bytes | None]]:
    """CloudEvents binary mode. The source must name the conversation, as event ids are unique only within one."""
    assert event.occurred_at is not None
    found: list[tuple[str, bytes | None]] = [
        ("content-type", b"application/avro"),
        ("ce_specversion", b"1.0"),
        ("ce_type", b"turnlog." + m.RECORD_NAMES[type(event)].encode()),
        ("ce_source", source.encode()),
        ("ce_id", event.event_id.encode()),
        ("ce_time", event.occurred_at.isoformat().encode()),
    ]
    if event.traceparent:
        found.append(("traceparent", event.traceparent.encode()))
    return found
