"""What agents know of a language model."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from turnlog.agents.contract import CannotAnswer
from turnlog.events.domain.model import Attachment


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so possibly not JSON at all
    extras: dict[str, Any] = field(
        default_factory=dict
    )  # the endpoint's own fields, such as a signature, which it wants back


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Message:
    """`cuttable` lists the parts of `text` that may be shortened to fit the context. A tool's result always may."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: tuple[Attachment, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    cuttable: tuple[str, ...] = ()
    extras: dict[str, Any] = field(default_factory=dict)  # those of the `Reply` that this message repeats


@dataclass(frozen=True, kw_only=True)
class Request:
    """System messages and the last user message are always sent. Owners share the model fairly.

    `schema` is enforced only where the endpoint can, so the prompt must ask for the same shape.
    """

    messages: tuple[Message, ...]
    owner: str
    tools: tuple[ToolSpec, ...] = ()
    must_call: bool = False
    parallel_tool_calls: bool = True
    schema: dict[str, Any] | None = None
    max_output_tokens: int | None = None  # can only lower the model's own limit
    sampling: dict[str, Any] = field(default_factory=dict)  # such as temperature and stop, by their names on the wire


@dataclass(frozen=True)
class Cut:
    """What was left out of a prompt to fit the context."""

    messages: int
    characters: int


@dataclass(frozen=True, kw_only=True)
class Reply:
    """`usage` holds prompt_tokens and completion_tokens (estimated if the endpoint gives none) and model_calls."""

    text: str
    model: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = "stop"
    usage: dict[str, int] = field(default_factory=dict)
    cut: Cut | None = None
    sent: tuple[Message, ...] = ()
    extras: dict[str, Any] = field(
        default_factory=dict
    )  # such as reasoning, which some endpoints want back with tool results


@dataclass(frozen=True)
class Restart:
    """Forget the text so far: the stream broke and is being retried, or the text turned out to be reasoning."""


Piece = str | Restart | Reply


class ModelFailed(CannotAnswer):
    """The model gave no reply, retries included. Callers must not retry again."""

    def __init__(self, reason: str, code: str = "model_error") -> None:
        super().__init__(reason, code)


class Model(Protocol):
    def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        """Text as it comes, without reasoning, and last the whole `Reply`. Close it to abandon the call."""


async def complete(model: Model, request: Request) -> Reply:
    async with aclosing(model.stream(request)) as pieces:
        async for piece in pieces:
            if isinstance(piece, Reply):
                return piece
    raise ModelFailed("the model's stream ended without a reply")


def total_usage(replies: Iterable[Reply]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for reply in replies:
        total.update(reply.usage)
    return dict(total)
