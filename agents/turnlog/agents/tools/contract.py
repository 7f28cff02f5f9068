"""What a tool is, wherever it comes from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from turnlog.agents.caller import Caller
from turnlog.events.domain.approvals import Decider
from turnlog.events.domain.errors import TurnlogError
from turnlog.events.domain.model import Json, Source

Schema = dict[str, Any]
T = TypeVar("T")
ApprovalRule = bool | Decider | Callable[[dict[str, Json], Caller], object]
"""Who must approve a call, with True for staff; or a function of its arguments and the caller that says so."""


@dataclass(frozen=True)
class ToolResult(Generic[T]):
    """A result that quotes documents. Naming them lets the answer cite them, and lets the store withhold it."""

    value: T
    sources: tuple[Source, ...] = ()


class ToolError(TurnlogError):
    """Raise it to tell the model why a call did not work. It promises that the call changed nothing."""


class RemoteFailure(TurnlogError):
    """A server reported a failure, without promising that nothing changed."""


@dataclass(frozen=True)
class ByReference:
    """For a read whose result must not be copied into the journal, where it would outlive its original."""

    reference_to: Callable[[Json], Json]
    """What the journal keeps of a result."""
    read_again: Callable[[Json, Json, Caller], Awaitable[Json]]
    """The result, for a later attempt, from the call's arguments and that reference."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    description: str
    input_schema: Schema
    run: Callable[[dict[str, Json], Caller], Awaitable[ToolResult[Json]]] = field(repr=False)
    output_schema: Schema = field(default_factory=dict)
    read_only: bool = False
    timeout: float | None = None
    retries: int | None = None
    resumable: bool = False
    """A write whose `run`, called again after a crash, joins the first call and does not repeat it."""
    by_reference: ByReference | None = None
    approval: ApprovalRule = False
    approval_expires: float | None = None
    """Seconds."""
