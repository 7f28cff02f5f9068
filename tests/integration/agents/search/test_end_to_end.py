"""From the API through Kafka, the agents and OpenSearch and back. The model is scripted, but for the last test."""

import asyncio

import pytest

from tests.integration.agents.retrieval.kit import fake_models, write_records  # noqa: F401
from tests.integration.agents.search.library import DOCUMENTS
from tests.integration.service.http.sse import messages, next_of
from tests.llama import llama  # noqa: F401
from tests.scripted_model import Say, ScriptedModel
from tests.stack import new_id, until
from turnlog.agents.documents.ingest import ingest


async def load(stack, folder, index, documents=DOCUMENTS):
    write_records(folder / "library.jsonl", *({"id": name, **fields} for name, fields in documents.items()))
    await ingest(stack.opensearch, stack.prefix, folder, index)


@pytest.fixture(scope="module")
async def app(module_stack, tmp_path_factory):
    stack = module_stack
    stack.model = await stack.exit.enter_async_context(ScriptedModel())
    stack.index = f"{stack.prefix}-library"
    assistants = {"quoting": {"extractive": True}, "shop": {"templates": {"system": "tone"}}}
    models = {"default": {"url": stack.model.url, "model": "scripted", "concurrency": 2, "retries": 0}}
    stack.settings |= {"index": stack.index, "models": models, "assistants": assistants}
    await load(stack, tmp_path_factory.mktemp("library"), stack.index)
    await stack.start()
    stack.url = await stack.serve(auth="keys")
    return stack


@pytest.fixture
async def http(app):
    app.model.requests.clear()
    return await app.http(app.url, await app.key(new_id(), "hr", operator=True))


async def test_a_query_follows_its_conversation_and_a_one_off_stores_nothing(app, http):
    app.model.script = [
        "The 16th president [1].",
        "When was Lincoln born in February?",
        "In 1809 [1][9].",
        "Warsaw [1].",
    ]
    ask = {"index": app.index, "conversation_id": new_id(), "num_results": 2}
    await http.post("/v1/query", json=ask | {"query": "Who was Abraham Lincoln?"})
    reply = (await http.post("/v1/query", json=ask | {"query": "When was he born?"})).json()
    assert (reply["response"], reply["rewritten_query"]) == ("In 1809 [1].", "When was Lincoln born in February?")
    assert reply["search_results"][0].items() >= {"id": "birth", "text": DOCUMENTS["birth"]["text"]}.items()
    assert reply["search_results"][0]["columns"] == "kind: event; about: place Hodgenville, Kentucky"
    stored = (await http.get(f"/v1/interactions/{reply['interaction_id']}")).json()
    assert (stored["model"], stored["input"]) == ("scripted", "When was he born?")
    one_off = (await http.post("/v1/query", json={"query": "born", "filter": {"term": {"kind": "person"}}})).json()
    assert ([hit["id"] for hit in one_off["search_results"]], one_off["interaction_id"]) == (["curie"], None)
    assert len((await http.get("/v1/search")).json()["hits"]) == 2


async def test_neither_door_reaches_an_index_that_is_not_open(app, http):
    for index in (f"{app.prefix}-interactions", "*", "_all"):
        assert (await http.post("/v1/query", json={"index": index, "query": "a"})).status_code == 404
        assert (await http.post(f"/{index}/_search", json={})).status_code == 404


async def test_an_answer_is_withheld_everywhere_once_its_source_is_closed_to_the_reader(app, http, tmp_path):
    index, name, salary = f"{app.prefix}-pay", new_id(), {"salary": DOCUMENTS["salary"]}
    await load(app, tmp_path, index, salary)
    at, question = f"/v1/conversations/{name}", {"text": "What is the director's salary?", "index": index}
    answered = (await http.post(f"{at}/questions", json=question | {"agent": "quoting", "wait": True})).json()
    assert "91000" in answered["response"]
    one = answered["interaction_id"]
    await http.patch(f"/v1/interactions/{one}", json={"response": "It is 91000."})
    await http.post(f"/v1/conversations/{new_id()}/interactions", json={"input": "anchor"})
    fork = (await http.post(f"{at}/fork")).headers["location"]
    await load(app, tmp_path, index, {"salary": salary["salary"] | {"readers": ["boss"]}})

    reads = [
        f"{at}/interactions",
        f"{at}/interactions?as_of=3",
        f"{at}/events",
        f"{fork}/interactions",
        "/v1/search?q=salary",
    ]
    reads += [f"/v1/interactions/{one}", f"/_plugins/_ml/memory/{name}/messages", f"/_plugins/_ml/memory/message/{one}"]
    for path in reads:
        text = (await http.get(path)).text
        assert ("91000" in text, "may no longer read" in text) == (False, True), path
    assert "91000" not in (await http.get(f"/v1/interactions/{one}/trace")).text
    page = (await http.get("/v1/search?q=91000 anchor&max_results=1")).json()
    assert ([hit["interaction"]["input"] for hit in page["hits"]], page["next_token"]) == (["anchor"], None)
    assert (
        await http.post(f"/_plugins/_ml/memory/{name}/_search", json={"query": {"match": {"response": "91000"}}})
    ).json()["hits"]["hits"] == []
    async with http.stream("GET", f"{at}/stream?after=0") as response:
        replayed = await next_of(messages(response), "fragment", "answer")
    assert (replayed["type"], replayed["text"]) == ("answer", "")
    app.model.script = ["I cannot say."]
    await http.post(f"{at}/questions", json={"text": "Repeat that", "agent": "chat", "wait": True})
    assert "91000" not in app.model.requests[-1].text

    await load(app, tmp_path, index, salary)
    assert "91000" in (await http.get(f"/v1/interactions/{one}")).text


