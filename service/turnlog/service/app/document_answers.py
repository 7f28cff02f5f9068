"""Answers from documents, by an assistant of kind search: on their own, or as a question in a conversation."""

import asyncio
import uuid
from typing import Any

from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.config import SearchAssistant
from turnlog.agents.contract import Answer, CannotAnswer, Question
from turnlog.agents.retrieval.filters import restricted_filter
from turnlog.events.domain.model import QuestionAsked
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app import customers
from turnlog.service.app.account import Account
from turnlog.service.app.assistants import conversational_agent
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import Wait


async def answer_in(account: Account, wait: Wait, conversation_id: str, text: str, **question: Any) -> Interaction:
    """An ordinary, ordered question. What could only fail is refused before it is stored."""
    await _assistant(account, text, question)
    return await account.ask_with(wait, conversation_id, text, **question)


async def answer_once(account: Account, text: str, **question: Any) -> Answer:
    """Runs the assistant in this process, and stores nothing. So it can neither hand off nor delegate."""
    settings, name = account.backend.settings, uuid.uuid4().hex
    config = await _assistant(account, text, question)
    agent = conversational_agent(question["agent"], config, settings, await account.backend.toolkit())
    question |= {"options": question["options"] or {}, "attachments": tuple(question["attachments"])}
    asked = Question(
        text=text,
        conversation_id="",
        question_id=name,
        attempt_id=name,
        owner=account.reader.owner,
        groups=account.groups,
        journal=UnstoredJournal(),
        **question,
    )
    try:
        async with asyncio.timeout(settings.agent_timeout_seconds):
            answer = await Call().run(agent, asked, ())
    except TimeoutError:
        raise CannotAnswer(f"no answer came within {settings.agent_timeout_seconds:g} s", "timeout") from None
    return customers.shown_answer(answer) if account.is_customer else answer


async def _assistant(account: Account, text: str, question: dict[str, Any]) -> SearchAssistant:
    settings = account.backend.settings
    # First, or the refusals below would tell a customer which assistants and indices there are.
    account.check_write(account.build(QuestionAsked, conversation_id="-", text=text, **question))
    config = ({"search": SearchAssistant()} | settings.assistants).get(question["agent"])
    if not isinstance(config, SearchAssistant):
        raise FieldRefused("invalid_field", "agent must name an assistant of kind search", "agent")
    restricted_filter(question["filter"])
    await (await account.backend.toolkit()).retriever.open(question["index"] or config.index or settings.index)
    return config
