"""Tells a record's dialect by its shape, and gives it as an object with OpenAI's `messages`."""

from collections.abc import Iterable

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer import blanks
from turnlog.service.transfer.dialects import ai_sdk, chatgpt, langchain, sharegpt
from turnlog.service.transfer.dialects.shapes import Fields, present
from turnlog.service.transfer.messages import MESSAGE_KEYS

_SHAREGPT_KEY = "conversations"
# What applications that use these dialects call a conversation's id, owner and time.
_SYNONYMS = {
    "id": ("session_id", "sessionId", "thread_id", "chatId"),
    "user": ("user_id", "userId"),
    "created_at": ("createdAt",),
}


def is_message(value: Json) -> bool:
    """As opposed to a conversation, or an event of a backup."""
    if not isinstance(value, dict):
        return False
    return "role" in value or langchain.recognises(value) or sharegpt.recognises(value) or blanks.is_item(value)


def is_conversation(record: Fields) -> bool:
    return any(key in record for key in (*MESSAGE_KEYS, _SHAREGPT_KEY)) or chatgpt.recognises(record)


def in_openai_dialect(record: Fields) -> Fields:
    """A record that is so already is given back untouched. Raises `Invalid`."""
    try:
        return chatgpt.translated(record) if chatgpt.recognises(record) else _translated(record)
    except RecursionError:
        raise Invalid("it is nested too deeply") from None


def _translated(record: Fields) -> Fields:
    key = next((name for name in (*MESSAGE_KEYS, _SHAREGPT_KEY) if isinstance(record.get(name), list)), None)
    if key is None:
        return record
    messages = _messages(record[key])
    if key != _SHAREGPT_KEY and messages == record[key]:
        return record
    others = {name: value for name, value in record.items() if name != key}
    if isinstance(system := others.get("system"), str) and system:
        messages.insert(0, {"role": "system", "content": others.pop("system")})
    named = {name: next(filter(None, map(record.get, synonyms)), None) for name, synonyms in _SYNONYMS.items()}
    return present(**named) | others | {"messages": messages}


def _messages(originals: Iterable[Json]) -> list[Json]:
    messages: list[Json] = []
    dialects = (
        (langchain.recognises, langchain.translated),
        (ai_sdk.recognises, ai_sdk.translated),
        (sharegpt.recognises, sharegpt.Translator()),
    )
    for number, original in enumerate(originals, 1):
        fitting = (
            translate for recognises, translate in dialects if isinstance(original, dict) and recognises(original)
        )
        try:
            messages += translate(original) if (translate := next(fitting, None)) else [original]
        except Invalid as invalid:
            raise Invalid(f"message {number}: {invalid.reason}") from None
    return messages