async def test_five_busy_owners_cannot_stall_a_sixth(app, http):
    turns = asyncio.Semaphore(0)

    async def slow(seen):
        await turns.acquire()
        return "Done."

    app.model.script = slow
    busy = [app.client.as_user(f"busy-{n}") for n in range(5)]
    sent = await asyncio.gather(*(user.send(new_id(), "busy", agent="chat") for user in busy for _ in range(6)))
    sixth = await app.client.as_user("sixth").send(name := new_id(), "sixth", agent="chat")
    # Dispatched after the sixth's question and in its shard, so its answer shows that the runtime has both.
    await app.client.ask(
        next(n for n in iter(new_id, None) if app.store.shard_of(n) == app.store.shard_of(name)), "a", agent="echo"
    )
    while "sixth" not in [seen.last for seen in app.model.requests]:
        count = len(app.model.requests)
        turns.release()
        await app.model.until(lambda count=count: len(app.model.requests) > count)
    assert len(app.model.requests) <= 12 < len(sent)
    for _ in range(len(sent) + 1):
        turns.release()
    assert {(await app.client.wait(each.interaction_id)).status for each in (sixth, *sent)} == {"answered"}


async def test_a_template_registered_by_the_cli_and_updated_by_the_api_reaches_the_model(app, http):
    app.model.script = lambda _: "Yes [1]."
    await app.cli("templates", "put", "tone", "-", "--kind", "search.system", stdin="Speak like a pirate.")
    await app.client.ask(new_id(), "Lincoln?", agent="shop")
    assert (await http.put("/v1/templates/tone", json={"text": "Speak like a judge."})).json()["version"] == 2
    await app.client.ask(new_id(), "Lincoln?", agent="shop")
    assert [("pirate" in seen.system, "judge" in seen.system) for seen in app.model.requests] == [
        (True, False),
        (False, True),
    ]
    assert [each["version"] for each in (await http.get("/v1/templates/tone/versions")).json()["templates"]] == [1, 2]
    refused = await http.put("/v1/templates/tone", json={"text": "{{nonsense}}"})
    assert (refused.status_code, "{{nonsense}}" in refused.json()["detail"]) == (422, True)


async def test_a_pipeline_rewrites_answers_scores_each_hit_and_keeps_the_memory(app, http):
    fields = {"model_id": "default", "context_field_list": ["text"]}
    pipeline = {
        "request_processors": [{"question_rewrite": {"model_id": "default"}}],
        "response_processors": [{"retrieval_augmented_generation": fields}, {"question_answering": fields}],
    }
    assert (await http.put("/_search/pipeline/rag", json=pipeline)).json() == {"acknowledged": True}
    assert (await http.get("/_search/pipeline/rag")).json() == {"rag": pipeline}
    memory = (await http.post("/_plugins/_ml/memory")).json()["memory_id"]
    await http.post(
        f"/_plugins/_ml/memory/{memory}/messages", json={"input": "Who was Lincoln?", "response": "A president."}
    )

    async def search(ext, *script):
        app.model.script = script
        body = {"query": {"match": {"text": "When was he born?"}}, "size": 1, "ext": ext}
        return await http.post(f"/{app.index}/_search?search_pipeline=rag", json=body)

    ext = {"generative_qa_parameters": {"llm_question": "When was he born?", "memory_id": memory}}
    reply = (await search(ext, "When was Lincoln born?", "In 1809 [1].", '{"answer": "1809", "score": 0.9}')).json()
    generated = reply["ext"]["retrieval_augmented_generation"]
    assert (reply["hits"]["hits"][0]["_id"], generated["answer"]) == ("birth", "In 1809 [1].")
    assert reply["ext"]["question_answering"]["answers"][0]["answer"] == "1809"
    assert (await http.get(f"/_plugins/_ml/memory/message/{generated['message_id']}")).json()[
        "response"
    ] == "In 1809 [1]."
    ext = {"question_answering_parameters": {"question": "When was he born?"}, "conversation": {"id": new_id()}}
    assert (await search(ext, Say(status=500))).json()["status"] == 500


