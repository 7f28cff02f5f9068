"""The query path on a real OpenSearch. The models are stand-ins, except where a test names the real one."""

import pytest
from structlog.testing import capture_logs

from tests.integration.agents.retrieval.kit import DIMENSION, vector_of, write_records
from tests.servers import new_prefix
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.bulk import vector_mapping
from turnlog.agents.retrieval.config import EmbedderConfig, IndexConfig, RerankerConfig
from turnlog.agents.retrieval.embedders import Embedders
from turnlog.agents.retrieval.extractive import NO_SUPPORT
from turnlog.agents.retrieval.indices import IndexNotOpen
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.retrieval.weighted_query import EarlierTurn
from turnlog.agents.search.extracts import quoted
from turnlog.events.domain.errors import Misconfigured, Refused
from turnlog.events.domain.model import Attachment

ANN = Caller(owner="ann")
RECORDS = [
    {"id": "lincoln", "title": "Abraham Lincoln", "text": "Abraham Lincoln was the 16th president of the country."},
    {"id": "lincoln-birth", "title": "Abraham Lincoln", "text": "Lincoln was born in a log cabin in Kentucky in 1809."},
    {"id": "curie-birth", "title": "Marie Curie", "text": "Curie was born in Warsaw in 1867."},
    {"id": "white-running", "text": "White running shoes", "price": 90},
    {"id": "black-running", "text": "Black running shoes for trails", "price": 120},
    {"id": "black-formal", "text": "Black dress shoes", "price": 150},
    {"id": "car", "text": "A car needs fresh oil every year."},
    {"id": "for-ann", "text": "Salary of Ann", "readers": ["ann"]},
    {"id": "for-hr", "text": "Salary bands", "readers": ["group:hr"]},
    {"id": "for-nobody", "text": "Salary drafts", "readers": []},
]


class Library:
    def __init__(self, cluster, prefix, models):
        self.cluster, self.prefix, self.models, self.index = cluster, prefix, models, f"{prefix}-docs"

    def retriever(self, **settings):
        return Retriever(self.cluster, self.prefix, **self.models.settings | settings)

    async def search(self, query, retriever=None, caller=ANN, **options):
        return await (retriever or self.retriever()).search(self.index, query, caller=caller, **options)


@pytest.fixture(scope="module")
async def library(cluster, discard_prefix, fake_models, tmp_path_factory):
    library = Library(cluster, new_prefix(), fake_models)
    path = write_records(tmp_path_factory.mktemp("library") / "a.jsonl", *RECORDS)
    await ingest(cluster, library.prefix, path, library.index, embedders=fake_models.embedders)
    yield library
    discard_prefix(library.prefix)


def ids(results):
    return [hit.id for hit in results.hits]


async def test_vectors_find_what_keywords_miss(library, models):
    assert ids(await library.search("automobile", library.retriever(embedder="none"))) == []
    results = await library.search("automobile")
    assert (ids(results)[0], results.flags) == ("car", ())
    assert models.requests[-1]["authorization"] == "Bearer sesame"


async def test_keywords_find_what_vectors_miss(library):
    assert set(ids(await library.search("Warsaw", vector=vector_of("car"), size=2))) == {"car", "curie-birth"}


@pytest.mark.parametrize("embedder", ["bag", "none"])
@pytest.mark.parametrize(
    ("earlier", "question", "alone", "steered"),
    [
        ("Who was Abraham Lincoln?", "When was he born?", "curie-birth", "lincoln-birth"),
        ("black shoes", "running shoes", "white-running", "black-running"),
        ("Who was Abraham Lincoln?", "When was Marie Curie born?", "curie-birth", "curie-birth"),
    ],
)
async def test_earlier_turns_steer_a_follow_up(library, embedder, earlier, question, alone, steered):
    retriever = library.retriever(embedder=embedder)
    assert ids(await library.search(question, retriever))[0] == alone
    answer = await quoted(retriever, earlier, await library.search(earlier, retriever))
    results = await library.search(question, retriever, earlier=[EarlierTurn(earlier, answer.text)])
    assert ids(results)[0] == steered
    assert results.query == f"{question} (after: {earlier})"


