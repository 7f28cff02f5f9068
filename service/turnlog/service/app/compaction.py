"""Putting a summary in the place of a history that its client keeps. Nothing is stored."""

from collections.abc import Iterator, Sequence

from turnlog.agents.carried import INSTRUCTING_ROLES, compaction, spelled_out
from turnlog.agents.memory.summaries import summarise
from turnlog.agents.models import Reply, total_usage
from turnlog.events.domain.items import Item, text_of
from turnlog.service.app.account import Account
from turnlog.service.app.agents import assistant_named
from turnlog.service.app.errors import FieldRefused

_CHARACTERS_AT_ONCE = 20_000
_MOST_CALLS = 100

Line = tuple[str, str]


async def compact(account: Account, agent: str, items: Sequence[Item]) -> tuple[list[Item], dict[str, int]]:
    """The new items, and the tokens used. System messages stay, and so do calls that still await their output."""
    toolkit, assistant = await account.backend.toolkit(), assistant_named(account.backend.settings, agent)
    name = getattr(assistant, "model", "")
    if not (name or toolkit.models.default):
        raise FieldRefused("no_model", "compaction needs a language model: set TURNLOG_MODEL_URL", "model")
    answered = {str(item.get("call_id")) for item in items if item.get("type") == "function_call_output"}
    calls = (item for item in items if item.get("type") == "function_call")
    waiting = [call for call in calls if str(call.get("call_id")) not in answered]
    batches = list(_batches(line for item in items if (line := _line(spelled_out(item)))))
    if not 0 < len(batches) <= _MOST_CALLS:
        most = _MOST_CALLS * _CHARACTERS_AT_ONCE
        raise FieldRefused("invalid_field", f"input must hold some text, and at most {most:,} characters", "input")
    replies: list[Reply] = []
    for lines in batches:
        earlier = replies[-1].text if replies else ""
        replies.append(await summarise(toolkit.models.get(name), toolkit.templates, account.actor, lines, earlier))
    standing = [item for item in items if item.get("role") in INSTRUCTING_ROLES]
    return [*standing, compaction(replies[-1].text.strip()), *waiting], total_usage(replies)


def _line(item: Item) -> Line | None:
    if item.get("role") in ("user", "assistant"):
        return item["role"].capitalize(), text_of(item)
    if item.get("type") == "function_call":
        return "Assistant's call", f"{item.get('name')}({item.get('arguments')})"
    if item.get("type") == "function_call_output":
        return "Result", text_of({"content": item.get("output")})
    return None


def _batches(lines: Iterator[Line]) -> Iterator[list[Line]]:
    """As much as one call of a model should read. A long message goes on in the next."""
    batch, room = list[Line](), _CHARACTERS_AT_ONCE
    for speaker, text in lines:
        start = 0
        while start < len(text):
            batch.append((speaker, part := text[start : start + room]))
            start, room = start + len(part), room - len(part)
            if not room:
                yield batch
                batch, room = [], _CHARACTERS_AT_ONCE
    if batch:
        yield batch
