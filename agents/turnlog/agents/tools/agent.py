"""What `planner` and `react` have in common: their setup, and the state of one attempt at a question."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import get_args
from zoneinfo import ZoneInfo

from turnlog.agents.contract import Answer, Handoff, Question
from turnlog.agents.generation.lineage import all_sources, lineage_flags, own_sources, with_inherited
from turnlog.agents.generation.messages import (
    answered,
    as_data,
    attachment_flags,
    history_messages,
    images_of,
    latest,
    window_for,
)
from turnlog.agents.generation.stream import added, stream_answer
from turnlog.agents.handoffs.team import ALONE, Team, briefed_from, briefing
from turnlog.agents.handoffs.tools import note_for, team_tools, transfer_among
from turnlog.agents.instructions import instructions_for
from turnlog.agents.memory.config import MEMORY_TOOLS
from turnlog.agents.memory.messages import with_memory
from turnlog.agents.models import Message, Model, Models, Piece, Reply, Request, Restart
from turnlog.agents.pauses import WAITING_TEXTS, Paused
from turnlog.agents.prompts import TemplateKind, Templates
from turnlog.agents.tools.config import ModelRole, TemplateRole, ToolAssistant
from turnlog.agents.tools.contract import Tool
from turnlog.agents.tools.excerpts import clipped, cut_by_depth
from turnlog.agents.tools.hooks import CachedHook, Hook
from turnlog.agents.tools.ledger import PLAN_RUN, CallRecord, Ledger, distinct, within_an_event
from turnlog.agents.tools.runner import Runner, caller_of
from turnlog.agents.tools.text_calls import mentions_a_call
from turnlog.agents.tools.toolbox import Toolbox, by_name, relevant
from turnlog.events.domain.approvals import ApprovalRequest
from turnlog.events.domain.model import Json, Source
from turnlog.events.domain.transcript import Interaction
from turnlog.events.domain.usage import spends_of, totals

CHARACTERS_PER_TOKEN = 3
OUT_OF_PLANS = "out_of_plans"
_PROFILE_CHARACTERS = 3000


class _Held(Exception):
    def __init__(self, request: ApprovalRequest, rounds: int) -> None:
        self.request = request
        self.rounds = rounds


class _HandedOff(Exception):
    def __init__(self, handoff: Handoff) -> None:
        self.handoff = handoff


@dataclass
class ToolAttempt:
    """What a tool agent has gathered during one attempt at a question: its calls, their sources, usage and flags."""

    question: Question
    history: list[Interaction]
    tools: dict[str, Tool]
    ledger: Ledger
    runner: Runner
    shared: str
    context: str
    team: Team
    calls: list[CallRecord] = field(default_factory=list)
    usage: dict[str, int] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    templates: set[str] = field(default_factory=set)

    @property
    def sources(self) -> list[Source]:
        """The documents that calls returned, in the order in which they are numbered. A delegate's are not cited."""
        return distinct(source for call in self.calls for source in own_sources(call.sources))

    def messages(self, system: str, text: str, cuttable: Sequence[str] = ()) -> tuple[Message, ...]:
        images = images_of(self.question.attachments)
        messages = (
            Message("system", system, cuttable=(self.context,) if self.context else ()),
            *history_messages(self.history),
            Message("user", text, images=images, cuttable=tuple(cuttable)),
        )
        return with_memory(messages, self.question.memory)

    def count(self, asked: Json) -> None:
        """Add what `model_call` noted, whether this attempt made the call or an earlier one."""
        self.usage = added(self.usage, asked["usage"])
        if asked["cut"]:
            self.flags.add("prompt_trimmed")

    def draft(self, rounds: int) -> Answer:
        """An answer but for its text."""
        flags = self.flags | {*attachment_flags(self.question.attachments), *lineage_flags(self.history)}
        if any(call.status == "unknown" for call in self.calls):
            flags.add("outcome_unknown")
        calls = {call.call for call in self.calls if call.call and call.status != "held"}
        usage = self.usage | {"tool_calls": len(calls)}
        for earlier in _reported_before(self.question):
            usage = {name: max(0, count - earlier.get(name, 0)) for name, count in usage.items()}
        read = [*_read_before(self.question, self.history), *(each for call in self.calls for each in call.sources)]
        return Answer(
            sources=within_an_event(with_inherited(self.sources, read)),
            usage=usage,
            flags=tuple(sorted(flags)),
            details={"plans": rounds, "templates": sorted(self.templates), "answer_started": time.time()},
        )

    async def end_round(self, number: int, calls: Sequence[CallRecord], ran: Json) -> None:
        """Record how a round's steps went. If a call waits for an approval, or is a transfer, the turn ends here."""
        if (request := self.runner.approvals.request(calls)) is None:
            self.ledger.note(f"run:{number}", PLAN_RUN, {"round": number, "steps": ran})
            if transfer := transfer_among(calls, self.team, self.question, number):
                await self.ledger.flush()
                draft, to, note = self.draft(number), self.team[transfer.tool].agent, note_for(transfer, self.calls)
                raise _HandedOff(Handoff(to, note, sources=with_inherited((), draft.sources), usage=draft.usage))
            return
        self.ledger.note(f"held:{self.question.attempt_id}", PLAN_RUN, {"round": number, "steps": ran})
        await self.ledger.flush()
        raise _Held(request, number)

    async def answer(self, model: Model, request: Request, rounds: int) -> AsyncGenerator[str | Answer, None]:
        passages = len(self.sources) or None
        async with aclosing(stream_answer(model, request, self.draft(rounds), passages=passages)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Answer):
                    unrun = ("tool_call_not_run",) if mentions_a_call(piece.text, self.tools) else ()
                    piece = piece.model_copy(update={"flags": tuple(dict.fromkeys(piece.flags + unrun))})
                    if any(call.tool in self.tools and self.tools[call.tool].by_reference for call in self.calls):
                        piece = piece.model_copy(update={"prompt": ""})  # It quotes the results.
                yield piece
        await self.ledger.flush()