async def test_the_real_model_answers_a_follow_up_and_admits_a_gap(cluster, prefix, tmp_path):
    index, retriever = f"{prefix}-docs", Retriever(cluster, prefix)
    report = await ingest(cluster, prefix, write_records(tmp_path / "a.jsonl", *RECORDS), index, embedders=Embedders())
    assert report.embedded == len(RECORDS), report.notices

    async def answer(question, *earlier):
        return await quoted(retriever, question, await retriever.search(index, question, caller=ANN, earlier=earlier))

    assert ids(await retriever.search(index, "vehicle maintenance", caller=ANN))[0] == "car"
    first = EarlierTurn("Who was Abraham Lincoln?", (await answer("Who was Abraham Lincoln?")).text)
    assert (await answer("When was he born?", first)).text.startswith(f"{RECORDS[1]['text']} [1]")
    for earlier in ((), (first,)):
        unknown = await answer("How do volcanoes erupt?", *earlier)
        assert (NO_SUPPORT in unknown.flags, unknown.sources) == (True, ())


@pytest.mark.parametrize(
    ("caller", "readable"),
    [
        (ANN, {"for-ann"}),
        (Caller(owner="bob", groups=("hr",)), {"for-hr"}),
        (Caller(owner="hr"), set()),
        (Caller(owner="group:hr"), set()),
        (Caller(owner="nobody:"), set()),
    ],
)
async def test_only_its_readers_find_a_document(library, caller, readable):
    found = ids(await library.search("salary", caller=caller, size=20))
    assert {id_ for id_ in found if id_.startswith("for-")} == readable


async def test_a_filter_narrows_both_rankings(library):
    assert ids(await library.search("shoes", filter={"range": {"price": {"lt": 100}}})) == ["white-running"]


@pytest.mark.parametrize(
    "options",
    [
        {"filter": {"script": {"script": "true"}}},
        {"filter": {"terms": {"price": {"index": "other", "id": "1", "path": "price"}}}},
        {"filter": {"bool": {"must": [{"wrapper": {"query": "e30="}}]}}},
        {"filter": "price:90"},
        {"vector": [1.0, 2.0]},
        {"vector": [float("nan")] * DIMENSION},
        {"size": 0},
    ],
)
async def test_a_bad_option_is_refused_by_name(library, options):
    with pytest.raises(Refused) as refusal:
        await library.search("shoes", **options)
    assert refusal.value.code == f"invalid_{next(iter(options))}"


@pytest.mark.parametrize(
    "query",
    ["", "?!", '"a" AND (b* OR', "\ud800", "語" * 5000, "😀" * 3000, "a-b " * 5000, "é-" * 3000],
    ids=["empty", "marks", "syntax", "surrogate", "unspaced", "emoji", "long", "accents"],
)
async def test_any_text_is_a_query(library, query):
    results = await library.search(
        f"Warsaw {query}", library.retriever(embedder="none"), earlier=[EarlierTurn(query, query)]
    )
    assert ids(results)[0] == "curie-birth"


async def test_an_image_joins_the_query_where_the_embedder_takes_it(library, models):
    results = await library.search("What is this?", images=[Attachment(media_type="image/png", data=b"png")])
    assert ids(results)[0] == "car"
    assert models.requests[-1]["messages"][0]["content"][0]["image_url"]["url"] == "data:image/png;base64,cG5n"


async def test_without_its_model_bm25_answers_and_says_so_once(library, tmp_path):
    retriever = library.retriever(embedders={"bag": EmbedderConfig(model=str(tmp_path))})
    with capture_logs() as logs:
        searches = [await library.search("Warsaw", retriever) for _ in range(3)]
    assert [(ids(each), each.flags) for each in searches] == [(["curie-birth"], ("keywords_only",))] * 3
    assert [log["event"] for log in logs] == ["searching by keywords only"]


