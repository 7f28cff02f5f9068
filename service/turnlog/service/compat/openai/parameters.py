"""The bodies of requests. A parameter that is not listed here is refused by name, unless it is null."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from turnlog.events.domain.items import Item, message
from turnlog.events.domain.model import Json
from turnlog.service.app.errors import FieldRefused

Metadata = Annotated[
    dict[Annotated[str, StringConstraints(max_length=64)], Annotated[str, StringConstraints(max_length=512)]],
    Field(max_length=16),
]
Name = Annotated[str, StringConstraints(min_length=1)]
Input = Annotated[
    list[Item],
    BeforeValidator(
        lambda given: [message("user", given)] if isinstance(given, str) else [] if given is None else given,
        json_schema_input_type=str | list[Item],
    ),
]
ConversationId = Annotated[
    Name | None, BeforeValidator(lambda given: given.get("id", "") if isinstance(given, dict) else given)
]

# They say how OpenAI should bill, cache, pad or monitor a request, or are hints that any model may pass over.
_HARMLESS = frozenset(
    {"user", "safety_identifier", "service_tier", "verbosity", "reasoning", "reasoning_effort", "prediction"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "truncation", "max_tool_calls"}
)


def unsupported(name: str, why: str = "") -> FieldRefused:
    return FieldRefused("unsupported_parameter", f"{name[:80]} is not supported{why}", name[:80])


class Parameters(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    idle: ClassVar[dict[str, Json]] = {}
    """Parameters that are not supported, each with the one value at which it asks for nothing."""

    @model_validator(mode="after")
    def _refuse_others(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if value not in (None, [], {}, self.idle.get(name)) and name not in _HARMLESS:
                raise unsupported(name)
        return self


class _Generating(Parameters):
    model: Name = Field(description="An agent's name.")
    stream: bool | None = None
    store: bool | None = None
    stream_options: dict[str, Any] | None = None
    metadata: Metadata | None = Field(None, description="The question's attributes.")
    tools: list[dict[str, Any]] | None = Field(None, description="Functions that the caller runs.")
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None


class Text(BaseModel):
    format: dict[str, Any] | None = None


class NewResponse(_Generating):
    idle = {"top_logprobs": 0}

    input: Input = Field(default_factory=list)
    instructions: str | None = None
    conversation: ConversationId = None
    previous_response_id: Name | None = None
    background: bool | None = None
    include: list[str] | None = None
    text: Text | None = None
    max_output_tokens: int | None = None

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.conversation and self.previous_response_id:
            reason = "conversation and previous_response_id exclude each other"
            raise FieldRefused("mutually_exclusive_parameters", reason, "previous_response_id")
        if self.background and self.store is False:
            raise unsupported("background", " with store=false: nothing could be retrieved")
        if "message.output_text.logprobs" in (self.include or ()):
            raise unsupported("include", " for message.output_text.logprobs")
        return self


class NewCompletion(_Generating):
    idle = {"n": 1, "logprobs": False, "top_logprobs": 0, "modalities": ["text"]}

    messages: list[dict[str, Any]] = Field(min_length=1)
    response_format: dict[str, Any] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    seed: int | None = None


class NewCompaction(Parameters):
    idle = {"stream": False, "store": False}

    model: Name
    input: Input = Field(default_factory=list)
    instructions: str | None = Field(None, description="They are no part of the history, so they are ignored.")
    previous_response_id: Name | None = None
    tools: Json = Field(None, description="Ignored, like the instructions.")


class NewOpenAIConversation(Parameters):
    items: list[Item] | None = None
    metadata: Metadata | None = None


class NewMetadata(Parameters):
    metadata: Metadata | None


class NewItems(Parameters):
    items: list[Item] = Field(min_length=1)


Order = Literal["asc", "desc"]
