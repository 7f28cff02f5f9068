"""Search pipelines, called directly, on real OpenSearch with a scripted model."""

import pytest

from tests.integration.agents.search.turns import LINCOLN, turn
from tests.scripted_model import Say
from turnlog.agents.caller import Caller
from turnlog.agents.models import ModelFailed, Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.config import IndexConfig
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.pipelines.body import SearchBody, inquiry_in
from turnlog.agents.search.pipelines.definitions import Pipeline
from turnlog.agents.search.pipelines.runner import GENERATION, PipelineRunner
from turnlog.agents.search.pipelines.validation import read
from turnlog.events.domain.errors import Refused

REWRITE = {"request_processors": [{"question_rewrite": {}}]}


def rag(**settings):
    return {"response_processors": [{GENERATION: {"context_field_list": ["text"]} | settings}]}


def asking(question, query=None, **parameters):
    ext = {"generative_qa_parameters": {"llm_question": question, **parameters}}
    return {"query": query or {"match": {"text": question}}, "ext": ext}


def ids(reply):
    return [hit["_id"] for hit in reply["hits"]["hits"]]


@pytest.fixture
def runner(cluster, library, server):
    def make(models=None):
        retriever = Retriever(cluster, "unused", indices={library: IndexConfig()}, embedder="none")
        return PipelineRunner(cluster, retriever, models or server.models(reasoning="none"), Templates())

    return make


@pytest.fixture
def run(runner, library):
    async def run(pipeline, body, history=(), models=None):
        parsed = read(SearchBody, body)
        definition = read(Pipeline, pipeline)
        return await runner(models).run(library, parsed, Caller(owner="bob"), definition, inquiry_in(parsed), history)

    return run


@pytest.fixture
def search(runner, library):
    async def search(body, caller="bob", groups=()):
        return (await runner().search(library, read(SearchBody, body), Caller(owner=caller, groups=groups))).reply

    return search


async def test_the_rewrite_replaces_the_question_in_the_query_and_the_original_words_are_answered(run, server):
    server.script = ["Lincoln born", "In 1809 [1]."]
    query = {"bool": {"must": {"match": {"text": "When was he born?"}}, "must_not": {"match": {"text": "president"}}}}
    searched = await run(REWRITE | rag(), asking("When was he born?", query), LINCOLN)
    assert ids(searched.reply) == ["birth", "curie"]
    assert searched.reply["ext"] == {
        "question_rewrite": {"rewritten_query": "Lincoln born", "applied": True},
        GENERATION: {"answer": "In 1809 [1]."},
    }
    assert server.requests[1].last.endswith("Question: When was he born?")


async def test_a_query_that_does_not_hold_the_question_is_left_alone(run, server):
    server.script = ["Lincoln born"]
    searched = await run(REWRITE, asking("When was he born?", {"match": {"text": "Warsaw"}}), LINCOLN)
    assert (ids(searched.reply), searched.reply["ext"]["question_rewrite"]["applied"]) == (["curie"], False)


async def test_without_a_model_a_pipeline_steers_and_quotes(run):
    searched = await run(REWRITE | rag(), asking("When was he born?"), LINCOLN, Models())
    assert "Lincoln" in searched.answer.rewritten_query
    assert "1809" in searched.answer.text


async def test_of_twelve_turns_a_message_size_of_two_is_the_last_two_in_order(run, server):
    server.script = ["Yes [1]."]
    await run(rag(), asking("Lincoln", message_size=2), [turn(f"asked {n}", f"told {n}") for n in range(1, 13)])
    assert [m["content"] for m in server.requests[0].messages[1:-1]] == ["asked 11", "told 11", "asked 12", "told 12"]


async def test_context_fields_may_be_nested_missing_or_left_out_of_the_reply(run, server):
    server.script = ["Kentucky [1]."]
    body = asking("Lincoln") | {"_source": ["title"]}
    searched = await run(rag(context_field_list=["text", "about.place", "absent"]), body)
    assert "1809.\nHodgenville, Kentucky" in server.requests[0].last
    assert "16th president" in server.requests[0].last
    assert [list(hit["_source"]) for hit in searched.reply["hits"]["hits"]] == [["title"], ["title"]]


async def test_context_size_limits_the_passages_and_not_the_hits(run, server):
    server.script = ["Yes [1][2]."]
    searched = await run(rag(), asking("Lincoln", context_size=1))
    assert (len(ids(searched.reply)), searched.answer.text) == (2, "Yes [1].")


