"""The `chat` agent: history plus a model."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from turnlog.agents.config import ChatAssistant
from turnlog.agents.contract import Answer, Question
from turnlog.agents.models import Message, Models, Request
from turnlog.agents.prompts import Templates
from turnlog.agents.search import prompting
from turnlog.agents.search.lineage import all_sources, with_inherited
from turnlog.agents.search.speaking import speak
from turnlog.agents.search.templates import CHAT
from turnlog.events.domain.transcript import Interaction


class ChatAgent:
    def __init__(self, config: ChatAssistant, models: Models, templates: Templates) -> None:
        self._config = config
        self._model = models.get(config.model)
        self._templates = templates

    async def __call__(self, question: Question, history: Sequence[Interaction]) -> AsyncGenerator[str | Answer, None]:
        template = await self._templates.resolve(CHAT, self._config.templates.get("system", ""))
        turns = prompting.answered(prompting.latest(history, self._config.history))
        images = prompting.images_of(question.attachments)
        messages = (
            Message("system", prompting.system_text(template, question.prompt or self._config.instructions)),
            *prompting.history_messages(turns),
            Message("user", question.text, images=images),
        )
        draft = Answer(
            sources=with_inherited((), all_sources(turns)),
            flags=("attachments_ignored",) if len(images) < len(question.attachments) else (),
            details={"templates": [template.reference]},
        )
        async with aclosing(speak(self._model, Request(messages=messages, owner=question.owner), draft)) as pieces:
            async for piece in pieces:
                yield piece