def model_call(reply: Reply, started: float) -> dict[str, Json]:
    """What the journal keeps about a call of a model."""
    return {
        "model": reply.model,
        "usage": reply.usage,
        "cut": asdict(reply.cut) if reply.cut else None,
        "started": started,
        "seconds": time.time() - started,
    }


def sections(texts: Mapping[str, str]) -> str:
    return "\n\n".join(f"# {title}\n{text.strip()}" for title, text in texts.items() if text.strip())


class NotAnAnswer(Exception):
    """The model's reply asks for more work: tool calls, or another plan."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


@dataclass(frozen=True)
class Gate:
    """A model whose text is held back until it looks like an answer. A reply that is none raises `NotAnAnswer`."""

    model: Model
    looks_like_an_answer: Callable[[str], bool]
    is_an_answer: Callable[[Reply], bool]

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        text, shown = "", 0
        async with aclosing(self.model.stream(request)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Restart):
                    text, shown = "", 0
                elif isinstance(piece, str):
                    text += piece
                elif not self.is_an_answer(piece):
                    raise NotAnAnswer(piece)
                if text[shown:] and (shown or isinstance(piece, Reply) or self.looks_like_an_answer(text)):
                    yield text[shown:]
                    shown = len(text)
                if not isinstance(piece, str):
                    yield piece


class ToolAgent(ABC):
    """The base of `planner` and `react`. It sets up each attempt and closes it; they decide what to call."""

    def __init__(
        self,
        config: ToolAssistant,
        models: Models,
        toolbox: Toolbox,
        templates: Templates | None = None,
        *,
        profile: Hook | None = None,
        warm_up: Hook | None = None,
        team: Team = ALONE,
    ) -> None:
        self.window = window_for(config.history)
        self._config = config
        self._limits = config.limits
        self._models = {role: models.get(config.models.get(role, config.model)) for role in get_args(ModelRole)}
        self._toolbox = toolbox
        self._team = team
        self._templates = templates or Templates()
        self._profile = CachedHook("profile", profile, config.cache_seconds, config.limits.timeout)
        self._warm_up = CachedHook("warm_up", warm_up, config.cache_seconds, config.limits.timeout)

    async def __call__(self, question: Question, history: Sequence[Interaction]) -> AsyncGenerator[str | Answer, None]:
        attempt = await self._begin(question, history)
        try:
            async with aclosing(self._work(attempt)) as pieces:
                async for piece in pieces:
                    yield piece
        except _HandedOff as handed:
            yield handed.handoff
        except _Held as held:
            yield attempt.draft(held.rounds)
            texts = WAITING_TEXTS | self._config.waiting_texts
            raise Paused(texts[held.request.decider], held.request) from None
        except Exception:
            # What was done before the failure still belongs in the trace.
            with suppress(Exception):
                await attempt.ledger.flush()
            raise
        finally:
            await attempt.runner.close()
            await attempt.ledger.close()

    async def aclose(self) -> None:
        await self._toolbox.close()

    @abstractmethod
    def _work(self, attempt: ToolAttempt) -> AsyncGenerator[str | Answer, None]: ...

    async def _begin(self, question: Question, history: Sequence[Interaction]) -> ToolAttempt:
        config, caller = self._config, caller_of(question)
        tools, profile, tree = await asyncio.gather(
            self._toolbox.tools(), self._profile.get(caller), self._warm_up.get(caller)
        )
        told = {
            "Instructions": instructions_for(config.prompt, config.instructions, question.prompt),
            "Today": datetime.now(ZoneInfo(config.timezone)).strftime(f"%A, %Y-%m-%d ({config.timezone})"),
            "The user": _shown(profile, _PROFILE_CHARACTERS),
            "This question": briefing(question),
        }
        turns = answered(latest(history, config.history))
        ledger = Ledger(question.journal, with_inherited((), _read_before(question, turns)))
        return ToolAttempt(
            question=question,
            history=turns,
            tools=by_name([*tools.values(), *team_tools(self._team, question)]) if self._team else tools,
            team=self._team,
            ledger=ledger,
            runner=Runner(caller, ledger, config.limits, question.pauses),
            shared=f"{sections(config.fragments)}\n\n{sections(told)}".strip(),
            context=sections({"Context": _shown(tree, config.limits.warm_up_tokens * CHARACTERS_PER_TOKEN)}),
        )

    async def _system(self, attempt: ToolAttempt, role: TemplateRole, kind: TemplateKind, tools: str = "") -> str:
        """A role's prompt. Its kind's placeholders decide which of these values it can be given."""
        template = await self._templates.resolve(kind, self._config.templates.get(role, ""))
        attempt.templates.add(template.reference)
        formats = sections({f"Format: {title}": text for title, text in self._config.formats.items()})
        return template.fill(shared=attempt.shared, context=attempt.context, formats=formats, tools=tools)

    def _relevant_tools(self, attempt: ToolAttempt, hint: str = "", used: Sequence[str] = ()) -> list[Tool]:
        text = " ".join([*(earlier.input for earlier in attempt.history[-2:]), attempt.question.text, hint])
        return relevant(
            attempt.tools,
            text,
            self._limits.tools_shown,
            [*self._config.always_shown, *MEMORY_TOOLS, *self._team, *used],
        )


def _reported_before(question: Question) -> list[dict[str, int]]:
    """What was spent before a pause or a handoff is counted again on the way back, though that has reported it."""
    handed = (spend for each in question.handoffs for spend in spends_of(each) if spend.agent == question.agent)
    return [*(answer.usage for answer, _ in question.pauses.resumed), totals(handed)]


def _read_before(question: Question, history: Sequence[Interaction]) -> list[Source]:
    """The documents that the prompt may quote before any tool is called."""
    return [*all_sources(history), *briefed_from(question), *question.memory.sources]


def _shown(value: Json, characters: int) -> str:
    if value is None:
        return ""
    return as_data(clipped(value, characters) if isinstance(value, str) else cut_by_depth(value, characters))
