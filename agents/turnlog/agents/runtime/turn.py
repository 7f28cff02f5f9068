"""One question, from its dispatch to its outcome: a slot, the history, bounded attempts, and a cancel at any time."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import structlog

from turnlog.agents.caller import Caller, withheld
from turnlog.agents.calling import Call
from turnlog.agents.contract import Agent, Answer, CannotAnswer, Handoff, Question, answering, fields_of, window_of
from turnlog.agents.pauses import Pauses
from turnlog.agents.runtime import contents
from turnlog.agents.runtime.attempt import OVERTAKEN, Attempt, Closed
from turnlog.agents.runtime.delegation import Delegations
from turnlog.agents.runtime.expenses import Expenses
from turnlog.agents.runtime.history import HistoryCache, Recalled
from turnlog.agents.runtime.resumption import Resumption, read_resumption
from turnlog.agents.slots import FairSlots
from turnlog.agents.spending.budgets import Budgets
from turnlog.agents.spending.tally import current_tally
from turnlog.events.domain import model as m
from turnlog.events.domain import routes
from turnlog.events.domain.errors import Misconfigured, NoAnswerYet, Unavailable, UnreadableLog
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.blobs import Blobs
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, described

T = TypeVar("T")

UNCHECKED = "This answer's sources could not be checked just now."
_TIME_TO_UNWIND = 2.0
_LONGEST_PAUSE = 10.0
_LONGEST_REASON = 1000

log = structlog.get_logger("turnlog.agents")


@dataclass(frozen=True)
class AgentOptions:
    concurrency: int = 256
    """Questions at once, for each agent of a process."""
    attempts: int = 3
    timeout: float = 300.0
    """Seconds for one attempt."""
    drain: float = 20.0
    session_timeout: float = 10.0


class Screen(Protocol):
    """Withholds the answers that were drawn from documents which a caller may not read."""

    async def screen(self, interactions: Sequence[Interaction], caller: Caller) -> list[Interaction]: ...


class AgentWithUpkeep(ABC):
    """An agent with work of its own to do once an answer is in the log."""

    @abstractmethod
    def after_answer(self, caller: Caller, number: int) -> None:
        """It must not wait: the work goes on in the background."""


@dataclass
class Runtime:
    """What the turns of one process share."""

    store: Store
    submitter: Submitter
    histories: HistoryCache
    access: Screen
    options: AgentOptions
    budgets: Budgets | None = None
    kafka_outage: Outage = field(default_factory=lambda: Outage("answering"))
    agent_outage: Outage = field(default_factory=lambda: Outage("a server that an agent needs"))
    blobs: Blobs = field(init=False)

    def __post_init__(self) -> None:
        self.blobs = Blobs(self.store.reader, cache_bytes=contents.HISTORY_BYTES)


class _Overran(Exception):
    pass


class Turn:
    """One question in this process, from its dispatch until its outcome has a receipt."""

    def __init__(self, runtime: Runtime, agent: Agent, slots: FairSlots, dispatch: Dispatch) -> None:
        self._runtime = runtime
        self._agent = agent
        self._slots = slots
        self._cancel: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._attempt = self._new_attempt(dispatch)
        self._call = Call()
        self._expenses = Expenses(dispatch, runtime.budgets)
        self._asked: m.QuestionAsked | None = None
        self.dispatch = dispatch
        self.is_waiting = True
        """Until it first gets a slot."""
        self.is_closing = False

    def request_cancel(self) -> None:
        if not self._cancel.done():
            self._cancel.set_result(None)

    async def run(self) -> None:
        current_tally.set(self._expenses.tally)
        try:
            await self._run()
        finally:
            runtime = self._runtime
            await self._expenses.report_late(runtime.store.reader, runtime.submitter, self._attempt.steps)

    async def _run(self) -> None:
        outcome: m.AgentEvent | None = None
        if not self.dispatch.cancel_requested:
            work = asyncio.create_task(self._attempts())
            if await _finished(work, self._cancel) and (outcome := work.result()) is None:
                return
        said = self._call.so_far
        await self._expenses.note(said.model, said.usage)
        if outcome is None:
            outcome = self._attempt.event(m.QuestionCancelled, text=said.text, sources=said.sources)
        await self._close(outcome)

    async def _close(self, outcome: m.AgentEvent) -> None:
        """With its outcome, or with its handoff."""
        self.is_closing = True
        await self._attempt.flush()
        receipt = await self._expenses.submit_last(self._attempt, outcome)
        if receipt.code and receipt.code not in OVERTAKEN:
            if isinstance(outcome, m.QuestionHandedOff):
                outcome = self._failure(receipt.code, f"the agent's handoff was refused: {receipt.reason}")
            else:
                outcome = self._failure("invalid_answer", f"the agent's answer was refused: {receipt.reason}")
            receipt = await self._expenses.submit_last(self._attempt, outcome)
        if self._asked and isinstance(outcome, m.Outcome) and not (receipt.code or self.dispatch.callers):
            self._runtime.store.meter.closed(self._asked, outcome)
            if isinstance(outcome, m.QuestionAnswered) and isinstance(self._agent, AgentWithUpkeep):
                asked = self._asked
                caller = Caller(owner=asked.owner, groups=asked.groups, conversation_id=asked.conversation_id)
                self._agent.after_answer(caller, self.dispatch.number)

    async def _attempts(self) -> m.AgentEvent | None:
        """None if the question turns out to have its outcome, or another agent."""
        options, failures, pause = self._runtime.options, 0, 0.05
        while True:
            try:
                answer = await self._in_slot()
                self._runtime.agent_outage.over()
                if isinstance(answer, Handoff):
                    return self._attempt.event(
                        m.QuestionHandedOff, to=answer.to, note=answer.note, sources=answer.sources
                    )
                return self._attempt.event(m.QuestionAnswered, **fields_of(answer))
            except Closed:
                return None
            except CannotAnswer as error:
                log.warning("cannot answer", code=error.code, **self._ids())
                return self._failure(error.code, str(error))
            except UnreadableLog as error:
                log.error("cannot read a conversation", error=str(error), **self._ids())
                return self._failure("unreadable_log", str(error))
            except Exception as error:
                # An outage is not the agent's fault, so only the question's deadline bounds those tries. But an agent
                # that asked and got no answer would store its question again with each.
                if isinstance(error, Unavailable) and not isinstance(error, NoAnswerYet):
                    await self._runtime.agent_outage.wait(error)
                else:
                    failures += 1
                    log.warning("an attempt failed", attempt=failures, **self._ids(), **described(error))
                    if failures >= options.attempts:
                        return self._exhausted(error, failures)
            await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE))

    async def _in_slot(self) -> Answer:
        runtime, dispatch = self._runtime, self.dispatch
        await self._slots.acquire(dispatch.owner)
        try:
            self.is_waiting = False
            # The events that came with the dispatch serve the first attempt only: a later one must see its steps.
            self.dispatch = dispatch._replace(recent=())
            recall = partial(runtime.histories.recall, dispatch, window_of(self._agent))
            if (recalled := await runtime.kafka_outage.outlast(recall)) is None:
                raise Closed
            asked, resumed, earlier_steps, earlier_handoffs, parts = await self._resumption(recalled.asked)
            recalled = recalled._replace(handoffs=(*earlier_handoffs, *recalled.handoffs))
            history = [item for item in recalled.history if item.number not in parts] if parts else recalled.history
            history = await contents.with_contents(runtime.blobs, await self._readable(history, asked))
            steps = [step for step in (*earlier_steps, *recalled.steps) if routes.journal_of(step) == dispatch.journal]
            self._attempt = self._new_attempt(dispatch, [await runtime.blobs.whole_step(step) for step in steps])
            self._asked, question = self._question(asked, recalled, Pauses(() if dispatch.callers else resumed))
            if self._asked.attachments or self._asked.extensions:
                attachments = await contents.attachments_of(runtime.blobs, self._asked)
                items = await contents.items_of(runtime.blobs, self._asked)
                question = replace(question, attachments=attachments, items=items)
            await self._expenses.admit(self._agent)
            answering.set(dispatch.conversation_id)
            self._call = Call() if dispatch.callers else Call(self._attempt.stream)
            with runtime.store.meter.attempting(self._asked) as self._attempt.traceparent:
                call = self._call.run(self._agent, question, history)
                return await _within(call, runtime.options.timeout)
        finally:
            self._slots.release(dispatch.owner)

    async def _resumption(self, asked: m.QuestionAsked) -> Resumption:
        if not self.dispatch.resumes:
            return Resumption(asked)
        read = partial(read_resumption, self._runtime.store.reader, self.dispatch, asked)
        if (found := await self._runtime.kafka_outage.outlast(read)) is None:
            raise Closed
        return found

    async def _readable(self, history: list[Interaction], asked: m.QuestionAsked) -> list[Interaction]:
        if not any(item.sources for item in history):
            return history
        try:
            return await self._runtime.access.screen(history, Caller(owner=asked.owner, groups=asked.groups))
        except (Unavailable, Misconfigured):
            # An agent that needs no OpenSearch still answers, without what might have to be withheld.
            return [withheld(item, UNCHECKED) if item.sources else item for item in history]

    def _new_attempt(self, dispatch: Dispatch, steps: Sequence[m.StepRecorded] = ()) -> Attempt:
        runtime = self._runtime
        return Attempt(runtime.store, runtime.submitter, runtime.kafka_outage, dispatch, steps)

    def _question(self, asked: m.QuestionAsked, recalled: Recalled, pauses: Pauses) -> tuple[m.QuestionAsked, Question]:
        """As it is put to this agent, which may not be the one that was asked."""
        dispatch, attempt = self.dispatch, self._attempt
        delegation = next((step for step in recalled.steps if step.number == dispatch.leg), None)
        if dispatch.leg:
            asked = routes.as_put_to(dispatch.agent, asked, delegation)
        same = ("text", "conversation_id", "owner", "agent", "groups", "prompt", "attributes", "index", "filter")
        return asked, Question(
            **{name: getattr(asked, name) for name in same},
            question_id=asked.event_id,
            attempt_id=attempt.id,
            journal=attempt,
            options=dict(asked.options or {}),
            pauses=pauses,
            handoffs=() if delegation else recalled.handoffs,
            delegated_by=delegation.agent if delegation else "",
            delegations=Delegations(self._runtime.store, attempt, dispatch),
        )

    def _exhausted(self, error: Exception, attempts: int) -> m.QuestionFailed:
        who = f"the agent '{self.dispatch.agent}'"
        tries = "its one attempt" if attempts == 1 else f"the last of {attempts} attempts"
        if isinstance(error, _Overran):
            return self._failure("timeout", f"{who} took more than {self._runtime.options.timeout:g} s on {tries}")
        return self._failure("agent_error", f"{who} raised {type(error).__name__} on {tries}: {error}")

    def _failure(self, code: str, reason: str) -> m.QuestionFailed:
        code, reason = (str(text)[:_LONGEST_REASON].encode(errors="replace").decode() for text in (code, reason))
        return self._attempt.event(m.QuestionFailed, code=code, reason=reason)

    def _ids(self) -> dict[str, str]:
        dispatch = self.dispatch
        return {"agent": dispatch.agent, "interaction": interaction_id(dispatch.conversation_id, dispatch.number)}


async def _within(call: Coroutine[Any, Any, T], seconds: float) -> T:
    """In a task of its own, so that a handler which ignores its cancellation can be left behind."""

    async def contained() -> T:
        try:
            return await call
        except (Exception, asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Such as SystemExit, which would end every other turn too.
            raise RuntimeError(type(error).__name__) from error

    task = asyncio.create_task(contained())
    if not await _finished(task, timeout=seconds):
        raise _Overran
    if task.cancelled():
        raise RuntimeError("the agent was cancelled from within")
    return task.result()


async def _finished(task: asyncio.Task[Any], *rivals: asyncio.Future[None], timeout: float | None = None) -> bool:
    """Whether the task ended first. If not, it has been cancelled and given a moment to unwind."""
    try:
        await asyncio.wait([task, *rivals], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return task.done()
    finally:
        if task.cancel():
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            await asyncio.wait([task], timeout=_TIME_TO_UNWIND)
