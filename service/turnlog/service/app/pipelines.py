"""Searches through a pipeline, which may read a conversation's last turns and record its answer there."""

from turnlog.agents.contract import Answer
from turnlog.agents.generation.messages import window_for
from turnlog.agents.search.pipelines.body import Inquiry
from turnlog.agents.search.pipelines.definitions import Pipelines
from turnlog.agents.search.pipelines.runner import GENERATION, PipelineRunner
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.model import InteractionRecorded, Provenance
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.account import Account
from turnlog.service.app.writes import WriteOptions


async def definitions(account: Account) -> Pipelines:
    toolkit = await account.backend.toolkit()
    return Pipelines(account.backend.store.config, toolkit.models, toolkit.templates)


async def runner(account: Account) -> PipelineRunner:
    toolkit = await account.backend.toolkit()
    return PipelineRunner(account.backend.opensearch, toolkit.retriever, toolkit.models, toolkit.templates)


async def last_turns(account: Account, inquiry: Inquiry) -> list[Interaction]:
    """Enough for the pipeline to find those that it will use, oldest first."""
    if inquiry.conversation_id is None:
        return []
    turns: list[Interaction] = []
    asked = 0
    try:
        async for item in account.newest_first(inquiry.conversation_id):
            if asked >= inquiry.turns or len(turns) >= window_for(inquiry.turns):
                break
            if item.input.strip() or item.response.strip():
                turns.append(item)
                asked += bool(item.input.strip())
    except NotFound as error:
        if inquiry.must_exist or error.code != "not_found":
            raise
    return turns[::-1]


async def record_answer(account: Account, inquiry: Inquiry, answer: Answer, write: WriteOptions) -> tuple[str, str]:
    """The interaction's id, and the answer that it holds."""
    fields = {name: value for name, value in answer if name in Provenance.model_fields}
    fields |= {"input": inquiry.text, "response": answer.text, "agent": GENERATION, **write}
    event = account.build(InteractionRecorded, conversation_id=inquiry.conversation_id, **fields)
    try:
        return (await account.submit(event)).interaction_id, answer.text
    except Conflict as conflict:
        if conflict.code != "id_conflict":
            raise
        # A retry under the same key was answered afresh, and the first answer is the one that counts.
        async for item in account.newest_first(event.conversation_id):
            if (item.event_id, item.input) == (event.event_id, event.input):
                return item.interaction_id, item.withheld or item.response
        raise