async def test_history_is_found_by_meaning_and_its_vectors_go_with_it(stack, fake_models):  # noqa: F811
    stack.settings |= {"semantic_history": True, **fake_models.settings}
    await stack.start("writer", "projector")
    await stack.client.as_user("ann").record("c1", "My automobile broke down")
    await stack.client.as_user("ann").record("c2", "I saw a physician")
    await stack.client.as_user("bob").record("c3", "A car")
    http = await stack.http(await stack.serve(), await stack.key("ann"))

    async def vectors(count):
        reply = await stack.opensearch.count(index=f"{stack.prefix}-meanings-*-v1-*", q="owner:*", ignore=503)
        return reply.get("count") == count

    await until(lambda: vectors(3))
    assert (await http.get("/v1/search?q=car")).json()["hits"] == []
    hits = (await http.get("/v1/search?q=car&semantic=true")).json()["hits"]
    assert [hit["interaction"]["conversation_id"] for hit in hits] == ["c1", "c2"]
    await stack.client.delete_owner("ann")
    await until(lambda: vectors(1))


async def test_vectors_that_are_turned_off_are_removed_once_no_projector_keeps_them(stack, fake_models, monkeypatch):  # noqa: F811
    async def indices():
        return list(await stack.opensearch.indices.get_alias(index=f"{stack.prefix}-meanings-*"))

    async def are_gone():
        return not await indices()

    monkeypatch.setattr("turnlog.projector.projections.role._UNKEPT_SECONDS", 0.2)
    async with stack.running("writer", "projector", semantic_history=True, **fake_models.settings):
        await until(indices)
        await stack.start("projector")
        assert await indices()
    await until(are_gone)


async def test_a_search_by_meaning_waits_for_the_first_build_of_its_index(stack, fake_models, caplog):  # noqa: F811
    async with stack.running("writer", "projector"):
        await stack.client.record("c1", "My automobile broke down")
        await stack.history("c1")
    stack.settings |= {"semantic_history": True, **fake_models.settings}
    http = await stack.http(await stack.serve())
    searching = asyncio.create_task(http.get("/v1/search?q=car&semantic=true"))
    await until(lambda: any("-meanings-" in line and "status:404" in line for line in caplog.messages))
    await stack.start("projector")
    assert [hit["interaction"]["conversation_id"] for hit in (await searching).json()["hits"]] == ["c1"]


async def test_the_starters_run_as_they_are_written(stack, tmp_path):
    await stack.cli("init", "shop", cwd=tmp_path)
    settings = (tmp_path / "turnlog.toml").read_text().replace('"products"', f'"{stack.prefix}-products"')
    (tmp_path / "turnlog.toml").write_text(settings)
    await stack.cli("ingest", "products.jsonl", "--index", f"{stack.prefix}-products", cwd=tmp_path)
    await stack.start("writer")
    stack.spawn("run", "agents", config=tmp_path / "turnlog.toml")
    await stack.client.ask("c1", "black shoes", agent="shop")
    assert "black" in (best := (await stack.client.ask("c1", "running shoes", agent="shop")).sources[0].text.lower())
    assert "running" in best


async def test_a_real_model_gets_through_search_chat_and_both_tool_agents(stack, tmp_path, llama):  # noqa: F811
    await load(stack, tmp_path, index := f"{stack.prefix}-library")
    brief = {"limits": {"plans": 1, "rounds": 2}, "history": 0}
    assistants = {"planner": brief, "react": brief}
    await stack.start("writer", "agents", index=index, models={"default": llama.config()}, assistants=assistants)
    await stack.client.ask("c1", "Who was Abraham Lincoln?")
    follow_up = await stack.client.ask("c1", "When was he born?")
    assert (follow_up.status, follow_up.model, follow_up.usage["model_calls"]) == ("answered", "smol", 2)
    assert follow_up.response and follow_up.sources  # noqa: PT018
    for agent in ("chat", "planner", "react"):
        done = await stack.client.ask(agent, "When was Lincoln born?", agent=agent, timeout=200)
        assert (done.status, done.error, done.usage["completion_tokens"] > 0) == ("answered", None, True)


async def test_a_neural_query_finds_by_meaning_what_the_caller_may_read(stack, fake_models, tmp_path):  # noqa: F811
    index = f"{stack.prefix}-cars"
    documents = [
        {"id": "car", "text": "A red car."},
        {"id": "doctor", "text": "A good doctor."},
        {"id": "secret", "text": "Car.", "readers": ["boss"]},
    ]
    path = write_records(tmp_path / "cars.jsonl", *documents)
    await ingest(stack.opensearch, stack.prefix, path, index, embedders=fake_models.embedders)
    await stack.start("writer")
    http = await stack.http(await stack.serve(**fake_models.settings))
    query = {"neural": {"turnlog_vector": {"query_text": "automobile", "k": 3}}}
    reply = await http.post(f"/{index}/_search", json={"query": query})
    assert [hit["_source"]["text"] for hit in reply.json()["hits"]["hits"]] == ["A red car.", "A good doctor."]
