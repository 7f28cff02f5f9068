"""Follow-ups in an index of a thousand passages: the real embedder and cross-encoder, on a real OpenSearch."""

import pytest

from tests.integration.agents.retrieval.kit import write_records
from tests.servers import new_prefix
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.retrieval.tuning import Tuning
from turnlog.agents.retrieval.weighted_query import EarlierTurn

DISEASES = ("cholera", "measles", "rabies", "typhoid", "tetanus", "mumps", "polio", "rubella", "dengue", "anthrax")
RECORDS = [
    *({"id": f"{name}-vaccine", "text": f"A vaccine helps to avoid {name}."} for name in DISEASES),
    *({"id": name, "text": f"{name.title()} is an infectious disease."} for name in DISEASES),
    {"id": "tower", "text": "The Eiffel Tower in Paris stands 330 metres tall."},
    {"id": "merger", "text": "The merger with the shipyard closes in March.", "readers": ["bob"]},
]
SHELVES = [{"id": f"shelf-{number}", "text": f"Shelf {number} holds red books."} for number in range(1000)]
FOLLOW_UPS = ["Who found that out?", "When?", "Why did it take so long?", "What happened then?", "How many were there?"]
FOLLOW_UP = "How do I avoid it?"


@pytest.fixture(scope="module")
async def search(cluster, discard_prefix, tmp_path_factory):
    prefix, folder = new_prefix(), tmp_path_factory.mktemp("docs")
    retriever = Retriever(cluster, prefix)
    for size, records in {"small": RECORDS, "large": RECORDS + SHELVES}.items():
        path = write_records(folder / f"{size}.jsonl", *records)
        report = await ingest(cluster, prefix, path, f"{prefix}-{size}", embedders=retriever.embedders)
        assert report.embedded, report.notices

    async def found(*turns, size="large", owner="ann", for_quoting=True):
        *earlier, question = turns
        options = {"caller": Caller(owner=owner), "earlier": list(map(EarlierTurn, earlier))}
        return await retriever.search(f"{prefix}-{size}", question, for_quoting=for_quoting, **options)

    yield found
    discard_prefix(prefix)


@pytest.mark.parametrize("disease", ["cholera", "rabies"])
async def test_a_subject_outlives_a_run_of_follow_ups(search, disease):
    results = await search(f"What is {disease}?", *FOLLOW_UPS, FOLLOW_UP, for_quoting=False)
    assert results.hits[0].id == f"{disease}-vaccine"


@pytest.mark.parametrize(
    "turns",
    [
        ["What is cholera?", "When?", "What is typhoid?", *FOLLOW_UPS],
        ["Is there a vaccine against rabies?", "And typhoid?"],
        ["Is there a vaccine against rabies?", *FOLLOW_UPS[:3], "Tell me about typhoid"],
    ],
)
async def test_a_new_subject_displaces_the_old_however_plainly_that_was_named(search, turns):
    assert (await search(*turns, FOLLOW_UP)).hits[0].id == "typhoid-vaccine"


async def test_a_follow_up_is_relevant_only_to_a_passage_about_its_subject(search):
    on_rabies, on_the_tower = [
        await search(opening, *FOLLOW_UPS, FOLLOW_UP)
        for opening in ("What is rabies?", "How tall is the Eiffel Tower?")
    ]
    assert on_rabies.relevance > on_the_tower.relevance + 2


@pytest.mark.parametrize(
    ("follow_up", "is_answered"),
    [
        ("Where is it?", True),
        ("Which city is it in?", True),
        ("Who designed it?", False),
        ("What colour is it?", False),
    ],
)
async def test_a_passage_on_the_subject_is_relevant_only_if_it_answers_the_follow_up(search, follow_up, is_answered):
    results = await search("How tall is the Eiffel Tower?", follow_up)
    assert (results.relevance > Tuning().least_relevance) == is_answered


async def test_no_subject_is_sought_past_a_turn_in_another_language(search):
    results = await search("What is rabies?", "Und wie ist das mit der Katze?", *FOLLOW_UPS, FOLLOW_UP)
    assert results.context == " / ".join(FOLLOW_UPS[-4:])


@pytest.mark.parametrize("question", ["How tall is the Eiffel Tower?", "Eiffel Tower", "Paris"])
async def test_a_change_of_topic_is_answered(search, question):
    results = await search("What is rabies?", question)
    assert results.hits[0].id == "tower"
    assert results.relevance > Tuning().least_relevance


@pytest.mark.parametrize(("owner", "is_subject"), [("bob", True), ("ann", False)])
async def test_a_passage_that_the_caller_may_not_read_makes_no_subject(search, owner, is_subject):
    results = await search("When does the shipyard merger close?", *FOLLOW_UPS, "Why?", owner=owner)
    assert ("merger" in results.query) == is_subject


async def test_a_small_index_keeps_no_subject(search):
    assert "rabies" not in (await search("What is rabies?", *FOLLOW_UPS, FOLLOW_UP, size="small")).query
