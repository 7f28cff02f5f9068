"""The `chat` agent: history plus a model."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from turnlog.agents.config import ChatAssistant
from turnlog.agents.contract import Answer, Question
from turnlog.agents.models import Message, Models, Request
from turnlog.agents.prompts import Templates
from turnlog.agents.search import prompting
from turnlog.agents.search.speaking import speak
from turnlog.agents.search.templates import CHAT
from turnlog.events.model import Source
from turnlog.events.transcript import Interaction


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
            sources=_inherited_sources(turns),
            flags=("attachments_ignored",) if len(images) < len(question.attachments) else (),
            details={"templates": [template.reference]},
        )
        async with aclosing(speak(self._model, Request(messages=messages, owner=question.owner), draft)) as pieces:
            async for piece in pieces:
                yield piece


def _inherited_sources(turns: Sequence[Interaction]) -> tuple[Source, ...]:
    """A chat may repeat any earlier answer that it was shown, so it must be withheld whenever they are."""
    sources = {(source.index, source.document_id): source for turn in turns for source in turn.sources}
    return tuple(source.model_copy(update={"text": "", "score": None}) for source in sources.values())
