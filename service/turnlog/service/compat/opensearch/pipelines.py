"""OpenSearch's search pipelines, and `_search` on the indices that are open for it."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from turnlog.agents.search.pipelines.body import SearchBody, inquiry_in
from turnlog.agents.search.pipelines.runner import GENERATION
from turnlog.agents.search.pipelines.validation import read
from turnlog.events.domain.errors import NotFound
from turnlog.service.app import pipelines
from turnlog.service.compat.opensearch.memory import Given, Reply, about
from turnlog.service.http.context import Id, Operator, User, Write

router = APIRouter(tags=["OpenSearch's search pipelines"])
_DONE = {"acknowledged": True}


@router.put("/_search/pipeline/{name}")
async def put_pipeline(user: Operator, name: Id, body: Annotated[dict[str, Any], Body()]) -> Reply:
    await (await pipelines.definitions(user.account)).put(name, body)
    return _DONE


@router.get("/_search/pipeline")
async def list_pipelines(user: Operator) -> Reply:
    return await (await pipelines.definitions(user.account)).matching()


@router.get("/_search/pipeline/{name}")
async def get_pipeline(user: Operator, name: Id) -> Reply:
    if not (found := await (await pipelines.definitions(user.account)).matching(name)):
        raise NotFound("not_found", f"pipeline [{name[:100]}] is missing")
    return found


@router.delete("/_search/pipeline/{name}")
async def delete_pipeline(user: Operator, name: Id) -> Reply:
    await (await pipelines.definitions(user.account)).delete(name)
    return _DONE


@router.get("/{index}/_search", operation_id="search_index_by_get")
@router.post("/{index}/_search")
async def search_index(
    user: User, index: Id, write: Write, search_pipeline: str = "_none", body: Given = None
) -> Reply:
    """With a pipeline, the answer comes in `ext`, beside the normal hits."""
    account, search = user.account, read(SearchBody, body or {})
    runner = await pipelines.runner(account)
    if search_pipeline == "_none":
        return (await runner.search(index, search, account.reader)).reply
    pipeline, inquiry = await (await pipelines.definitions(account)).get(search_pipeline), inquiry_in(search)
    with about(user, "Memory", inquiry.conversation_id or ""):
        history = await pipelines.last_turns(account, inquiry)
    user.exchange.release_permit()
    searched = await runner.run(index, search, account.reader, pipeline, inquiry, history)
    if searched.answer and inquiry.conversation_id:
        with about(user, "Memory", inquiry.conversation_id):
            message_id, text = await pipelines.record_answer(account, inquiry, searched.answer, write)
        searched.reply["ext"][GENERATION] |= {"message_id": message_id, "answer": text}
    return searched.reply
