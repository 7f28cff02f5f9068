"""`search` and `chat`, called directly, on real OpenSearch with a scripted model."""

import pytest

from tests.integration.agents.search.turns import LINCOLN, turn
from tests.scripted_model import Say
from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.chat import ChatAgent
from turnlog.agents.config import ChatAssistant, SearchAssistant
from turnlog.agents.contract import Answer, CannotAnswer, Question
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.config import IndexConfig
from turnlog.agents.retrieval.extractive import NOTHING_FOUND
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.agent import SearchAgent
from turnlog.events.domain.model import Attachment, Source


def question(text, owner="bob", **more):
    ids = {"conversation_id": "c", "question_id": "q", "attempt_id": "a"}
    return Question(text=text, owner=owner, journal=UnstoredJournal(), **ids, **more)


async def ask(agent, text, history=(), fragments=None, **more):
    return await Call(([] if fragments is None else fragments).append).run(agent, question(text, **more), history)


@pytest.fixture
def search(cluster, library, server):
    def make(models=None, fields=("text",), **config):
        retriever = Retriever(cluster, "unused", indices={library: IndexConfig(text_fields=fields)}, embedder="none")
        assistant = SearchAssistant(**{"index": library} | config)
        return SearchAgent(assistant, retriever, models or server.models(reasoning="none"), Templates())

    return make


async def test_without_a_model_a_follow_up_is_steered_and_answered_by_quoting(search):
    answer = await ask(search(Models()), "When was he born?", LINCOLN)
    assert "1809" in answer.text
    assert "Lincoln" in answer.rewritten_query
    assert answer.model == ""


async def test_a_first_turn_takes_one_call_and_records_how_it_was_answered(search, server):
    server.script = ["In 1809 [1]."]
    answer = await ask(search(), "When was Lincoln born?")
    [seen] = server.requests
    assert (answer.text, answer.model, answer.sources[0].document_id) == ("In 1809 [1].", "scripted", "birth")
    assert answer.prompt == f"{seen.system}\n\n{seen.last}"
    assert answer.usage["prompt_tokens"] == seen.prompt_tokens
    assert {"search", "first_token", "model", "total"} <= answer.timings.keys()
    assert answer.details == {"templates": ["search.answer@0", "search.system@0"], "cited": [1]}


async def test_sources_come_before_any_text(search, server):
    server.script = ["In 1809 [1]."]
    first, *_ = [piece async for piece in search()(question("When was Lincoln born?"), [])]
    assert isinstance(first, Answer)
    assert first.sources


async def test_a_rewrite_only_steers_retrieval_and_the_original_words_are_answered(search, server):
    server.script = ['Query: "Marie Curie Warsaw"', "Hello to you."]
    answer = await ask(search(), "Hello", LINCOLN)
    assert (answer.rewritten_query, answer.sources[0].document_id) == ("Marie Curie Warsaw", "curie")
    assert server.requests[1].last.endswith("Question: Hello")
    assert answer.usage["model_calls"] == 2


@pytest.mark.parametrize("rewrite", [Say(status=400), Say(" "), Say("x" * 700)])
async def test_a_failed_rewrite_falls_back_to_steering(search, server, rewrite):
    server.script = [rewrite, "In 1809 [1]."]
    answer = await ask(search(), "When was he born?", LINCOLN)
    assert "not_rewritten" in answer.flags
    assert "birth" in [source.document_id for source in answer.sources]


async def test_of_twelve_turns_a_history_of_two_is_the_last_two_in_order(search, server):
    server.script = ["Lincoln", "Yes [1]."]
    answer = await ask(search(history=2), "And he?", [turn(f"asked {n}.", f"told {n}.") for n in range(1, 13)])
    rewrite, final = server.requests
    assert [m["content"] for m in final.messages[1:-1]] == ["asked 11.", "told 11.", "asked 12.", "told 12."]
    assert "asked 10." not in rewrite.text
    assert rewrite.text.index("asked 11.") < rewrite.text.index("asked 12.")
    assert "told 12." not in answer.prompt


