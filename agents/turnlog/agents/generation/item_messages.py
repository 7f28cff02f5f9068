"""Items as the messages that a model is shown, and a model's function calls as items. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from turnlog.agents.carried import INSTRUCTING_ROLES, files_in, is_carried, spelled_out
from turnlog.agents.contract import CannotAnswer, Question
from turnlog.agents.generation.citations import without_citations
from turnlog.agents.generation.lineage import within_lineage_limit
from turnlog.agents.generation.messages import NOT_ASKED, earlier_images, images_of, shown_response
from turnlog.agents.models import Message, Reply, ToolCall
from turnlog.agents.models.wire import EXTRAS
from turnlog.events.domain.items import Item, has_role, message, text_of, with_question
from turnlog.events.domain.model import Attachment, Json
from turnlog.events.domain.routes import ANSWERED_BELOW
from turnlog.events.domain.transcript import Interaction


def latest_with_items(question: Question, history: Sequence[Interaction], turns: int) -> list[Interaction]:
    """Like `latest`, with the function calls between the turns, and all that the question carried itself."""
    shown = [turn for turn in history if _is_shown(turn)]
    carried = [turn for turn in shown if is_carried(turn)]
    stored = shown[: len(shown) - len(carried)]
    # A question that only brings a function's output is part of the turn before it.
    turns += bool(question.items) and not has_role(question.items, "user")
    asked = [place for place, turn in enumerate(stored) if turn.input or turn.attachments or _has_user(turn)]
    first = len(stored) if not turns else asked[-turns] if len(asked) > turns else 0
    return [*within_lineage_limit(stored[first:]), *carried]


def _has_user(turn: Interaction) -> bool:
    return has_role(turn.items, "user")


def _is_shown(turn: Interaction) -> bool:
    has_items = bool(turn.items) and turn.status in ("answered", "recorded")
    return not turn.withheld and (has_items or bool(turn.response.strip()) or ANSWERED_BELOW in turn.flags)


def standing_prompt(question: Question, history: Sequence[Interaction]) -> str:
    """A system message among earlier items still holds, unlike an earlier question's `prompt`."""
    earlier = (text_of(item) for turn in history for item in turn.items if item.get("role") in INSTRUCTING_ROLES)
    standing = dict.fromkeys(text for text in earlier if text not in question.prompt)
    return "\n\n".join(filter(None, (*standing, question.prompt)))


def item_messages(turns: Sequence[Interaction], question: Question) -> list[Message]:
    """The turns and then the question. The user begins, the roles alternate, and a call is shown with its result."""
    dialogue = _Dialogue()
    for turn in turns:
        said = turn.items or (message("user", turn.input), message("assistant", shown_response(turn)))
        dialogue.add(said, (*earlier_images(turn), *images_of(files_in(turn.items))), len(turn.sources))
    dialogue.strays.clear()
    images = images_of(question.attachments)
    dialogue.add(with_question(question.items, question.text, has_files=bool(images)), images)
    if dialogue.strays:
        reason = f"no function call in the latest turns has the call_id {dialogue.strays[0][:100]!r}"
        raise CannotAnswer(reason, "invalid_input")
    return dialogue.messages()


@dataclass
class _Speech:
    """All that one side says before the other speaks."""

    is_users: bool
    texts: list[str] = field(default_factory=list)
    images: list[Attachment] = field(default_factory=list)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    extras: dict[str, Json] = field(default_factory=dict)


class _Dialogue:
    def __init__(self) -> None:
        self._speeches: list[_Speech] = []
        self._called: dict[str, str] = {}
        self.strays: list[str] = []
        """The call ids of outputs that follow no call."""

    def add(self, items: Iterable[Item], images: Sequence[Attachment], sources: int = 0) -> None:
        """One turn. Items of other kinds, such as reasoning, mean nothing to another model."""
        for item in map(spelled_out, items):
            text, role = text_of(item), item.get("role")
            if role == "user" and (text.strip() or images):
                speech = self._speech(is_users=True)
                speech.texts.append(text)
                speech.images += images
                images = ()
            elif role == "assistant" and text.strip():
                self._speech(is_users=False).texts.append(without_citations(text, sources) if sources else text)
            elif item.get("type") == "function_call":
                self._call(item)
            elif item.get("type") == "function_call_output":
                self._output(str(item.get("call_id")), text_of({"content": item.get("output")}))

    def _speech(self, *, is_users: bool) -> _Speech:
        last = self._speeches[-1] if self._speeches else None
        if is_users and last and not (last.is_users or last.texts or last.outputs):
            self._speeches.pop()  # It held only calls, which got no result.
            return self._speech(is_users=True)
        if last is None or last.is_users != is_users or last.outputs:
            self._speeches.append(_Speech(is_users))
        return self._speeches[-1]

    def _call(self, item: Item) -> None:
        speech, call_id, name = self._speech(is_users=False), str(item.get("call_id")), str(item.get("name"))
        arguments = given if isinstance(given := item.get("arguments"), str) and given else "{}"
        speech.calls[call_id] = ToolCall(call_id, name, arguments, _extras(item.get("call_extras")))
        speech.extras |= _extras(item.get("reply_extras"))
        self._called[call_id] = name

    def _output(self, call_id: str, text: str) -> None:
        if self._speeches and call_id in self._speeches[-1].calls:
            self._speeches[-1].outputs[call_id] = text
        elif call_id in self._called:
            # Endpoints take a result only straight after its call.
            self._speech(is_users=True).texts.append(f"The earlier call of {self._called[call_id]} gave:\n{text}")
        else:
            self.strays.append(call_id)

    def messages(self) -> list[Message]:
        messages = [] if self._speeches and self._speeches[0].is_users else [Message("user", NOT_ASKED)]
        for speech in self._speeches:
            text = "\n\n".join(filter(None, speech.texts))
            calls = tuple(call for call in speech.calls.values() if call.id in speech.outputs)
            if speech.is_users:
                messages.append(Message("user", text, images=tuple(speech.images)))
            else:
                messages.append(Message("assistant", text, tool_calls=calls, extras=speech.extras))
            messages += [Message("tool", speech.outputs[call.id], tool_call_id=call.id) for call in calls]
        return messages


def _extras(given: Json) -> dict[str, Json]:
    """A client has had them in between, so only an endpoint's own fields go back to it."""
    found = {name: value for name, value in given.items() if name in EXTRAS} if isinstance(given, dict) else {}
    return found if isinstance(found.get("reasoning_content", ""), str) else {}


def calling_items(text: str, reply: Reply) -> tuple[Item, ...]:
    """A reply that calls the client's functions, with whatever its endpoint will want back beside their outputs."""
    found = [message("assistant", text)] if text.strip() else []
    for place, call in enumerate(reply.tool_calls):
        extras = {"call_extras": call.extras, "reply_extras": {} if place else reply.extras}
        item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        found.append(item | {name: value for name, value in extras.items() if value})
    return tuple(found)
