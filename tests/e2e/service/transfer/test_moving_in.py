import json

import pytest

from tests.integration.agents.retrieval.kit import fake_models, write_records  # noqa: F401
from tests.servers import new_prefix
from tests.stack import Stack, new_id
from tests.unit.service.transfer import samples
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.indices import VECTOR, removed_index
from turnlog.agents.retrieval.retriever import Retriever


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start("writer", "projector")
    return module_stack


@pytest.fixture(scope="module")
async def other_store(servers, discard_prefix):
    async with Stack(servers, new_prefix()) as made:
        await made.start("writer", "projector")
        yield made
    discard_prefix(made.prefix)


async def test_a_later_export_of_chatgpt_adds_only_the_new_turns(store, tmp_path):
    name, file = new_id(), tmp_path / "export.zip"
    for current, added in (("n3", 2), ("n5", 1)):
        file.write_bytes(samples.zipped({"conversations.json": [samples.regenerated(id=name, current_node=current)]}))
        done = await store.cli("import", str(file), "--owner", "ann", "--json")
        assert (json.loads(done.stdout)["added"], done.stderr) == (added, "")
    turns = [(each.input, each.response, each.time.timestamp()) for each in await store.history(name)]
    assert turns == [("A metal?", "Tin.", 1_700_000_001), ("Another?", "Zinc.", 1_700_000_060)]
    assert (await store.client.as_user("ann").conversation(name)).name == "Métaux"


async def test_formats_may_be_mixed_and_what_is_not_understood_is_named_and_not_stored(store):
    owner, unknown = new_id(), [{"role": "user", "text": "Lost?"}]
    lines = [samples.SHAREGPT, {"messages": samples.LANGCHAIN}, {"messages": samples.AI_SDK_UI}, {"messages": unknown}]
    bad, _ = await store.cli_json("import", "-", "--owner", owner, stdin="\n".join(map(json.dumps, lines)), code=1)
    listed = (await store.client.as_user(owner).conversations()).items
    responses = [turn.response for each in listed for turn in await store.history(each.conversation_id)]
    assert (bad["where"], sorted(responses)) == ("line 4", ["Snow.", "Tin.", "Tin."])


async def contents(store, index):
    await store.opensearch.indices.refresh(index=index)
    hits = (await store.opensearch.search(index=index, body={"size": 100}))["hits"]["hits"]
    return {hit["_id"]: hit["_source"] for hit in hits}


async def test_documents_come_back_with_readers_and_vectors_and_a_backup_without_them_says_so(
    store,
    other_store,
    fake_models,  # noqa: F811
    tmp_path,
):
    index, file, indices = f"{store.prefix}-docs", tmp_path / "a.jsonl", store.opensearch.indices
    records = [{"id": 1, "text": "Zinn", "price": 3}, {"id": 2, "text": "Zinn", "readers": ["bob"]}]
    for present in ([*records, {"id": 3, "text": "Blei", "readers": ["bob"]}], records):
        write_records(file, *present)
        await ingest(store.opensearch, store.prefix, file, index, embedders=fake_models.embedders, language="german")
    before, mapping = await contents(store, index), (await indices.get_mapping(index=index))[index]["mappings"]
    assert VECTOR in before["1"]
    await store.client.record(name := new_id(), "Hello")
    plain, avro, lines = (str(tmp_path / each) for each in ("plain.avro", "all.avro", "all.jsonl"))
    assert "--documents" in (await store.cli("export", plain)).stderr
    assert "no ingested documents" in (await other_store.cli("import", plain)).stderr
    for each in (avro, lines):
        done = await store.cli("export", each, "--documents")
        assert ("2 passages" in done.stdout, done.stderr) == (True, "")
    await indices.delete(index=index)

    whole = (tmp_path / "all.jsonl").read_text().splitlines()
    first_passage = next(place for place, line in enumerate(whole) if '"passage"' in line)
    assert "early" in (await other_store.cli("import", "-", stdin="\n".join(whole[: first_passage + 1]), code=1)).stderr
    assert (await other_store.cli_json("import", avro))[0].items() >= {"passages": 2, "lacks_documents": False}.items()
    mapping["_meta"]["turnlog"]["installs"] = [other_store.prefix]
    assert (await contents(store, index), (await indices.get_mapping(index=index))[index]["mappings"]) == (
        before,
        mapping,
    )
    notes = [await contents(each, removed_index(each.prefix)) for each in (store, other_store)]
    assert (len(notes[0]), notes[1], len(await other_store.history(name))) == (1, notes[0], 1)
    retriever = Retriever(store.opensearch, other_store.prefix, **fake_models.settings)
    assert [hit.id for hit in (await retriever.search(index, "Zinn", caller=Caller(owner="ann"))).hits] == ["1"]

    await store.opensearch.delete(index=index, id="2")
    assert "is there already" in (await other_store.cli("import", lines)).stderr
    assert list(await contents(store, index)) == ["1"]
