"""The `chat` agent: history plus a model."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from turnlog.agents.config import ChatAssistant
from turnlog.agents.contract import Answer, Question
from turnlog.agents.generation.item_messages import item_messages, latest_with_items, standing_prompt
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
from turnlog.agents.generation.options import generation_of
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
    """Answers from the latest turns and a model, with no documents. Its only tools are its client's."""

    def __init__(self, config: ChatAssistant, models: Models, templates: Templates, team: Team = ALONE) -> None:
        self.window = window_for(config.history)
        self._config = config
        self._model = models.get(config.model)
        self._templates = templates
        self._team = team

    async def __call__(self, question: Question, history: Sequence[Interaction]) -> AsyncGenerator[str | Answer, None]:
        template = await self._templates.resolve(CHAT, self._config.templates.get("system", ""))
        turns, dialogue = self._dialogue(question, history)
        prompt = question.prompt if self._config.prompt == "refuse" else standing_prompt(question, history)
        instructions = instructions_for(self._config.prompt, self._config.instructions, prompt)
        messages = with_memory((Message("system", system_text(template, instructions)), *dialogue), question.memory)
        draft = Answer(
            sources=with_inherited((), all_sources(turns)),
            flags=(*attachment_flags(question.attachments), *lineage_flags(turns)),
            details={"templates": [template.reference]},
        )
        request = generation_of(question).applied_to(Request(messages=messages, owner=question.owner))
        answer = partial(stream_answer, request=request, draft=draft, for_client=True)
        async with aclosing(with_team(self._model, self._team, question, answer)) as pieces:
            async for piece in pieces:
                yield piece

    def _dialogue(self, question: Question, history: Sequence[Interaction]) -> tuple[list[Interaction], list[Message]]:
        """The turns that the model is shown, and the messages for them and for the question."""
        if question.items or any(turn.items for turn in history):
            turns = latest_with_items(question, history, self._config.history)
            return turns, item_messages(turns, question)
        turns = answered(latest(history, self._config.history))
        return turns, [*history_messages(turns), Message("user", question.text, images=images_of(question.attachments))]
