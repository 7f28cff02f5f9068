"""Tools from typed Python functions."""

import asyncio
import inspect
import re
import typing
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from turnlog.agents.caller import Caller
from turnlog.agents.pauses import seconds_of
from turnlog.agents.tools.approvals import check_rule
from turnlog.agents.tools.contract import ApprovalRule, Tool, ToolError, ToolResult
from turnlog.events.domain.errors import Misconfigured
from turnlog.events.domain.model import Json

Function = Callable[..., Any]
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *,
    read_only: bool = False,
    name: str = "",
    timeout: float | None = None,
    retries: int | None = None,
    approval: ApprovalRule = False,
    approval_expires: float | timedelta | None = None,
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    read_only: bool = False,
    name: str = "",
    timeout: float | None = None,
    retries: int | None = None,
    approval: ApprovalRule = False,
    approval_expires: float | timedelta | None = None,
) -> Tool | Callable[[Function], Tool]:
    """Make a tool of a function, sync or async. Its docstring and annotations are what the model reads.

        @tool(read_only=True)
        async def get_order(order_id: Annotated[str, "Such as #W123"], caller: Caller) -> Order:
            '''One of the customer's orders.'''

    A tool is assumed to write unless `read_only` is set. Only read-only tools are retried.

    With `approval=True` each call waits for staff to decide, and with "customer" for the caller. A function of
    `(arguments, caller)` may return either, or False for a call that needs none.
    """

    def build(function: Function) -> Tool:
        tool_name = name or getattr(function, "__name__", "")
        if not _NAME.fullmatch(tool_name):
            raise Misconfigured(f"{tool_name!r} cannot name a tool: use up to 64 letters, digits, '_', '.' and '-'")
        if retries and not read_only:
            raise Misconfigured(f"tool {tool_name} writes, so it cannot be retried; set read_only=True if it does not")
        check_rule(tool_name, approval, seconds_of(approval_expires))
        try:
            typed = _TypedFunction(function, tool_name)
            input_schema = typed.arguments.model_json_schema()
            output_schema = typed.result.json_schema(mode="serialization")
        except (PydanticUserError, NameError) as error:
            raise Misconfigured(f"tool {tool_name} has an annotation that JSON cannot express: {error}") from error
        return Tool(
            name=tool_name,
            description=inspect.getdoc(function) or "",
            input_schema=input_schema,
            output_schema=output_schema,
            run=typed.run,
            read_only=read_only,
            timeout=timeout,
            retries=retries,
            approval=approval,
            approval_expires=seconds_of(approval_expires),
        )

    return build if function is None else build(function)


class _TypedFunction:
    def __init__(self, function: Function, name: str) -> None:
        self._function = function
        hints = typing.get_type_hints(function, include_extras=True)
        self._callers: list[str] = []
        fields: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in _BY_NAME or parameter.name not in hints:
                raise Misconfigured(f"tool {name}: '{parameter.name}' must be a named parameter with an annotation")
            if _is_caller(hints[parameter.name]):
                self._callers.append(parameter.name)
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            # Aliases let a parameter be called `json` or `schema`, which BaseModel has taken.
            fields[f"p_{parameter.name}"] = (
                Annotated[_described(hints[parameter.name]), Field(alias=parameter.name)],
                default,
            )
        self.arguments: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        self.result: TypeAdapter[Any] = TypeAdapter(_described(_value_type(hints.get("return", Any))))

    async def run(self, arguments: dict[str, Json], caller: Caller) -> ToolResult[Json]:
        try:
            checked = self.arguments.model_validate(arguments)
        except ValidationError as error:
            problems = (f"argument '{'/'.join(map(str, e['loc']))}': {e['msg']}" for e in error.errors())
            raise ToolError("; ".join(problems)) from None
        keywords = {name.removeprefix("p_"): value for name, value in checked} | dict.fromkeys(self._callers, caller)
        if inspect.iscoroutinefunction(self._function):
            returned = self._function(**keywords)
        else:
            returned = await asyncio.to_thread(self._function, **keywords)
        if inspect.isawaitable(returned):
            returned = await returned
        result = returned if isinstance(returned, ToolResult) else ToolResult(returned)
        value = self.result.dump_python(result.value, mode="json", by_alias=True, warnings=False)
        return ToolResult(value, tuple(result.sources))


def _is_caller(hint: Any) -> bool:
    """Also `Caller | None` and annotated forms, which must never become arguments that a model fills in."""
    return hint is Caller or any(_is_caller(inner) for inner in typing.get_args(hint))


def _described(hint: Any) -> Any:
    """Reads the plain text in `Annotated[str, "text"]` as a description."""
    texts = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
    return Annotated[hint, Field(description=" ".join(texts))] if texts else hint


def _value_type(hint: Any) -> Any:
    if hint is ToolResult:
        return Any
    return typing.get_args(hint)[0] if typing.get_origin(hint) is ToolResult else hint
