"""Tells a record's dialect by its shape, and gives it as an object with OpenAI's `messages`."""

from collections.abc import Iterable

from turnlog.events.domain.codec import JSON_TYPES
from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.dialects import ai_sdk, chatgpt, langchain, sharegpt
from turnlog.service.transfer.dialects.shapes import Fields, as_text, present, with_replies_joined
from turnlog.service.transfer.messages import MESSAGE_KEYS

_SHAREGPT_KEY = "conversations"
_BACKUP_TYPES = (*JSON_TYPES, "setting", "documents")
_MESSAGE_FIELDS = ("type", "lc", "from", "content", "parts")
# What applications that use these dialects call a conversation's id, owner and time.
_SYNONYMS = {
    "id": ("session_id", "sessionId", "thread_id", "chatId"),
    "user": ("user_id", "userId"),
    "created_at": ("createdAt",),
}


def is_message(value: Json) -> bool:
    """As opposed to a conversation or a backup's record. One that is not understood counts too."""
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return True
    is_of_backup = "conversation_id" in value or value.get("type") in _BACKUP_TYPES
    return any(key in value for key in _MESSAGE_FIELDS) and not is_of_backup and not is_conversation(value)


def conversations_of(messages: Iterable[Fields]) -> list[Fields]:
    """Bare messages are one conversation, unless they are the AI SDK's or LangChain's and name their chats."""
    chats: dict[str, list[Fields]] = {}
    for each in messages:
        may_name_chat = ai_sdk.recognises(each) or langchain.recognises(each)
        chat = next(filter(None, map(each.get, ("chat_id", *_SYNONYMS["id"]))), None) if may_name_chat else None
        chats.setdefault(as_text(chat or ""), []).append(each)
    return [present(id=chat) | {"messages": rows} for chat, rows in chats.items()]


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
    if key == _SHAREGPT_KEY and all(isinstance(each, dict) for each in messages):
        messages = with_replies_joined(messages)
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
