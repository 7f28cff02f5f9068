"""OpenSearch's memory API, through the real opensearch-py client."""

import re

import pytest
import yaml
from opensearchpy import AsyncOpenSearch, AuthenticationException, NotFoundError, RequestError, TransportError

from tests.stack import new_id


async def client_of(api, url=None):
    client = AsyncOpenSearch(url or api.url, http_auth=("any", await api.key(new_id())), timeout=60, http_compress=True)
    return (await api.exit.enter_async_context(client)).plugins.ml


@pytest.fixture
async def ml(api):
    return await client_of(api)


async def test_all_twelve_operations(api, ml):
    memory = {"memory_id": (await ml.create_memory(body={"name": "Trip", "additional_info": {"a": "1"}}))["memory_id"]}
    assert (await ml.update_memory(**memory, body={"name": "Sea trip", "additional_info": {"b": "2"}}))["_version"] == 2
    found = await ml.get_memory(**memory)
    assert (found["name"], found["additional_info"]) == ("Sea trip", {"a": "1", "b": "2"})
    assert re.fullmatch(r"[\d-]{10}T[\d:.]+Z", found["create_time"])
    assert await ml.get_all_memories() == {"memories": [found]}

    given = {"input": "Where?", "response": "Oslo", "origin": "app", "additional_info": {"chunks": [{"a": 1}]}}
    message = await ml.create_message(**memory, body=given)
    for number in (2, 1):
        await ml.create_message(
            **memory,
            body={"input": f"trace {number}", "parent_message_id": message["message_id"], "trace_number": number},
        )
    assert (await ml.get_message(**message)).items() >= (given | memory | message).items()
    assert (await ml.update_message(**message, body={"response": "Bergen"}))["_version"] == 2
    assert [each["response"] for each in (await ml.get_all_messages(**memory))["messages"]] == ["Bergen"]
    assert [each["input"] for each in (await ml.get_message_traces(**message))["traces"]] == ["trace 1", "trace 2"]

    (hit,) = (await ml.search_memory(body={"query": {"term": {"additional_info.b": "2"}}}))["hits"]["hits"]
    assert (hit["_id"], hit["_source"]["name"]) == (memory["memory_id"], "Sea trip")
    body = {"query": {"match": {"input": "trace where"}}, "sort": [{"trace_number": "desc"}], "_source": ["input"]}
    reply = await ml.search_message(**memory, body=body | {"aggs": {"by": {"terms": {"field": "origin"}}}})
    assert [hit["_source"] for hit in reply["hits"]["hits"]] == [
        {"input": text} for text in ("trace 2", "trace 1", "Where?")
    ]
    assert {bucket["key"] for bucket in reply["aggregations"]["by"]["buckets"]} >= {"app"}
    assert (await api.client.conversation(memory["memory_id"])).num_interactions == 1

    assert await ml.delete_memory(**memory) == {"success": True}
    for gone in (ml.get_memory(**memory), ml.delete_memory(**memory), ml.get_message_traces(**message)):
        with pytest.raises(NotFoundError, match="resource_not_found_exception"):
            await gone


async def test_a_memorys_application_type_can_be_read_back(ml):
    memory = await ml.create_memory(body={"application_type": "support"})
    assert (await ml.get_memory(**memory))["application_type"] == "support"
    assert [each["application_type"] for each in (await ml.get_all_memories())["memories"]] == ["support"]


async def test_paging_is_by_offset_and_a_full_page_has_a_token(ml):
    memory = await ml.create_memory()
    for text in "abcd":
        await ml.create_message(**memory, body={"input": text})
    pages = [await ml.get_all_messages(**memory, params={"max_results": 2, "next_token": start}) for start in (0, 2, 4)]
    assert [("".join(m["input"] for m in page["messages"]), page.get("next_token")) for page in pages] == [
        ("ab", 2),
        ("cd", 4),
        ("", None),
    ]
    with pytest.raises(RequestError, match="action_request_validation_exception"):
        await ml.get_all_memories(params={"max_results": 0})
    with pytest.raises(RequestError, match="illegal_argument_exception"):
        await ml.create_message(**memory, body={"input": " "})


