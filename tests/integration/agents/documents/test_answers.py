"""From people's own files to a quoted answer, on a real OpenSearch. The embedder is a stand-in."""

import uuid

import pytest

from tests.integration.agents.retrieval.kit import write_records
from tests.unit.agents.documents.kit import drawn_pdf, lines_at
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.embedders import Embedders, EndpointEmbedder
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.extracts import quoted
from turnlog.agents.search.messages import passage
from turnlog.events.domain.errors import Refused

ANN = Caller(owner="ann")
HINDI = " ".join(f"कमरा संख्या {number} में एक मेज़ है।" for number in range(20)) + " छुट्टी का आवेदन दस दिन पहले देना है।"
NOTES = {
    "leave-ru": "Заявление на отпуск подаётся за 14 дней.",
    "canteen-ru": "Столовая открыта с девяти. В столовой есть суп и чай.",
    "invoices-de": "Die Rechnung wird am Monatsende verschickt. Der Parkplatz ist hinter dem Haus.",
    "canteen-de": "Die Kantine ist bis zwei Uhr geöffnet und hat eine Suppe.",
    "leave-ar": "مدة الإجازة السنوية ثلاثون يوماً.",
    "shanghai": "公司的总部设在上海，那里有三百名员工。食堂九点开门。",
    "at-sea": "海上风大。",
    "zurich": "Our second office is in Zürich.",
    "vpn": "社内のＶＰＮは毎朝再起動します。",
    "hindi": HINDI,
}


class Library:
    def __init__(self, cluster, models):
        self.cluster, self.prefix = cluster, f"t{uuid.uuid4().hex[:12]}"
        self.index = f"{self.prefix}-docs"
        self.english_only = {"bag": models.config.model_copy(update={"languages": ("english",)})}
        self.retriever = Retriever(cluster, self.prefix, embedders=self.english_only, embedder="bag")

    async def search(self, question, index=""):
        return await self.retriever.search(index or self.index, question, caller=ANN)

    async def answer(self, question):
        return await quoted(self.retriever, question, await self.search(question))


@pytest.fixture(scope="module")
async def library(cluster, fake_models, tmp_path_factory):
    folder, library = tmp_path_factory.mktemp("library"), Library(cluster, fake_models)
    write_records(folder / "notes.jsonl", *({"id": id_, "text": text} for id_, text in NOTES.items()))
    (folder / "shop.csv").write_text(
        "id,name,description,price\nk1,Electric kettle,An electric kettle that boils fast.,39.90\n"
        "t1,Toaster,Two slots.,24"
    )
    broken = lines_at(50, "Ask for reim-", "bursement of any long-", "term lease of a water-", "cooled van.")
    (folder / "claims.pdf").write_bytes(drawn_pdf(broken, [(50, 700, "ﺍﻟﻔﺎﺗﻮﺭﺓ"[::-1])]))
    embedders = Embedders(library.english_only, "bag")
    library.report = await ingest(cluster, library.prefix, folder, library.index, embedders=embedders)
    yield library
    await cluster.indices.delete(index=f"{library.prefix}-*")


@pytest.mark.parametrize(
    ("question", "quote"),
    [
        ("Заявления для отпуска?", NOTES["leave-ru"]),
        ("Wann werden die Rechnungen verschickt?", "Die Rechnung wird am Monatsende verschickt."),
        ("Rechnungen?", "Die Rechnung wird am Monatsende verschickt."),
        ("إجازة سنوية؟", NOTES["leave-ar"]),
        ("总部在哪里？", "公司的总部设在上海，那里有三百名员工。"),
        ("छुट्टी का आवेदन कब देना है?", "छुट्टी का आवेदन दस दिन पहले देना है।"),
    ],
)
async def test_a_question_in_any_language_gets_its_sentence(library, question, quote):
    assert (await library.answer(question)).text.startswith(f"{quote} [1]")


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ("上海", "shanghai"),
        ("zurich", "zurich"),
        ("VPN", "vpn"),
        ("فاتورة", "claims.pdf#2"),
        ("reimbursement", "claims.pdf"),
        ("long-term", "claims.pdf"),
        ("water-cooled", "claims.pdf"),
        ("watercooled", "claims.pdf"),
    ],
)
async def test_keywords_alone_find_a_word_however_it_is_written(library, words, first):
    retriever = Retriever(library.cluster, library.prefix, embedder="none")
    assert (await retriever.search(library.index, words, caller=ANN)).hits[0].id == first