async def test_a_failing_endpoint_is_retried_and_vectors_return_when_it_does(library, models):
    retriever = library.retriever()
    models.statuses += [401, 503]
    assert (await library.search("Warsaw", retriever)).flags == ("keywords_only",)
    assert (await library.search("Warsaw", retriever)).flags == ()


async def test_a_reranker_reorders_and_its_failure_costs_only_the_order(library, models):
    retriever = library.retriever(embedder="none", reranker=RerankerConfig(model="short", url=models.url))
    assert ids(await library.search("black running shoes", retriever, size=1)) == ["black-formal"]
    models.statuses.append(404)
    results = await library.search("black running shoes", retriever, size=1)
    assert (ids(results), results.flags) == (["black-running"], ("keywords_only", "not_reranked"))


async def test_an_index_of_the_users_own_works_as_it_is(cluster, prefix, models):
    index = f"{prefix}-own"
    mappings = {"properties": {"embedding": vector_mapping(DIMENSION)}}
    await cluster.indices.create(index=index, body={"settings": {"knn": True}, "mappings": mappings})
    for id_, text, acl in (
        ("1", "Ask a doctor", ["Ann Lee"]),
        ("2", "The doctor is out", ["Ann"]),
        ("3", "doctor", []),
    ):
        body = {"page": {"body": text}, "embedding": vector_of(text), "acl": acl}
        await cluster.index(index=index, id=id_, body=body, refresh=id_ == "3")
    config = IndexConfig(text_fields=("summary", "page.body"), vector_field="embedding", readers_field="acl")
    retriever = Retriever(cluster, prefix, indices={index: config}, **models.settings)
    [hit] = (await retriever.search(index, "physician", caller=Caller(owner="Ann Lee"))).hits
    assert (hit.id, hit.text, "embedding" in hit.source) == ("1", "Ask a doctor", False)

    with pytest.raises(IndexNotOpen):
        await Retriever(cluster, prefix).open(index)
    with pytest.raises(Misconfigured, match="must be a keyword"):
        await Retriever(cluster, prefix, indices={index: IndexConfig(readers_field="page")}).open(index)


async def test_only_indices_opened_for_search_are_reached(library, cluster, prefix):
    own, alias = f"{prefix}-interactions-1", f"{prefix}-innocent"
    await cluster.indices.create(index=own, body={"aliases": {alias: {}}})
    names = [own, alias, f"{prefix}-*", f"{library.index},{own}", f"{prefix}-absent"]
    retriever = Retriever(cluster, prefix, indices=dict.fromkeys(names, IndexConfig()))
    for name in [*names, library.index]:  # The last was ingested by another install.
        with pytest.raises(IndexNotOpen):
            await retriever.search(name, "anything", caller=ANN)


async def test_documents_can_still_be_read_after_a_second_run_has_scrolled_through_them(
    cluster, prefix, models, tmp_path
):
    write_records(tmp_path / "many.jsonl", *({"id": str(n), "text": f"A car, number {n}"} for n in range(40)))
    library = Library(cluster, prefix, models)
    for _ in range(2):
        await ingest(cluster, prefix, tmp_path, library.index, embedders=models.embedders)
        await cluster.indices.forcemerge(index=library.index, max_num_segments=1)
        await cluster.search(index=library.index, size=40, sort="_doc", scroll="1s")
        assert len((await library.search("automobile")).hits) == 5


async def test_a_row_of_a_table_is_quoted_with_its_columns_names(cluster, prefix, tmp_path):
    (tmp_path / "fares.md").write_text(
        "# Fares\n\n| Route | Price |\n|---|---|\n| Harbour | 4 euros |\n| Airport | 9 euros |\n"
    )
    await ingest(cluster, prefix, tmp_path, index := f"{prefix}-docs")
    retriever = Retriever(cluster, prefix, embedder="none")
    results = await retriever.search(index, "airport price", caller=ANN)
    assert "Route: Airport; Price: 9 euros [1]" in (await quoted(retriever, "airport price", results)).text
