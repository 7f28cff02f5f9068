"""OpenSearch's search pipelines, and `_search` on the indices that are open for it."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from turnlog.agents.contract import Answer
from turnlog.agents.search.pipelines.body import Inquiry, SearchBody, inquiry_in
from turnlog.agents.search.pipelines.definitions import Pipelines
from turnlog.agents.search.pipelines.runner import GENERATION, PipelineRunner
from turnlog.agents.search.pipelines.validation import read
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.model import InteractionRecorded
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.writes import WriteOptions
from turnlog.service.compat.opensearch.memory import Given, Reply, about
from turnlog.service.http.context import Context, Id, Operator, User, Write

router = APIRouter(tags=["OpenSearch's search pipelines"])
_DONE = {"acknowledged": True}


def _pipelines(user: Context) -> Pipelines:
    return Pipelines(user.shared.backend.store.config, user.shared.toolkit.models, user.shared.toolkit.templates)


@router.put("/_search/pipeline/{name}")
async def put_pipeline(user: Operator, name: Id, body: Annotated[dict[str, Any], Body()]) -> Reply:
    await _pipelines(user).put(name, body)
    return _DONE


@router.get("/_search/pipeline")
async def list_pipelines(user: Operator) -> Reply:
    return await _pipelines(user).matching()


@router.get("/_search/pipeline/{name}")
async def get_pipeline(user: Operator, name: Id) -> Reply:
    if not (found := await _pipelines(user).matching(name)):
        raise NotFound("not_found", f"pipeline [{name[:100]}] is missing")
    return found


@router.delete("/_search/pipeline/{name}")
async def delete_pipeline(user: Operator, name: Id) -> Reply:
    await _pipelines(user).delete(name)
    return _DONE


@router.get("/{index}/_search", operation_id="search_index_by_get")
@router.post("/{index}/_search")
async def search_index(
    user: User, index: Id, write: Write, search_pipeline: str = "_none", body: Given = None
) -> Reply:
    """With a pipeline, the answer comes in `ext`, beside the normal hits."""
    toolkit, search = user.shared.toolkit, read(SearchBody, body or {})
    runner = PipelineRunner(user.shared.backend.opensearch, toolkit.retriever, toolkit.models, toolkit.templates)
    if search_pipeline == "_none":
        return (await runner.search(index, search, user.account.reader)).reply
    pipeline, inquiry = await _pipelines(user).get(search_pipeline), inquiry_in(search)
    searched = await runner.run(index, search, user.account.reader, pipeline, inquiry, await _history(user, inquiry))
    if searched.answer and inquiry.conversation_id:
        searched.reply["ext"][GENERATION] |= await _record(user, inquiry, searched.answer, write)
    return searched.reply


async def _history(user: Context, inquiry: Inquiry) -> list[Interaction]:
    """The turns that the pipeline will use, oldest first."""
    if (name := inquiry.conversation_id) is None:
        return []
    turns: list[Interaction] = []
    with about(user, "Memory", name):
        try:
            async for item in user.account.newest_first(name):
                if len(turns) >= inquiry.turns:
                    break
                if item.input.strip():
                    turns.append(item)
        except NotFound as error:
            if inquiry.must_exist or error.code != "not_found":
                raise
    return turns[::-1]


async def _record(user: Context, inquiry: Inquiry, answer: Answer, write: WriteOptions) -> Reply:
    fields = {name: value for name, value in answer if name != "text"}
    fields |= {"input": inquiry.text, "response": answer.text, "agent": GENERATION, **write}
    event = user.account.build(InteractionRecorded, conversation_id=inquiry.conversation_id, **fields)
    with about(user, "Memory", event.conversation_id):
        try:
            return {"message_id": (await user.account.submit(event)).interaction_id}
        except Conflict:
            # A retry under the same key was answered afresh, and the first answer is the one that counts.
            async for item in user.account.newest_first(event.conversation_id):
                if (item.event_id, item.input) == (event.event_id, event.input):
                    return {"message_id": item.interaction_id, "answer": item.withheld or item.response}
            raise
