"""The JSON schema of each event of a stream. Those of the log take their words from the Avro contract."""

from typing import Any

from turnlog import schemas as contract
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.service.http.problems import Problem

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"


def add_schemas(components: dict[str, Schema]) -> dict[str, Schema]:
    """Adds them to the document's components, and gives a reference to each by its `type`."""
    events, records = _own_events(), contract.current()
    for kind, model in codec.JSON_TYPES.items():
        if issubclass(model, m.Event):
            events[kind] = _log_event(model, records[m.RECORD_NAMES[model]])
    references = {}
    for kind, schema in events.items():
        for name, part in schema.pop("$defs", {}).items():
            components.setdefault(name, part)
        name = kind.title().replace("_", "") + "Event"
        properties = {"type": {"const": kind}, **schema["properties"]}
        components[name] = {"type": "object", "description": schema["description"], "properties": properties}
        references[kind] = {"$ref": _REFERENCE.format(model=name)}
    return references


def _text(description: str) -> Schema:
    return {"type": "string", "description": description}


def _own_events() -> dict[str, Schema]:
    """Those that are not in the log."""
    question_id = _text("The `event_id` of the question.")
    return {
        "ready": {
            "description": "The first event. Its id is where the stream starts.",
            "properties": {"notice": _text("For people: what holds the question up, if anything is known to.")},
        },
        "fragment": {
            "description": "More of an answer that is being written. The outcome has the text that counts.",
            "properties": {"question_id": question_id, "text": _text("To be added to the fragments so far.")},
        },
        "discard": {
            "description": "The attempt was given up: drop its fragments.",
            "properties": {"question_id": question_id},
        },
        "problem": {
            "description": "Why the stream ends, such as a revoked key. It is the last event.",
            "properties": {
                name: field for name, field in Problem.model_json_schema()["properties"].items() if name != "type"
            },
        },
    }


def _log_event(model: type[m.Event], record: contract.Schema) -> Schema:
    schema = model.model_json_schema(ref_template=_REFERENCE, mode="serialization")
    properties = schema["properties"]
    for field in record["fields"]:
        if field["name"] in properties and "doc" in field:
            # Avro holds JSON as text, and a stream holds the value itself.
            properties[field["name"]]["description"] = field["doc"].replace("JSON text", "Any JSON")
    if issubclass(model, m.AgentEvent | m.QuestionAsked | m.InteractionRecorded):
        properties["interaction_id"] = _text("The interaction that it begins, or is about.")
    if status := m.OUTCOME_STATUS.get(model):
        properties["status"] = {"const": status, "description": "The interaction's, from now on."}
    return schema | {"description": record["doc"]}
