"""ShareGPT's `conversations` of `from` and `value`, with the tool roles that fine-tuning sets have added."""

import json
from collections import deque
from collections.abc import Iterator

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.dialects.shapes import Fields, message, quoted, text_in, text_part, tool_call

_CALL = "function_call"
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", _CALL), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    "system": "system",
}


def recognises(fields: Fields) -> bool:
    return "from" in fields and "value" in fields and "role" not in fields


class Translator:
    """One conversation's. The format has no ids for calls, so results answer them in order."""

    def __init__(self) -> None:
        self._calls = 0
        self._unanswered: deque[str] = deque()

    def __call__(self, fields: Fields) -> Iterator[Fields]:
        speaker, text = text_in(fields, "from").strip().lower(), text_in(fields, "value")
        if speaker not in _ROLES:
            raise Invalid(f"it is from {quoted(speaker)}, which is none of {', '.join(_ROLES)}")
        others = {name: value for name, value in fields.items() if name not in ("from", "value", "content")}
        if speaker == _CALL and (calls := _calls_in(text)):
            yield others | message("assistant", [], tool_calls=[self._call(each) for each in calls])
        elif _ROLES[speaker] == "tool" and self._unanswered:
            yield others | message("tool", [text_part(text)], tool_call_id=self._unanswered.popleft())
        else:
            self._unanswered.clear()
            yield others | message(_ROLES[speaker], [text_part(text)])

    def _call(self, call: Fields) -> Fields:
        self._calls += 1
        self._unanswered.append(call_id := f"call_{self._calls}")
        return tool_call(call_id, call["name"], call.get("arguments"))


def _calls_in(text: str) -> list[Fields]:
    """None if it is not JSON of calls, as when a model wrote it wrong. It then stays text."""
    try:
        found: Json = json.loads(text)
    except ValueError:
        return []
    calls = found if isinstance(found, list) else [found]
    return calls if all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in calls) else []
