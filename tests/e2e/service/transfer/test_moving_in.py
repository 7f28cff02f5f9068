import base64
import json
import random

import pytest

from tests.integration.agents.retrieval.kit import fake_models, write_records  # noqa: F401
from tests.servers import new_prefix
from tests.stack import Stack, new_id
from tests.unit.service.transfer import samples
from turnlog import Attachment, StepRecorded
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.indices import VECTOR, removed_index
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.events.domain.blobs import MAX_BLOB_BYTES
from turnlog.events.log.blobs import Blobs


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
    name, earlier = new_id(), tmp_path / "export.zip"
    earlier.write_bytes(samples.zipped({"conversations.json": [samples.regenerated(id=name, current_node="n3")]}))
    (tmp_path / "conversations.json").write_text(json.dumps([samples.regenerated(id=name)]))
    for source, added in ((earlier, 2), (tmp_path, 1)):
        done = await store.cli("import", str(source), "--owner", "ann", "--json")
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


def large_turn(photo):
    url = f"data:image/png;base64,{base64.b64encode(photo).decode()}"
    return [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Warm?"}, {"type": "image_url", "image_url": {"url": url}}],
        },
        {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "snø " * 300_000},
        {"role": "assistant", "content": "No."},
    ]


async def test_large_images_and_results_are_imported_once_as_blobs_and_exported_equal(store):
    name, messages = new_id(), large_turn(random.Random(1).randbytes(2_000_000)) * 2
    line = json.dumps({"id": name, "messages": messages})
    (first,), (second,) = [await store.cli_json("import", "-", stdin=line) for _ in range(2)]
    # The beginning, two turns, and four and three chunks that they share.
    assert (first["added"], second["added"], second["already_there"]) == (10, 0, 10)
    assert [(each.input, each.response) for each in await store.history(name)] == [("Warm?", "No.")] * 2
    (exported,) = await store.cli_json("export", "--conversation", name, "--format", "openai")
    assert exported["messages"] == messages


@pytest.mark.parametrize(("file", "size"), [("a.avro", MAX_BLOB_BYTES), ("a.jsonl", 1_000_000)])
async def test_attachments_items_and_steps_of_any_size_are_restored_equal(store, other_store, tmp_path, file, size):
    name, photo = new_id(), random.Random(2).randbytes(size)
    turn = large_turn(photo[:1_000_000])

    async def agent(question, history):
        await question.journal.record("fetch", "result", turn[2])
        return "No."

    async with store.running("agents", agents={"weather": agent}):
        attached = Attachment(media_type="image/png", data=photo)
        await store.client.ask(name, "Warm?", agent="weather", attachments=[attached])
    await store.client.record(name, items=turn)
    await store.cli("export", str(tmp_path / file), "--conversation", name)
    await other_store.cli("import", str(tmp_path / file))

    asked, recorded = await other_store.history(name)
    assert [asked, recorded] == await store.history(name)
    assert (await other_store.client.download(name, asked.attachments[0].attachment_id)).data == photo
    (step,) = [event for event in await other_store.client.events(name) if isinstance(event, StepRecorded)]
    assert (await Blobs(other_store.store.reader).whole_step(step)).data == turn[2]
    (exported,) = await other_store.cli_json("export", "--conversation", name, "--format", "openai")
    assert exported["messages"] == [large_turn(photo)[0], turn[-1], *turn]