@pytest.mark.parametrize("question", ["Сколько весит слон?", "Wie viel wiegt ein Elefant?", "大象有多重？", "Elefant"])
async def test_text_that_the_embedder_does_not_understand_is_not_close_in_meaning(library, question, monkeypatch):
    """The stand-in puts every question right on a foreign note, as an English model nearly does."""
    queries = EndpointEmbedder.queries
    monkeypatch.setattr(EndpointEmbedder, "queries", lambda self, texts: queries(self, [NOTES["canteen-de"]]))
    assert "no_support" in (await library.answer(question)).flags


async def test_loose_matches_add_nothing_to_the_score_of_english_words(library, tmp_path):
    """Only the first text is in the subfield of loose terms: the second is plainly English."""
    index = f"{library.prefix}-english"
    write_records(tmp_path / "a.jsonl", {"text": "Kettle guide"}, {"text": "The kettle guide"})
    await ingest(library.cluster, library.prefix, tmp_path, index)
    first, second = (await library.search("kettle", index)).hits
    assert first.score == second.score


async def test_ingest_suggests_the_multilingual_embedder(library):
    assert any("--embedder multilingual" in notice for notice in library.report.notices)


async def test_every_column_of_a_catalogue_is_in_its_source_and_can_be_quoted(library):
    answer = await library.answer("How much is the electric kettle?")
    assert answer.sources[0].text == "An electric kettle that boils fast."
    assert "price: 39.90" in passage(1, answer.sources[0])
    assert "price: 39.90" in answer.text


@pytest.mark.parametrize("word", ["Häusern{} ", "환불{} ", "上海{}", "คืนเงิน{}", "ﾊﾟｽ{}", "a-b-c{} "])
async def test_a_very_long_question_stays_within_the_limit_on_clauses(library, word):
    question = "Rechnungen " + "".join(word.format(number) for number in range(400))
    assert (await library.search(question)).hits


async def test_an_index_may_name_its_language_and_keeps_it(library, tmp_path):
    index = f"{library.prefix}-latvian"
    write_records(tmp_path / "a.jsonl", {"id": "books", "text": "Grāmatām ir plaukts."})
    await ingest(library.cluster, library.prefix, tmp_path, index, language="Latvian")
    assert [hit.id for hit in (await library.search("grāmatas", index)).hits] == ["books"]
    for language, reason in (("german", "keeps its language"), ("klingon", "not one of the languages")):
        with pytest.raises(Refused, match=reason):
            await ingest(library.cluster, library.prefix, tmp_path, index, language=language)


async def test_an_index_of_the_earlier_release_works_and_says_how_to_gain(library, tmp_path):
    index, english = f"{library.prefix}-earlier", {"type": "text", "analyzer": "english"}
    properties = {"title": english, "text": english, "turnlog_other": english, "readers": {"type": "keyword"}}
    mappings = {"dynamic": False, "_meta": {"turnlog": {"installs": [library.prefix]}}, "properties": properties}
    await library.cluster.indices.create(index=index, body={"mappings": mappings})
    write_records(tmp_path / "a.jsonl", {"id": "leave", "text": NOTES["leave-ru"], "team": "HR"})
    report = await ingest(library.cluster, library.prefix, tmp_path, index)
    assert not report.problems
    assert "ingest into a new index" in report.notices[0]
    assert [hit.id for hit in (await library.search("отпуск", index)).hits] == ["leave"]
