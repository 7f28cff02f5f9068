"""A request's items and options as a question for an agent. Pure."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import NamedTuple

from pydantic import ValidationError

from turnlog.agents.carried import INSTRUCTING_ROLES, file_of, files_in, summary_in, turns_in
from turnlog.agents.config import AssistantConfig, ChatAssistant
from turnlog.agents.generation.options import GENERATION, SAMPLING, Generation
from turnlog.events.domain.items import Item, said_in
from turnlog.events.domain.model import Json
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import QuestionOptions
from turnlog.service.app.responses import Asking
from turnlog.service.compat.openai.parameters import unsupported

_ROLES = ("user", "assistant", *INSTRUCTING_ROLES)
_TEXT_PARTS = ("input_text", "output_text", "text")
_FILE_PARTS = ("input_image", "input_file")
_REQUIRED: dict[str, dict[str, type | UnionType]] = {
    "function_call": {"call_id": str, "name": str, "arguments": str},
    "function_call_output": {"call_id": str, "output": str | list},
    "mcp_approval_response": {"approval_request_id": str, "approve": bool},
}


class Addressee(NamedTuple):
    """Whom a question is for, and who asks."""

    agent: str
    assistant: AssistantConfig | None
    is_customer: bool


def invalid(name: str, problem: str) -> FieldRefused:
    return FieldRefused("invalid_field", f"{name} {problem}", name)


def is_message(item: Item) -> bool:
    return item.get("type") == "message" or (item.get("type") is None and "role" in item)


def role_of(item: Item) -> Json:
    """None for an item that is no message, even if it has such a field."""
    return item.get("role") if is_message(item) else None


def is_reference(item: Item) -> bool:
    return item.get("type") == "item_reference" or (item.get("type") is None and item.keys() <= {"id", "type"})


def check_items(items: Sequence[Item], name: str, first: int = 0) -> None:
    """Only the kinds that turnlog reads are checked. Any other is kept as it is."""
    for place, item in enumerate(items, first):
        where = f"{name}[{place}]"
        if not isinstance(item.get("id") or "", str):
            raise invalid(f"{where}.id", "must be a string")
        if is_message(item):
            _check_message(item, where)
        elif not isinstance(item.get("type"), str):
            raise invalid(f"{where}.type", "is missing")
        for field, kind in _REQUIRED.get(item.get("type") or "", {}).items():
            if not isinstance(item.get(field), kind):
                raise invalid(f"{where}.{field}", "is missing, or of the wrong type")


def _check_message(item: Item, where: str) -> None:
    if item.get("role") not in _ROLES:
        raise invalid(f"{where}.role", f"must be one of {', '.join(_ROLES)}")
    if not isinstance(content := item.get("content"), str | list):
        raise invalid(f"{where}.content", "must be a string or a list of parts")
    for place, part in enumerate(content if isinstance(content, list) else ()):
        if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
            raise invalid(f"{where}.content[{place}]", "must be an object with a type")
        if part["type"] in _TEXT_PARTS and not isinstance(part.get("text"), str):
            raise invalid(f"{where}.content[{place}].text", "must be a string")


def check_compactions(items: Sequence[Item], name: str) -> None:
    for place, item in enumerate(items):
        if item.get("type") == "compaction" and summary_in(item) is None:
            raise unsupported(f"{name}[{place}]", ": it is a compaction that turnlog did not make")


def check_only_text(output: Json, where: str) -> None:
    for place, part in enumerate(output if isinstance(output, list) else ()):
        if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
            raise unsupported(f"{where}[{place}]", ": a function's output is text; send an image in a user's message")


def _check_readable(items: Sequence[Item], to: Addressee, name: str) -> None:
    """What an agent would not be shown is refused, or its answer would seem to have taken that in."""
    check_compactions(items, name)
    for place, item in enumerate(items):
        if to.assistant and item.get("type") == "function_call_output":
            check_only_text(item["output"], f"{name}[{place}].output")
        content = item.get("content") if role_of(item) == "user" else None
        for position, part in enumerate(content if isinstance(content, list) else ()):
            where, kind = f"{name}[{place}].content[{position}]", part["type"]
            if kind in _TEXT_PARTS:
                continue
            if kind not in _FILE_PARTS or (kind == "input_file" and to.assistant):
                raise unsupported(where, f": the agent '{to.agent}' cannot read a part of type {kind[:40]}")
            if part.get("file_id"):
                raise unsupported(f"{where}.file_id", ": send the file itself, as a data URL")
            if file_of(part) is None:
                raise invalid(where, "must hold a data URL in base64, or an http(s) URL")


def generation_from(given: Mapping[str, Json], to: Addressee, names: Mapping[str, str]) -> dict[str, Json]:
    """The options that the agent honours. `names` has those that the request calls something else."""
    given = {name: value for name, value in given.items() if value is not None}
    if not given:
        return {}
    for place, tool in enumerate(given.get("tools", ())):
        if (kind := tool.get("type")) != "function":
            raise unsupported(f"tools[{place}].type", f": turnlog has no {str(kind)[:60]} tool; send functions only")
    if given.get("format", {}).get("type") == "text":
        del given["format"]
    try:
        generation = Generation.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        first = str(problem["loc"][0])
        raise invalid(names.get(first, first), f"is not valid: {problem['msg']}") from None
    if generation.must_call and not generation.offered():
        raise invalid("tool_choice", "asks for a call, but of none of the tools")
    chosen = generation.model_dump(include=set(given))
    if isinstance(to.assistant, ChatAssistant) and not to.is_customer:
        return chosen
    idle = {*SAMPLING, "tool_choice", "parallel_tool_calls", *(() if generation.offered() else ("tools",))}
    for name in (names.get(name, name) for name, value in chosen.items() if value and name not in idle):
        if to.is_customer:
            raise FieldRefused("forbidden", f"a customer may not set {name}", name)
        raise unsupported(name, f" by the agent '{to.agent}': only an assistant of kind chat takes it")
    return {}


def asking_for(
    items: Sequence[Item], to: Addressee, name: str, *, instructions: str, generation: Json, metadata: Json
) -> Asking:
    """`items` are checked. One message of text and files is asked as any other door would ask it."""
    _check_readable(items, to, name)
    said = [item for item in items if item.get("role") not in INSTRUCTING_ROLES]
    if not said or said[-1].get("role") == "assistant" or said[-1].get("type") in ("function_call", "compaction"):
        raise invalid(name, "must end with a user's message or a function's output")
    prompt = "\n\n".join(filter(None, (instructions, said_in(items)["prompt"])))
    if to.is_customer and (prompt or any(item.get("role") != "user" for item in items)):
        field = "instructions" if instructions else name
        raise FieldRefused(
            "forbidden", f"a customer sends only their own messages, and may not set such {field}", field
        )
    if prompt and to.assistant and to.assistant.prompt == "refuse":
        reason = 'this assistant takes no instructions or system messages, as its settings say prompt = "refuse"'
        raise FieldRefused("prompt_refused", reason, "instructions" if instructions else name)
    text = said_in(turns_in(items)[-1])["input"]
    options = {GENERATION: generation} if generation else None
    question = QuestionOptions(agent=to.agent, prompt=prompt, options=options, attributes=metadata or None)
    if to.is_customer or (len(items) == 1 and _is_plain(items[0])):
        question["attachments"] = files_in(items)
        if not (text or question["attachments"]):
            raise invalid(name, "is empty")
    else:
        question["items"] = list(items)
    return Asking(text, question)


def _is_plain(item: Item) -> bool:
    """Whether its text and its files are all there is to it."""
    if role_of(item) != "user" or not item.keys() <= {"type", "role", "content"}:
        return False
    parts = item["content"] if isinstance(item["content"], list) else []
    is_text_first = all(part["type"] in _FILE_PARTS for part in parts[1:])
    return is_text_first and all(part.get("detail") in (None, "auto") for part in parts)