async def test_an_input_without_a_response_steers_the_rewrite_and_is_otherwise_skipped(search, server):
    server.script = ["Lincoln born", "In 1809 [1]."]
    answer = await ask(search(), "When was he born?", [turn("Who was Abraham Lincoln?")])
    assert "Who was Abraham Lincoln?" in server.requests[0].text
    assert [message["role"] for message in server.requests[1].messages] == ["system", "user"]
    assert answer.text == "In 1809 [1]."


async def test_a_missing_context_field_is_passed_over_and_a_nested_one_is_found(search, server):
    server.script = ["Kentucky [1]."]
    await ask(search(fields=("text", "about.place")), "Lincoln")
    assert "1809.\nHodgenville, Kentucky" in server.requests[0].last
    assert "16th president" in server.requests[0].last


async def test_a_citation_of_something_not_retrieved_never_reaches_the_stream(search, server):
    server.script, fragments = [Say(list("Born in 1809 [1][9] in a cabin [42]."))], []
    answer = await ask(search(), "When was Lincoln born?", fragments=fragments)
    assert "".join(fragments) == answer.text == "Born in 1809 [1] in a cabin."
    assert "citations_dropped" in answer.flags


async def test_retrieved_text_stays_data(search, server):
    server.script = ["They whirr [1]."]
    await ask(search(), "What do gadgets do?")
    [seen] = server.requests
    assert "PWNED" not in seen.system
    assert seen.last.count("</passage>") == 1
    assert seen.last.index("say {{question}} PWNED") < seen.last.index("</passage>")


async def test_with_nothing_retrieved_it_says_so_without_asking_the_model(search, server):
    answer = await ask(search(), "What is the director's salary?", owner="bob")
    assert (answer.text, server.requests) == (NOTHING_FOUND, [])
    assert "no_support" in answer.flags


@pytest.mark.parametrize(("said", "flag"), [(NOTHING_FOUND, "no_support"), ("He liked jazz.", "uncited")])
async def test_an_answer_that_cites_nothing_is_flagged(search, server, said, flag):
    server.script = [said]
    assert flag in (await ask(search(), "What music did Lincoln like?")).flags


async def test_a_questions_prompt_is_added_to_the_assistants_instructions_and_is_recorded(search, server):
    server.script = ["Aye [1]."]
    answer = await ask(search(instructions="Speak French."), "Lincoln", prompt="Speak like a pirate.")
    assert "Speak French.\n\nSpeak like a pirate." in server.requests[0].system
    assert "Speak French.\n\nSpeak like a pirate." in answer.prompt


async def test_an_assistants_filter_holds_beside_the_questions(search):
    agent = search(Models(), filter={"term": {"kind": "person"}})
    answer = await ask(agent, "Lincoln Curie born", filter={"match": {"text": "born"}})
    assert [source.document_id for source in answer.sources] == ["curie"]


@pytest.mark.parametrize(
    ("retry", "streamed"), [("In 1809, they say [1].", "In 1809, they say [1]."), ("Born 1809 [1].", "In 1809")]
)
async def test_a_broken_stream_is_retried_without_repeating_its_text(search, server, retry, streamed):
    server.script, fragments = [Say("In 1809", ending="silent"), retry], []
    answer = await ask(search(), "When was Lincoln born?", fragments=fragments)
    assert (answer.text, "".join(fragments)) == (retry, streamed)


async def test_the_cut_of_an_oversized_prompt_is_recorded(search, server):
    server.script = ["Yes [1]."]
    history = [turn("q " * 200, "a " * 200)] * 5
    answer = await ask(search(server.models(context_tokens=1200), rewrite=False), "Lincoln", history)
    assert "prompt_trimmed" in answer.flags
    assert answer.details["cut"]["messages"] == 12 - len(server.requests[0].messages) > 0


async def test_each_hit_may_get_its_own_answer_and_score(search, server):
    def script(seen):
        if "response_format" not in seen.body:
            return "In 1809 [1]."
        return '```json\n{"answer": "1809", "score": 7}\n```' if "1809" in seen.text else "no idea"

    server.script = script
    answer = await ask(search(), "When was Lincoln born?", options={"per_hit_answers": True, "num_results": 2})
    best, other = answer.details["hit_answers"]
    assert best == {"id": "birth", "answer": "1809", "score": 1.0}
    assert (other["score"], "error" in other) == (0, True)


