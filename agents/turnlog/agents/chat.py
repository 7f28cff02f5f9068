"""The `chat` agent: history plus a model."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from turnlog.agents.config import ChatAssistant
from turnlog.agents.contract import Answer, Question
from turnlog.agents.generation.lineage import all_sources, lineage_flags, with_inherited
from turnlog.agents.generation.messages import (
    answered,
    attachment_flags,
    history_messages,
    images_of,
    latest,
    system_text,
    window_for,
)
from turnlog.agents.generation.stream import stream_answer
from turnlog.agents.handoffs.model import with_team
from turnlog.agents.handoffs.team import ALONE, Team
from turnlog.agents.instructions import instructions_for
from turnlog.agents.memory.messages import with_memory
from turnlog.agents.models import Message, Models, Request
from turnlog.agents.prompts import TemplateKind, Templates
from turnlog.events.domain.transcript import Interaction

CHAT = TemplateKind(
    name="chat.system",
    description="The system prompt of a chat without documents.",
    placeholders=("instructions", "today"),
    default="You are a helpful assistant. Say so when you do not know. Today is {{today}}.\n\n{{instructions}}",
)
ROLES = {"system": CHAT}


class ChatAgent:
    """Answers from the latest turns and a model, with no documents and no tools."""

    def __init__(self, config: ChatAssistant, models: Models, templates: Templates, team: Team = ALONE) -> None:
        self.window = window_for(config.history)
        self._config = config
        self._model = models.get(config.model)
        self._templates = templates
        self._team = team

    async def __call__(self, question: Question, history: Sequence[Interaction]) -> AsyncGenerator[str | Answer, None]:
        template = await self._templates.resolve(CHAT, self._config.templates.get("system", ""))
        turns = answered(latest(history, self._config.history))
        images = images_of(question.attachments)
        instructions = instructions_for(self._config.prompt, self._config.instructions, question.prompt)
        messages = (
            Message("system", system_text(template, instructions)),
            *history_messages(turns),
            Message("user", question.text, images=images),
        )
        messages = with_memory(messages, question.memory)
        draft = Answer(
            sources=with_inherited((), all_sources(turns)),
            flags=(*attachment_flags(question.attachments), *lineage_flags(turns)),
            details={"templates": [template.reference]},
        )
        answer = partial(stream_answer, request=Request(messages=messages, owner=question.owner), draft=draft)
        async with aclosing(with_team(self._model, self._team, question, answer)) as pieces:
            async for piece in pieces:
                yield piece
