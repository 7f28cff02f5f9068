"""Answers that leave no conversation behind.

An assistant that needs nothing but its settings runs in this process, and nothing is written. Any other agent can only
be reached through a log, so it is asked in a conversation that is erased as soon as the answer has ended.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.config import ChatAssistant, SearchAssistant
from turnlog.agents.contract import Agent, CannotAnswer, Question, fields_of
from turnlog.agents.echo import echo
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict, NotFound, TurnlogError, Unavailable
from turnlog.events.domain.transcript import changed_by
from turnlog.events.log.live import Drafts
from turnlog.events.tasks import Recent, Tasks
from turnlog.service.app import customers, responses
from turnlog.service.app.account import Account
from turnlog.service.app.agents import assistant_named
from turnlog.service.app.assistants import conversational_agent
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.resends import RETRY_SECONDS, Resends, Sending
from turnlog.service.app.responses import Asking, Response, Updates
from turnlog.service.app.writes import with_items

PASSING = "unstored-"
"""How the id of such a conversation begins."""
_SWEEP_SECONDS = 600
_RECENT_BYTES = 32 << 20
_BYTES_PER_RUN = 32 << 10


@dataclass
class Run:
    """One unstored answer. Its task goes on whether or not anybody reads."""

    begun: Response
    task: asyncio.Task[Response]
    drafts: asyncio.Queue[Drafts | None] = field(repr=False)

    async def updates(self) -> Updates:
        """Closing it stops the answer, since nobody else could read that."""
        try:
            while (drafts := await self.drafts.get()) is not None:
                yield drafts
            yield self.task.result()
        finally:
            self.task.cancel()


class Unstored:
    """Make one for each process."""

    def __init__(self, resends: Resends) -> None:
        self._resends = resends
        self._tasks = Tasks()
        self._recent: Recent[str, Run] = Recent(_RECENT_BYTES)
        self._swept_at: Recent[str, float] = Recent(100_000)

    async def close(self) -> None:
        await self._tasks.cancel()

    async def start(self, account: Account, asking: Asking, sending: Sending, *, is_streamed: bool) -> Run:
        """A retry that reaches this process is given the run of its first try, unless a stream has used that up."""
        if (sending.retries or sending.key) and (earlier := self._recent.get(sending.digest)):
            return earlier
        drafts: asyncio.Queue[Drafts | None] = asyncio.Queue()
        if agent := await _local_agent(account, asking.question.get("agent") or ""):
            begun, question = _prepared(account, asking)
            task = self._tasks.start(_answer_here(account, agent, begun, question, drafts.put_nowait))
        else:
            begun = await self._ask_in_passing(account, asking, sending)
            task = self._tasks.start(self._answer_in_passing(account, begun, drafts.put_nowait))
        task.add_done_callback(lambda _: drafts.put_nowait(None))
        run, name = Run(begun, task, drafts), begun.turn.interaction_id
        if (digest := sending.digest) and not is_streamed:
            self._recent.put(digest, run, sending.size + _BYTES_PER_RUN)
            task.add_done_callback(lambda _: task.get_loop().call_later(RETRY_SECONDS, self._forget, digest, name))
        return run

    def _forget(self, digest: str, interaction_id: str) -> None:
        if (run := self._recent.get(digest)) and run.begun.turn.interaction_id == interaction_id:
            self._recent.drop(digest)

    async def _ask_in_passing(self, account: Account, asking: Asking, sending: Sending) -> Response:
        if time.monotonic() > (self._swept_at.get(account.actor) or 0):
            self._swept_at.put(account.actor, time.monotonic() + _SWEEP_SECONDS)
            self._tasks.start(_sweep(account))

        async def write(name: str, is_own: bool) -> Response:
            try:
                return await responses.ask_at(account, asking, PASSING + name, None, is_own, event_id=name)
            except NotFound:
                raise Conflict("already_answered", "this request has been run, and its answer was not kept") from None
            except Unavailable:
                # The deletion follows the question through the inbox, whenever that is read.
                deletion = account.build(m.ConversationDeleted, conversation_id=PASSING + name)
                with suppress(TurnlogError):
                    await account.backend.submitter.send(deletion)
                raise

        return await self._resends.once(account, sending, lambda name: [PASSING + name], write)

    async def _answer_in_passing(self, account: Account, begun: Response, emit: Callable[[Drafts], None]) -> Response:
        try:
            async with (
                asyncio.timeout(seconds := _longest(account)),
                aclosing(responses.updates(account, begun)) as run,
            ):
                async for update in run:
                    if isinstance(update, Response):
                        break
                    emit(update)
        except TimeoutError:
            raise CannotAnswer(f"no answer came within {seconds:g} s", "timeout") from None
        finally:
            with suppress(NotFound):
                erasing = account.write(m.ConversationDeleted, conversation_id=begun.turn.conversation_id)
                await asyncio.shield(erasing)
        assert isinstance(update, Response)
        if update.turn.approval:
            raise FieldRefused("needs_store", "the agent asks for an approval, which needs a stored response", "store")
        return update


def _longest(account: Account) -> float:
    settings = account.backend.settings
    return settings.agent_timeout_seconds * settings.agent_attempts


async def _sweep(account: Account) -> None:
    """Erase those of the caller's that a process left behind when it died."""
    oldest, token = datetime.now(UTC) - timedelta(seconds=_longest(account)), None
    queries = await account.backend.queries()
    for _ in range(10):
        page = await queries.conversations(account.actor, 100, token)
        for each in page.items:
            if _is_passing(each.conversation_id) and each.create_time < oldest:
                await account.write(m.ConversationDeleted, conversation_id=each.conversation_id)
        if (token := page.next_token) is None:
            return


