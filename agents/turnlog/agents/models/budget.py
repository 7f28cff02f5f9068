"""Fitting a prompt into a model's context, before an endpoint cuts it blindly."""

import json
from collections.abc import Sequence
from dataclasses import replace

from turnlog.agents.models.interface import Cut, Message, ModelFailed, ToolSpec

_BYTES_PER_TOKEN = 3  # English runs at about 4; JSON, digits and other scripts run lower
_MESSAGE_TOKENS = 6
_IMAGE_TOKENS = 800
_SHORTEST_PART = 80
_MARK = " [cut]"


def estimate_tokens(text: str) -> int:
    """On the high side for most text, as no one tokenizer fits every endpoint."""
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)


def message_tokens(messages: Sequence[Message]) -> int:
    return sum(
        _MESSAGE_TOKENS
        + estimate_tokens(message.text)
        + estimate_tokens(message.extras.get("reasoning_content", ""))
        + _IMAGE_TOKENS * len(message.images)
        + sum(_MESSAGE_TOKENS + estimate_tokens(call.name + call.arguments) for call in message.tool_calls)
        for message in messages
    )


def tool_tokens(tools: Sequence[ToolSpec]) -> int:
    return sum(estimate_tokens(tool.name + tool.description + json.dumps(tool.parameters)) for tool in tools)


def fit(messages: Sequence[Message], budget: int) -> tuple[tuple[Message, ...], Cut | None]:
    """Drop the oldest turns, then shorten data, then drop the oldest tool calls with their results.

    System messages and the question, which is the last user message, stay.
    """
    if message_tokens(messages) <= budget:
        return tuple(messages), None
    turns, exchanges = _droppable(messages)
    kept = dict(enumerate(messages))
    excess = message_tokens(messages) - budget
    for turn in turns:
        if excess > 0:
            excess -= message_tokens([kept.pop(position) for position in turn])
    while (fitted := _shortened_to_fit(list(kept.values()), budget)) is None:
        if not exchanges:
            raise ModelFailed("the instructions and the question alone exceed the model's context", "prompt_too_large")
        for position in exchanges.pop(0):
            del kept[position]
    lost = sum(len(message.text) for message in messages) - sum(len(message.text) for message in fitted)
    return fitted, Cut(messages=len(messages) - len(fitted), characters=lost)


def _droppable(messages: Sequence[Message]) -> tuple[list[list[int]], list[list[int]]]:
    """The positions of each whole turn before the question, and of each call with its results after it."""
    question = max((n for n, message in enumerate(messages) if message.role == "user"), default=-1)
    turns: list[list[int]] = []
    exchanges: list[list[int]] = []
    for position, message in enumerate(messages):
        if message.role == "system" or position == question:
            continue
        groups, opener = (turns, "user") if position < question else (exchanges, "assistant")
        if message.role == opener or not groups:
            groups.append([])
        groups[-1].append(position)
    return turns, exchanges


def _shortened_to_fit(messages: list[Message], budget: int) -> tuple[Message, ...] | None:
    """Cap every part at one length, the greatest that fits: long parts give way and short ones stay whole."""

    def capped(length: int) -> tuple[Message, ...]:
        return tuple(_capped(message, length) for message in messages)

    low, high = _SHORTEST_PART, max((len(message.text) for message in messages), default=0)
    if message_tokens(capped(low)) > budget:
        return None
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if message_tokens(capped(middle)) <= budget else (low, middle - 1)
    return capped(low)


def _capped(message: Message, length: int) -> Message:
    text = message.text
    for part in sorted((text,) if message.role == "tool" else message.cuttable, key=len, reverse=True):
        if len(part) > length + len(_MARK):
            text = text.replace(part, part[:length] + _MARK, 1)
    return replace(message, text=text)
