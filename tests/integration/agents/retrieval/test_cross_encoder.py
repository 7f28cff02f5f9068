"""The built-in cross-encoder and the default embedder, both real, on a real OpenSearch."""

import asyncio

import pytest
from structlog.testing import capture_logs

from tests.integration.agents.retrieval.kit import write_records
from tests.servers import new_prefix
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.config import RerankerConfig
from turnlog.agents.retrieval.cross_encoder import CrossEncoder
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.retrieval.weighted_query import EarlierTurn

HEIGHT = "How tall is the Eiffel Tower?"
RECORDS = [
    {"id": "tall", "text": "The Eiffel Tower is a tall tower, and people like to photograph the tall Eiffel Tower."},
    {"id": "metres", "text": "Built for a fair in 1889, the Eiffel Tower in Paris stands 330 metres tall."},
    {"id": "files", "text": "Old files can be deleted from the archive page."},
    *({"id": kind, "text": f"Your {kind} can be deleted at any time."} for kind in ("photos", "drafts", "contacts")),
    {"id": "turm", "text": "Der Fernsehturm in Berlin ist mit seiner Antenne das höchste Bauwerk in der Stadt."},
    *({"id": f"shelf-{number}", "text": f"Shelf {number} holds red books."} for number in range(30)),
]


@pytest.fixture(scope="module")
async def search(cluster, discard_prefix, tmp_path_factory):
    prefix = new_prefix()
    usual, index = Retriever(cluster, prefix), f"{prefix}-docs"
    records = write_records(tmp_path_factory.mktemp("docs") / "a.jsonl", *RECORDS)
    report = await ingest(cluster, prefix, records, index, embedders=usual.embedders)
    assert report.embedded, report.notices

    async def found(question, settings=None, cross_encoder=None, **options):
        retriever = usual if settings is None else Retriever(cluster, prefix, **settings)
        if cross_encoder:
            retriever.cross_encoder = cross_encoder
        return await retriever.search(index, question, caller=Caller(owner="ann"), **{"for_quoting": True} | options)

    found.usual = usual
    yield found
    discard_prefix(prefix)


async def test_the_passage_that_answers_overtakes_one_that_repeats_the_question(search):
    assert (await search(HEIGHT, for_quoting=False, size=1)).hits[0].id == "tall"
    assert [hit.id for hit in (await search(HEIGHT, size=1)).hits] == ["metres"]


async def test_more_results_than_it_reads_are_all_given(search):
    scores = [hit.score for hit in (await search(HEIGHT, size=30)).hits]
    assert (len(scores), scores) == (30, sorted(scores, reverse=True))


async def test_a_follow_up_is_relevant_only_to_a_passage_about_its_subject(search):
    on_files, on_invoices = [
        await search("Can I delete them?", earlier=[EarlierTurn(f"Where are my {things}?")])
        for things in ("old files", "unpaid invoices")
    ]
    assert on_files.relevance > on_invoices.relevance + 2


async def test_a_question_that_names_its_own_subject_is_not_judged_by_the_turns_before_it(search):
    after_another_topic = await search("Paris", earlier=[EarlierTurn("Do you sell lawnmowers?")])
    assert after_another_topic.relevance == (await search("Paris")).relevance


async def test_a_lone_surrogate_in_any_turn_is_searched_around(search):
    assert (await search(f"{HEIGHT}\ud83d", earlier=[EarlierTurn("Paris \ud83d")])).hits[0].id == "metres"


async def test_a_named_reranker_takes_its_place(search, models):
    results = await search(HEIGHT, {"reranker": RerankerConfig(model="short", url=models.url)})
    assert (results.hits[0].id.startswith("shelf"), results.relevance) == (True, None)


async def test_in_a_burst_the_questions_past_sixteen_go_without(search):
    held, released = CrossEncoder(), asyncio.Event()

    async def logits(_, texts):
        await released.wait()
        return [0.0] * len(texts)

    held.logits = logits
    burst = asyncio.as_completed([search(HEIGHT, {}, held) for _ in range(20)])
    assert [(await next(burst)).flags for _ in range(4)] == [("not_reranked",)] * 4
    released.set()
    assert [(await each).flags for each in burst] == [()] * 16
    assert (await search(HEIGHT, {}, held)).flags == ()


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (HEIGHT, {"for_quoting": False}),
        (HEIGHT, {"settings": {"cross_encoder": False}}),
        (HEIGHT, {"settings": {"embedder": "none"}}),
        ("Wie hoch ist der Fernsehturm in Berlin?", {}),
        ("Fernsehturm", {}),
    ],
)
async def test_it_takes_no_part_unasked_when_switched_off_or_in_another_language(search, question, options):
    results = await search(question, **options)
    assert results.hits
    assert (results.relevance, "reranking" in results.timings, "not_reranked" in results.flags) == (None, False, False)


async def test_without_its_files_the_search_goes_on_and_says_so(search, tmp_path):
    missing = CrossEncoder(RerankerConfig(model=str(tmp_path), file="model.safetensors"))
    with capture_logs() as logs:
        results = await search(HEIGHT, {}, missing)
    assert (results.hits[0].id, results.flags, results.relevance) == ("tall", ("not_reranked",), None)
    assert [log["event"] for log in logs] == ["not reranking"]


async def test_a_download_that_outlasts_its_question_delays_no_other_and_is_used_once_it_ends(search, monkeypatch):
    class Downloading(CrossEncoder):
        is_loaded, waits = False, 0

        async def logits(self, query, texts):
            if not self.is_loaded:
                self.waits += 1
                await asyncio.Event().wait()
            return [0.0] * len(texts)

    slow = Downloading(RerankerConfig(model="slow", timeout=1.1))
    monkeypatch.setattr(search.usual, "cross_encoder", slow)
    assert [(await search(HEIGHT)).flags for _ in range(2)] == [("not_reranked",)] * 2
    slow.is_loaded = True
    assert ((await search(HEIGHT)).flags, slow.waits) == ((), 1)