def _is_passing(conversation_id: str) -> bool:
    return conversation_id.startswith(PASSING) and len(conversation_id) == len(PASSING) + 32


async def _local_agent(account: Account, name: str) -> Agent | None:
    config, toolkit = assistant_named(account.backend.settings, name), await account.backend.toolkit()
    if config is None:
        return echo if name == "echo" else None
    if not isinstance(config, ChatAssistant | SearchAssistant) or config.handoffs or config.delegates or config.memory:
        return None
    # Without a model here, it is the agents' processes that have the settings.
    return conversational_agent(name, config, account.backend.settings, toolkit) if toolkit.models.names else None


def _prepared(account: Account, asking: Asking) -> tuple[Response, Question]:
    """It is refused as a stored question would be."""
    name = uuid.uuid4().hex
    fields: dict[str, Any] = {"conversation_id": name, "text": asking.text, **asking.question}
    items = fields.pop("items", None)
    asked = account.build(m.QuestionAsked, **with_items(fields, items, prompt="prompt"))
    account.check_write(asked)
    question = Question(
        **{each: getattr(asked, each) for each in ("text", "agent", "prompt", "attributes", "attachments")},
        options=asked.options or {},
        items=tuple(items or ()),
        conversation_id="",
        question_id=name,
        attempt_id=name,
        owner=account.actor,
        groups=account.groups,
        journal=UnstoredJournal(),
    )
    return asking.begun(name, 1, account.actor), question


async def _answer_here(
    account: Account, agent: Agent, begun: Response, question: Question, emit: Callable[[Drafts], None]
) -> Response:
    seconds, outcome = account.backend.settings.agent_timeout_seconds, dict[str, Any]()
    try:
        async with asyncio.timeout(seconds):
            answer = await Call(lambda text: emit([("", text)])).run(agent, question, ())
        kind: type[m.Outcome] = m.QuestionAnswered
        outcome = fields_of(answer)
    except TimeoutError:
        kind, outcome = m.QuestionFailed, {"code": "timeout", "reason": f"no answer came within {seconds:g} s"}
    except CannotAnswer as error:
        kind, outcome = m.QuestionFailed, {"code": error.code, "reason": str(error)}
    turn = changed_by(begun.turn, kind(conversation_id="", question_id="", occurred_at=datetime.now(UTC), **outcome))
    return replace(begun, turn=customers.shown_interaction(turn) if account.is_customer else turn)