@pytest.mark.parametrize("name", ["system_prompt", "user_instructions"])
async def test_a_prompt_in_the_request_wins_over_the_pipelines_and_is_the_one_recorded(run, server, name):
    server.script = ["Aye [1]."]
    searched = await run(rag(**{name: "Speak French."}), asking("Lincoln", **{name: "Speak like a pirate."}))
    assert "pirate" in server.requests[0].system
    assert "pirate" in searched.answer.prompt
    assert "French" not in searched.answer.prompt + server.requests[0].text


async def test_llm_messages_carry_earlier_turns_and_images(run, server):
    server.script = ["A hat [1]."]
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": [{"text": "Hello"}]},
        {"role": "user", "content": [{"text": "What is this?"}, {"image": {"format": "jpg", "data": "aGF0"}}]},
    ]
    await run(rag(), asking("", {"match": {"text": "Lincoln"}}, llm_messages=messages))
    *_, hi, hello, last = server.requests[0].messages
    assert (hi["content"], hello["content"]) == ("Hi", "Hello")
    assert last["content"][1]["image_url"]["url"] == "data:image/jpeg;base64,aGF0"


async def test_a_failed_model_fails_the_search_unless_failures_are_ignored(run, server):
    server.script = lambda _: Say(status=400)
    with pytest.raises(ModelFailed):
        await run(rag(), asking("Lincoln"))
    searched = await run(rag(ignore_failure=True), asking("Lincoln"))
    assert (list(searched.reply["ext"][GENERATION]), searched.answer) == (["error"], None)
    assert len(ids(searched.reply)) == 2


async def test_the_timeout_of_a_request_ends_the_models_call(run, server):
    server.script = [Say("In", ending="hang")]
    with pytest.raises(ModelFailed) as failure:
        await run(rag(), asking("Lincoln", timeout=0.3))
    assert failure.value.code == "model_timeout"
    await server.until(lambda: server.active == 0)


@pytest.mark.parametrize(("caller", "groups", "found"), [("bob", (), 0), ("ann", (), 1), ("bob", ("hr",), 1)])
async def test_hits_and_their_count_hold_only_what_the_caller_may_read(search, caller, groups, found):
    reply = await search({"query": {"match": {"text": "salary"}}}, caller, groups)
    assert (len(ids(reply)), reply["hits"]["total"]["value"]) == (found, found)


async def test_sorting_paging_and_highlights_are_passed_on(search):
    query = {"multi_match": {"query": "Lincoln", "fields": ["title^2", "text"]}}
    reply = await search({"query": query, "sort": [{"kind": "desc"}], "from": 1, "highlight": {"fields": {"text": {}}}})
    assert ids(reply) == ["birth"]
    assert reply["hits"]["hits"][0]["highlight"]["text"][0].startswith("<em>Lincoln</em>")


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"aggs": {"all": {"global": {}}}}, "aggs"),
        ({"suggest": {}}, "suggest"),
        ({"script_fields": {}}, "script_fields"),
        ({"sort": {"_script": {"script": "1", "type": "number"}}}, "sort"),
        ({"query": {"script": {"script": "true"}}}, "script"),
        ({"query": {"bool": {"should": [{"more_like_this": {}}]}}}, "more_like_this"),
        ({"query": {"terms": {"kind": {"index": "other", "id": "1", "path": "kind"}}}}, "lookup"),
        ({"query": {"neural": {"v": {"query_text": "a"}}}}, "vector field"),
        ({"size": 101}, "size"),
        ([], "body"),
    ],
)
async def test_what_could_reach_past_the_callers_hits_is_refused_by_name(search, body, named):
    with pytest.raises(Refused, match=named):
        await search(body)


HYBRID = {"hybrid": {"queries": [{"match": {"text": "1809"}}, {"match": {"title": "Curie Salaries"}}]}}


def weighted(*weights):
    combination = {"technique": "arithmetic_mean", "parameters": {"weights": weights}}
    return {"phase_results_processors": [{"normalization-processor": {"combination": combination}}]}


async def test_a_hybrid_query_of_two_text_clauses_is_answered_from_what_the_caller_may_read(run, server):
    server.script = ["In 1809 [1]."]
    searched = await run(rag(), asking("When was Lincoln born?", HYBRID))
    assert sorted(ids(searched.reply)) == ["birth", "curie"]
    assert searched.reply["ext"][GENERATION] == {"answer": "In 1809 [1]."}


async def test_a_hybrid_querys_parts_are_scaled_and_weighted(run):
    reply = (await run(weighted(0.25, 0.75), asking("Who?", HYBRID))).reply
    assert {hit["_id"]: round(hit["_score"], 3) for hit in reply["hits"]["hits"]} == {"curie": 0.75, "birth": 0.25}
    with pytest.raises(Refused, match="2 queries, and the pipeline 1 weights"):
        await run(weighted(1), asking("Who?", HYBRID))
