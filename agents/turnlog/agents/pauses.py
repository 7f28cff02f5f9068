"""Pausing, as an agent sees it: it is called again from the top, and what paused it then returns its result."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from turnlog.events.domain import approvals
from turnlog.events.domain import model as m
from turnlog.events.domain.approvals import ApprovalCall, ApprovalRequest
from turnlog.events.domain.errors import Conflict, Misconfigured

if TYPE_CHECKING:
    from turnlog.agents.contract import Journal

WAITING_TEXTS: dict[approvals.Decider, str] = {
    "staff": "This is waiting for approval by our staff. I will carry on as soon as they have decided.",
    "customer": "This is waiting for your approval. I will carry on as soon as you have decided.",
}
_ONCE_STARTED, _ONCE_FINISHED = "once_started", "once_finished"


@dataclass(frozen=True)
class Decision:
    """How an approval ended. It is true only if it was approved."""

    approved: bool
    decided_by: str
    reason: str = ""

    def __bool__(self) -> bool:
        return self.approved


class Resumed(NamedTuple):
    """An earlier pause of a question, and what ended it."""

    answer: m.Provenance
    ended_by: m.ApprovalDecided | m.QuestionAsked


class Paused(BaseException):
    """Ends the turn with an answer that says what is awaited. It is no `Exception`, so that no handler takes it."""

    def __init__(self, text: str, request: ApprovalRequest | None = None) -> None:
        super().__init__()
        self.text = text
        self.request = request

    def changes_to(self, draft: m.Provenance) -> dict[str, m.Json]:
        """The fields that make a pause of what the agent had so far."""
        flag = approvals.AWAITING_APPROVAL if self.request else approvals.AWAITING_INPUT
        pause = self.request.model_dump(mode="json") if self.request else {}
        details = draft.details if isinstance(draft.details, dict) else {}
        return {"text": self.text, "flags": (*draft.flags, flag), "details": details | {approvals.PAUSE: pause}}


@dataclass
class Pauses:
    """The pauses that a question has behind it, for one attempt. Each is handed out once, in order."""

    resumed: Sequence[Resumed] = ()
    _taken: set[int] = field(default_factory=set)

    def reply(self, text: str) -> str:
        if not text.strip():
            raise Misconfigured("ask_back needs a text to show")
        for place, (_, ended_by) in enumerate(self.resumed):
            if isinstance(ended_by, m.QuestionAsked) and place not in self._taken:
                self._taken.add(place)
                return ended_by.text
        raise Paused(text)

    def decision(self, request: ApprovalRequest, text: str) -> Decision:
        wanted = [identity(call) for call in request.calls]
        for place, asked, decision in self.decided():
            is_same = asked.decider == request.decider and [identity(call) for call in asked.calls] == wanted
            if is_same and place not in self._taken:
                self._taken.add(place)
                return decision
        raise Paused(text or WAITING_TEXTS[request.decider], request)

    def decided(self) -> Iterable[tuple[int, ApprovalRequest, Decision]]:
        for place, (answer, event) in enumerate(self.resumed):
            if isinstance(event, m.ApprovalDecided) and (request := approvals.request_of(answer)):
                yield place, request, Decision(event.decision == approvals.APPROVE, event.actor, event.reason)


def identity(call: ApprovalCall) -> str:
    """What a decision is bound to. As text, because Python takes 1, 1.0 and True for equal."""
    return json.dumps([call.tool, call.arguments, call.call_id], sort_keys=True)


def seconds_of(time: float | timedelta | None) -> float | None:
    return time.total_seconds() if isinstance(time, timedelta) else time


def request_for(
    tool: str, arguments: Mapping[str, object] | None, decider: str, expires_in: float | timedelta | None
) -> ApprovalRequest:
    try:
        call = {"tool": tool, "arguments": to_jsonable_python({} if arguments is None else arguments)}
        return ApprovalRequest.model_validate(
            {"calls": [call], "decider": decider, "expires_in": seconds_of(expires_in)}
        )
    except PydanticSerializationError:
        raise Misconfigured("an approval's arguments must be JSON") from None
    except ValidationError as error:
        problem = error.errors(include_input=False, include_url=False)[0]
        raise Misconfigured(f"an approval's {problem['loc'][-1]}: {problem['msg']}") from None


async def called(function: Callable[..., object], *arguments: object, **keywords: object) -> object:
    """The result of a user's function, which may be async or may block."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **keywords)
    returned = await asyncio.to_thread(function, *arguments, **keywords)
    return await returned if inspect.isawaitable(returned) else returned


async def run_once(journal: "Journal", name: str, work: Callable[[], object]) -> m.Json:
    started, finished = f"{_ONCE_STARTED}:{name}", f"{_ONCE_FINISHED}:{name}"
    ending = next((step.data for step in journal.steps if step.step_id == finished), None)
    if ending is None and await journal.claim(started, _ONCE_STARTED, {"name": name}):
        try:
            ending = {"result": to_jsonable_python(await called(work), inf_nan_mode="null")}
        except Exception as error:
            # Only its type: the message may hold a secret.
            await journal.record(finished, _ONCE_FINISHED, {"name": name, "raised": type(error).__name__})
            raise
        await journal.record(finished, _ONCE_FINISHED, {"name": name, **ending})
    if ending is None or "raised" in ending:
        fate = "its outcome is unknown" if ending is None else f"it raised {ending['raised']}"
        raise Conflict(
            "already_granted", f"'{name}' was started by an earlier attempt, and {fate}; it is not run again"
        )
    return ending["result"]
