"""Ingesting into a real OpenSearch. The embedder is a stand-in."""

import unicodedata

import pytest

from tests.integration.agents.retrieval.kit import write_records
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.indices import VECTOR
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.events.domain.errors import Refused


class Shelf:
    def __init__(self, cluster, prefix, folder):
        self.cluster, self.prefix, self.folder, self.index = cluster, prefix, folder, f"{prefix}-docs"

    async def ingest(self, path="", **options):
        return await ingest(self.cluster, self.prefix, self.folder / path, self.index, **options)

    async def stored(self):
        reply = await self.cluster.search(index=self.index, body={"size": 1000})
        return {hit["_id"]: hit["_source"] for hit in reply["hits"]["hits"]}

    async def find(self, query, user="ann", **options):
        retriever = Retriever(self.cluster, self.prefix, embedder="none")
        return sorted(
            hit.id for hit in (await retriever.search(self.index, query, caller=Caller(owner=user), **options)).hits
        )


@pytest.fixture
def shelf(cluster, prefix, tmp_path):
    return Shelf(cluster, prefix, tmp_path)


def counts(report):
    return report.added, report.updated, report.unchanged, report.removed


async def test_a_second_run_updates_and_removes_and_embeds_only_what_is_new(shelf, tmp_path, models):
    (tmp_path / "guide.md").write_text("# Guide\nIntro.\n## Old\nOutdated.")
    (tmp_path / "gone.txt").write_text("Soon gone.")
    write_records(tmp_path / "a.jsonl", {"id": 1, "text": "One"}, {"id": 2, "text": "Two"}, {"id": 3, "text": "Three"})
    shares = []
    first = await shelf.ingest(embedders=models.embedders, progress=lambda _, share: shares.append(share))
    assert (counts(first), first.embedded) == ((6, 0, 0, 0), 6)
    assert shares == sorted(shares)
    assert shares[0] < shares[-1] == 1

    (tmp_path / "guide.md").write_text("# Guide\nIntro.")
    (tmp_path / "gone.txt").unlink()
    write_records(tmp_path / "a.jsonl", {"id": 1, "text": "Uno"}, {"id": 2, "text": "Two", "readers": ["bob"]})
    second = await shelf.ingest(embedders=models.embedders)
    assert (counts(second), second.embedded) == ((0, 2, 1, 3), 1)
    stored = await shelf.stored()
    assert {id_: source["text"] for id_, source in stored.items()} == {"guide.md": "Intro.", "1": "Uno", "2": "Two"}
    assert all(VECTOR in source for source in stored.values())
    assert counts(await shelf.ingest(embedders=models.embedders)) == (0, 0, 3, 0)


async def test_a_bad_file_is_named_and_its_earlier_version_stays(shelf, tmp_path):
    (tmp_path / "a.txt").write_text("Apples")
    await shelf.ingest()
    (tmp_path / "a.txt").write_bytes(b"\0\0\0\1")
    write_records(tmp_path / "b.jsonl", {"id": "b", "text": "Pears"}, {"id": "b", "text": "Again"}, {"text": "\ud800"})
    report = await shelf.ingest()
    places = [(problem.file, problem.line) for problem in report.problems]
    assert places == [(str(tmp_path / "a.txt"), None), (str(tmp_path / "b.jsonl"), 2), (str(tmp_path / "b.jsonl"), 3)]
    assert await shelf.find("apples pears again") == ["a.txt", "b"]


async def test_two_folders_share_an_index_and_a_file_name(shelf, tmp_path):
    for name in ("red", "blue"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "README.md").write_text(f"All about {name}.")
        await shelf.ingest(name, readers=[f"{name}-team"])
    assert counts(await shelf.ingest("red", readers=["red-team"])) == (0, 0, 1, 0)
    assert await shelf.find("red blue", "red-team") == ["README.md"]
    assert await shelf.find("red blue", "blue-team") == ["blue/README.md"]


async def test_other_fields_are_kept_and_filter_whatever_their_shape(shelf, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,text,price,color,added\n"
        "1,shoe,9.5,Dark Red,2024-03-15 10:00:00\n2,shoe,1.2E+02,blue,2023-01-01\n"
        '3,shoe,"1,299.50",blue,\n4,shoe,30,,\n'
    )
    write_records(tmp_path / "b.jsonl", {"id": 5, "text": "shoe", "price": {"eur": 5}, "_odd": 1})
    report = await shelf.ingest()
    assert not report.problems
    assert any("a.csv, line 4: price is '1,299.50'" in notice for notice in report.notices)
    assert await shelf.find("shoe", filter={"range": {"price": {"gt": 10}}}) == ["2", "4"]
    assert await shelf.find("shoe", filter={"range": {"added": {"gte": "2024-01-01"}}}) == ["1"]
    assert await shelf.find("shoe", filter={"term": {"color": "Dark Red"}}) == ["1"]
    assert await shelf.find("shoe", filter={"match": {"color": "red"}}) == await shelf.find("red") == ["1"]
    retriever = Retriever(shelf.cluster, shelf.prefix, embedder="none")
    [odd] = (
        await retriever.search(shelf.index, "shoe", caller=Caller(owner="ann"), filter={"ids": {"values": ["5"]}})
    ).hits
    assert odd.source == {"title": "", "text": "shoe", "price": {"eur": 5}, "_odd": 1}


async def test_words_are_found_however_they_are_spelled(shelf, tmp_path):
    texts = {
        "decomposed": unicodedata.normalize("NFD", "A naïve café"),
        "identifier": "Set TURNLOG_HOME first",
        "version": "Needs 3.5",
        "acronym": "Advice of the WHO",
        "katakana": "新しいコンピュータ",
    }
    write_records(tmp_path / "a.jsonl", *({"id": id_, "text": text} for id_, text in texts.items()))
    await shelf.ingest()
    queries = ["café?", "What is turnlog_home?", "Is it 3.5", "What is the WHO?", "コンピュータ"]
    assert [await shelf.find(query) for query in queries] == [[id_] for id_ in texts]


async def test_when_embedding_fails_the_text_goes_in_and_the_next_run_adds_the_vectors(shelf, tmp_path, models):
    (tmp_path / "a.txt").write_text("Apples")
    models.statuses += [200, 401]
    report = await shelf.ingest(embedders=models.embedders)
    assert (report.added, report.embedded) == (1, 0)
    assert "answered 401" in report.notices[0]
    assert (await shelf.ingest(embedders=models.embedders)).embedded == 1
    assert VECTOR in (await shelf.stored())["a.txt"]


async def test_it_writes_to_no_index_but_its_own(cluster, prefix, tmp_path):
    await cluster.indices.create(index=f"{prefix}-theirs")
    for name in (f"{prefix}-theirs", f"{prefix}-interactions", f"{prefix}-*", f"{prefix}-Upper"):
        with pytest.raises(Refused, match=r"ingest|cannot name"):
            await ingest(cluster, prefix, tmp_path, name)
    with pytest.raises(Refused, match="no file or folder"):
        await ingest(cluster, prefix, tmp_path / "typo", f"{prefix}-docs")
    assert list(await cluster.indices.get(index=f"{prefix}*")) == [f"{prefix}-theirs"]
