"""What a question may ask of a `chat` assistant's model, in `options["generation"]`. The names are OpenAI's."""

import json
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from turnlog.agents.contract import CannotAnswer, Question
from turnlog.agents.models import Request, ToolSpec

GENERATION = "generation"
SAMPLING = frozenset({"temperature", "top_p", "presence_penalty", "frequency_penalty", "seed"})


class _Option(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, serialize_by_alias=True)


class FunctionTool(_Option):
    """A function that the caller runs. The answer ends with the call, and the next question brings its output."""

    type: Literal["function"] = "function"
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class NamedFunction(_Option):
    type: Literal["function"]
    name: str


class AllowedTools(_Option):
    type: Literal["allowed_tools"]
    tools: list[NamedFunction]
    mode: Literal["none", "auto", "required"] = "auto"


class JsonFormat(_Option):
    type: Literal["json_object", "json_schema"]
    name: str = "reply"
    description: str | None = None
    shape: dict[str, Any] | None = Field(None, alias="schema")
    strict: bool | None = None

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if self.type == "json_schema" and self.shape is None:
            raise ValueError("a format of type json_schema needs a schema")
        return self


class Generation(_Option, extra="forbid"):
    tools: list[FunctionTool] = Field(default_factory=list, max_length=512)
    tool_choice: Literal["none", "auto", "required"] | NamedFunction | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    format: JsonFormat | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    stop: list[str] = Field(default_factory=list, max_length=16)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    seed: int | None = None

    def offered(self) -> list[FunctionTool]:
        """The tools that `tool_choice` leaves the model."""
        choice = self.tool_choice
        if isinstance(choice, str):
            return [] if choice == "none" else self.tools
        if isinstance(choice, NamedFunction):
            return [tool for tool in self.tools if tool.name == choice.name]
        allowed = set() if choice.mode == "none" else {each.name for each in choice.tools}
        return [tool for tool in self.tools if tool.name in allowed]

    @property
    def must_call(self) -> bool:
        choice = self.tool_choice
        return isinstance(choice, NamedFunction) or getattr(choice, "mode", choice) == "required"

    def applied_to(self, request: Request) -> Request:
        """`request` begins with its system message."""
        tools = tuple(ToolSpec(tool.name, tool.description or "", tool.parameters or {}) for tool in self.offered())
        request = replace(
            request,
            tools=tools,
            must_call=bool(tools) and self.must_call,
            parallel_tool_calls=self.parallel_tool_calls,
            max_output_tokens=self.max_output_tokens,
            sampling=self.model_dump(include={*SAMPLING, "stop"}, exclude_defaults=True),
        )
        if self.format is None:
            return request
        schema, (system, *rest) = self.format.shape or {"type": "object"}, request.messages
        asking = f"Answer with JSON alone, which fits this JSON Schema:\n{json.dumps(schema, ensure_ascii=False)}"
        text = "\n\n".join(filter(None, (system.text.strip(), asking, self.format.description)))
        return replace(request, messages=(replace(system, text=text), *rest), schema=schema)


_USUAL = Generation()


def generation_of(question: Question) -> Generation:
    """A delegate answers its caller, and not the client whose tools and format these are."""
    if question.delegated_by or not isinstance(given := question.options.get(GENERATION), dict):
        return _USUAL
    try:
        return Generation.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise CannotAnswer(f"options.{GENERATION}.{problem['loc'][0]}: {problem['msg']}", "invalid_options") from None