async def test_another_user_cannot_read_amend_or_trace_a_message_or_take_a_memory(api, ml):
    other = await client_of(api)
    memory, theirs = await ml.create_memory(body={"name": "mine"}), await other.create_memory()
    message, before = await ml.create_message(**memory, body={"input": "a"}), await ml.get_memory(**memory)
    trace = {"input": "b", "parent_message_id": message["message_id"], "trace_number": 1}
    for call in (
        other.get_message(**message),
        other.update_message(**message, body={"response": "x"}),
        other.get_message_traces(**message),
        other.create_message(**theirs, body=trace),
        other.update_memory(**memory, body={"user": "other"}),
    ):
        with pytest.raises(AuthenticationException, match="does not have access"):
            await call
    await ml.update_memory(**memory, body={"user": "other"})
    assert (await ml.get_memory(**memory))["user"] == before["user"]
    assert [hit["_id"] for hit in (await other.search_memory())["hits"]["hits"]] == [theirs["memory_id"]]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"aggs": {"all": {"global": {}}}}, "global"),
        ({"aggs": {"all": {"terms": {"field": "user", "min_doc_count": 0}}}}, "min_doc_count"),
        ({"aggs": {"all": {"significant_terms": {"field": "user"}}}}, "significant_terms"),
        ({"suggest": {"s": {"text": "a", "term": {"field": "name"}}}}, "suggest"),
        ({"query": {"bool": {"must": {"script": {"script": "true"}}}}}, "script"),
        ({"sort": {"_script": {"script": "1"}}}, "_script"),
        ({"query": {"terms": {"name": {"index": "i", "id": "1", "path": "p"}}}}, "terms lookup"),
        ({"query": {"more_like_this": {"like": [{"_id": "1"}]}}}, "more_like_this"),
        ({"query": {"wrapper": {"query": "e30="}}}, "wrapper"),
        ({"explain": True}, "explain"),
    ],
)
async def test_what_could_reach_past_the_callers_rows_is_refused_by_name(ml, body, named):
    with pytest.raises(RequestError, match=rf"\[{named}\] is not allowed"):
        await ml.search_memory(body=body)


async def test_a_search_that_opensearch_chokes_on_is_the_callers_fault(ml):
    await ml.create_memory()
    with pytest.raises(RequestError):
        await ml.search_memory(body={"sort": "create_time", "search_after": [None]})


async def test_a_write_whose_outcome_is_unknown_is_not_sent_again_by_the_client(stack):
    ml = await client_of(stack, await stack.serve(timeout_seconds=8))
    with pytest.raises(TransportError, match="outcome unknown"):
        await ml.create_memory()
    assert len(await stack.records("inbox")) == 1


async def test_the_twelve_stories_of_the_api_specification(http, shared_data):
    stories = sorted((shared_data / "ml-commons-stories").rglob("*.yaml"))
    assert len(stories) == 12
    for path in stories:
        story, outputs = yaml.safe_load(path.read_text()), {}
        for step in (*story.get("prologues", ()), *story["chapters"], *story.get("epilogues", ())):
            given = {name: outputs.get(str(value), value) for name, value in step.get("parameters", {}).items()}
            query = {name: value for name, value in given.items() if f"{{{name}}}" not in step["path"]}
            body = step.get("request", {}).get("payload")
            response = await http.request(step["method"], step["path"].format(**given), params=query, json=body)
            assert response.status_code in step.get("status", [step.get("response", {}).get("status", 200)]), path.name
            for name, place in step.get("output", {}).items():
                outputs[f"${{{step['id']}.{name}}}"] = response.json()[place.removeprefix("payload.")]