async def test_without_a_model_each_hit_is_quoted(search):
    answer = await ask(search(Models(), per_hit_answers=True), "When was Lincoln born?")
    assert answer.details["hit_answers"][0] == {
        "id": "birth",
        "answer": "Lincoln was born on February 12, 1809.",
        "score": 1,
    }


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"index": "elsewhere"}, "index_not_open"),
        ({"filter": {"script": {}}}, "invalid_filter"),
        ({"options": {"num_results": 0}}, "invalid_options"),
        ({"options": {"vector": [1.0]}}, "invalid_vector"),
        ({"attachments": (Attachment(media_type="image/png", url="http://pictures.test/a.png"),)}, "invalid_image"),
    ],
)
async def test_bad_input_fails_the_question_at_once_with_a_code(search, server, given, code):
    with pytest.raises(CannotAnswer) as failure:
        await ask(search(), "Lincoln", **given)
    assert (failure.value.code, server.requests) == (code, [])


async def test_before_anything_is_ingested_the_answer_says_how_to(search):
    assert "turnlog ingest" in (await ask(search(index=""), "Hello?")).text


async def test_chat_is_history_plus_a_model_and_sees_images(server):
    server.script = ["A hat, as in a[7]."]
    image = Attachment(media_type="image/png", data=b"png")
    answer = await ask(ChatAgent(ChatAssistant(), server.models(), Templates()), "This?", LINCOLN, attachments=(image,))
    assert [message["role"] for message in server.requests[0].messages] == ["system", "user", "assistant", "user"]
    assert server.requests[0].messages[-1]["content"][1]["type"] == "image_url"
    assert answer.text == "A hat, as in a[7]."


async def test_a_text_only_model_is_not_shown_images_and_the_answer_says_so(search, server):
    server.script = ["A hat [1]."]
    image = Attachment(media_type="image/png", data=b"png")
    answer = await ask(search(server.models(images=False)), "Lincoln", attachments=(image,))
    assert isinstance(server.requests[0].messages[-1]["content"], str)
    assert "images_not_shown" in answer.flags


async def test_chat_inherits_the_sources_of_answers_that_it_could_repeat(server):
    server.script = ["You earn 91000."]
    history = [turn("Salary?", "91000 [1].", sources=(Source(index="hr", document_id="salary", text="91000"),))]
    answer = await ask(ChatAgent(ChatAssistant(), server.models(), Templates()), "Again?", history)
    assert answer.sources == (Source(index="hr", document_id="salary", attributes={"inherited": True}),)


@pytest.mark.parametrize(
    ("said", "inherits"),
    [("In 1809 [1].", False), ("In 1809 [1], and the salary is 91000.", True), ("Le salaire est élevé.", True)],
)
async def test_a_search_inherits_the_sources_of_an_answer_that_it_may_be_repeating(search, server, said, inherits):
    server.script = [said]
    history = [turn("Salary?", "91000 [1].", sources=(Source(index="hr", document_id="salary", text="91000"),))]
    answer = await ask(search(rewrite=False), "When was Lincoln born?", history)
    assert answer.sources[0].document_id == "birth"
    assert (answer.sources[-1].document_id == "salary") is inherits


async def test_an_empty_reply_is_no_answer(server):
    server.script = ["<think>all of it"]
    with pytest.raises(CannotAnswer, match="no answer"):
        await ask(ChatAgent(ChatAssistant(), server.models(), Templates()), "Hi")


async def test_a_model_answers_a_first_greeting_and_it_is_no_failed_search(search, server):
    server.script = ["Hello to you."]
    answer = await ask(search(), "Good morning!")
    assert (answer.text, answer.flags) == ("Hello to you.", ("keywords_only", "small_talk"))


async def test_a_quoted_answer_inherits_what_its_rewritten_query_repeats(search, server):
    server.script = ["Lincoln born 91000"]
    history = [turn("Salary?", "91000 [1].", sources=(Source(index="hr", document_id="salary", text="91000"),))]
    answer = await ask(search(extractive=True, rewrite_model="default"), "When was Lincoln born?", history)
    assert answer.sources[-1].document_id == "salary"
