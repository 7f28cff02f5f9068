"""Conversations and interactions in the words of ml-commons. Pure."""

from datetime import UTC, datetime
from typing import Any

from turnlog.events.domain.model import Json
from turnlog.events.domain.transcript import Conversation, Interaction

MEMORY_INDEX, MESSAGE_INDEX = ".plugins-ml-memory-meta", ".plugins-ml-memory-message"

# Their names for our indexed fields.
MEMORY_FIELDS = {
    "name": "name",
    "name.keyword": "name.keyword",
    "create_time": "create_time",
    "updated_time": "update_time",
    "user": "owner",
    "application_type": "application",
    "_id": "conversation_id",
}
MESSAGE_FIELDS = {
    "memory_id": "conversation_id",
    "input": "input",
    "prompt_template": "prompt",
    "response": "response",
    "origin": "agent",
    "create_time": "time",
    "updated_time": "update_time",
    "parent_message_id": "parent_id",
    "trace_number": "trace_number",
    "_id": "interaction_id",
}


def _time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _info(attributes: Json) -> Json:
    """Their clients expect an object."""
    return attributes if attributes is None or isinstance(attributes, dict) else {"value": attributes}


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value != ""}


def memory_source(conversation: Conversation) -> dict[str, Any]:
    return {"name": conversation.name or None} | _present(
        create_time=_time(conversation.create_time),
        updated_time=_time(conversation.update_time),
        user=conversation.owner,
        application_type=conversation.application,
        additional_info=_info(conversation.attributes),
    )


def memory(conversation: Conversation) -> dict[str, Any]:
    return {"memory_id": conversation.conversation_id} | memory_source(conversation)


def message_source(item: Interaction) -> dict[str, Any]:
    return _present(
        memory_id=item.conversation_id,
        create_time=_time(item.time),
        updated_time=_time(item.update_time),
        input=item.input,
        prompt_template=item.prompt,
        response=item.withheld or item.response,
        origin=item.agent,
        additional_info=_info(item.attributes),
        parent_message_id=item.parent_id,
        trace_number=item.trace_number,
    )


def message(item: Interaction) -> dict[str, Any]:
    return {"memory_id": item.conversation_id, "message_id": item.interaction_id} | message_source(item)


def stamp(index: str, document_id: str, version: int) -> dict[str, Any]:
    return {"_index": index, "_id": document_id, "_version": version, "_seq_no": version - 1, "_primary_term": 1}


def update_result(index: str, document_id: str, version: int) -> dict[str, Any]:
    shards = {"total": 1, "successful": 1, "failed": 0}
    return stamp(index, document_id, version) | {"result": "updated", "forced_refresh": True, "_shards": shards}
