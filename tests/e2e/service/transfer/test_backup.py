import gzip
import json

import fastavro
import pytest

from tests.servers import new_prefix
from tests.stack import Stack, new_id
from turnlog import Answer, Misconfigured, NotFound, Source
from turnlog.events.domain import codec
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.service.app.assistants import open_templates
from turnlog.service.app.keys import Keys
from turnlog.service.transfer import ml_commons
from turnlog.service.transfer.importer import Importer


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start("writer", "projector")
    return module_stack


async def test_the_200_recorded_runs_come_out_with_all_5308_messages_equal(stack, shared_data):
    # A store of its own, since it counts every topic.
    await stack.start("writer", "projector")
    file, owner = shared_data / "tau-bench" / "gpt-4o-airline.json.gz", new_id()
    (first,), (second,) = [await stack.cli_json("import", str(file), "--owner", owner) for _ in range(2)]
    assert (first["conversations"], second["added"], second["already_there"]) == (200, 0, first["added"])
    exported = await stack.cli_json("export", "--format", "openai", "--owner", owner)
    runs = {(run["task_id"], run["trial"]): run["traj"] for run in json.loads(gzip.decompress(file.read_bytes()))}
    assert {(each["attributes"]["task_id"], each["attributes"]["trial"]): each["messages"] for each in exported} == runs
    assert sum(map(len, runs.values())) == 5308
    assert await stack.topics() == set()


async def test_times_and_owners_are_kept_and_a_bad_line_is_named_while_the_rest_go_in(store):
    taken, name = new_id(), new_id()
    await store.client.record(taken, "mine")
    said = [{"role": "user", "content": "Hi", "created_at": 1_600_000_000}]
    lines = [
        json.dumps({"id": taken, "messages": said}),
        "{oops",
        json.dumps({"id": name, "user": "ann", "messages": said}),
    ]
    *bad, report = await store.cli_json("import", "-", stdin="\n".join(lines), code=1)
    assert (sorted(each["where"] for each in bad), report["added"]) == (["line 1", "line 2"], 2)
    (item,) = await store.history(name)
    assert (item.owner, item.time.timestamp(), len(await store.history(taken))) == ("ann", 1_600_000_000, 1)


@pytest.mark.parametrize("name", ["backup.avro", "backup.jsonl.gz"])
async def test_a_backup_restores_everything_and_never_revives_what_was_deleted(
    stack, servers, discard_prefix, tmp_path, name
):
    async def agent(question, history):
        await question.journal.claim("s", "note", {"a": [1.0]})
        return Answer(text="Yes", sources=(Source(index="i", document_id="d", attributes={"page": 1}),))

    await stack.start(agents={"search": agent})
    client, backup = stack.client, str(tmp_path / name)
    await client.ask("c1", "Well?", attachments=[{"media_type": "image/png", "data": b"\xfb\xff"}])
    await client.amend("c1.2", response="Better")
    await client.fork("c1", "Fork é")
    for each in ("gone", "goes-later"):
        await client.as_user("ann").record(each, "a")
    await client.delete("gone")
    await client.send("open", "Anyone?", agent="absent")
    key, revoked = await stack.key("ann"), await stack.key("bob")
    await Keys(stack.store.config).revoke(revoked)
    await open_templates(stack.store.config).register("tone", "Be kind.", kind="chat.system")
    await stack.store.config.put("pipeline/rag", {"description": "d"})
    await stack.cli("export", backup)
    if name.endswith(".avro"):
        with (tmp_path / name).open("rb") as file:
            assert "Well?" in [record.get("text") for record in fastavro.reader(file)]

    async with Stack(servers, new_prefix()) as restored:
        restored.exit.callback(discard_prefix, restored.prefix)
        await restored.start("writer", "projector")
        await restored.cli("import", backup)
        for each in ("c1", "Fork é", "goes-later"):
            assert await restored.client.history(each) == await client.history(each)
        assert await restored.store.config.items() == await stack.store.config.items()
        assert [bool(await Keys(restored.store.config).check(each)) for each in (key, revoked)] == [True, False]
        assert [item.status for item in await restored.history("open")] == ["cancelled"]
        assert [record for record in await restored.records("questions") if record.value] == []
        await restored.client.delete("goes-later")
        assert (await restored.cli_json("import", backup))[0].items() >= {"added": 0, "deleted": 1}.items()
        for each in ("gone", "goes-later"):
            with pytest.raises(NotFound, match="deleted"):
                await restored.client.as_user("ann").record(each, "b")
        assert await restored.differences() == []


async def test_ml_commons_memory_comes_over_with_its_times_owners_and_traces(store, monkeypatch):
    """The indices are real, and filled here in the shape of the plugin's."""
    meta, messages, name = f"{store.prefix}-meta", f"{store.prefix}-message", new_id()
    monkeypatch.setattr(ml_commons, "_LAYOUTS", [(meta, messages, "memory_id")])

    async def run():
        return await Importer(store.connection, print).run(ml_commons.read_memories(store.opensearch, "local"))

    await store.opensearch.indices.create(index=meta)
    await store.opensearch.indices.create(
        index=messages, body={"mappings": {"dynamic": False, "properties": {"memory_id": {"type": "keyword"}}}}
    )
    with pytest.raises(Misconfigured, match="without permission"):
        await run()
    rows = {
        "m2": {"input": "second", "response": None, "create_time": "2024-01-02T00:00:00.123456789Z"},
        "m1": {
            "input": "first",
            "create_time": 1704067200000,
            "additional_info": {"a": {"b": 1}},
            "parent_message_id": None,
        },
        "t1": {"input": "step", "create_time": "2024-01-01T00:00:00Z", "parent_message_id": "m2", "trace_number": 1},
        "orphan": {"input": "of a deleted memory", "memory_id": "gone"},
    }
    await store.opensearch.index(
        index=meta, id=name, body={"user": "ann", "create_time": "2024-01-01T00:00:00Z"}, refresh=True
    )
    for row, source in rows.items():
        await store.opensearch.index(index=messages, id=row, body={"memory_id": name} | source, refresh=True)
    assert [(await run()).added for _ in range(2)] == [4, 0]
    first, second = await store.history(name)
    assert (first.input, first.owner, first.time.year, first.attributes) == ("first", "ann", 2024, {"a": {"b": 1}})
    assert (await store.client.events(name))[-1].parent_id == second.interaction_id


async def test_an_import_neither_erases_nor_weaves_into_another_conversation_of_the_same_id(store):
    theirs, name = new_id(), new_id()
    for text in "abc":
        await store.client.record(theirs, text, prompt="Be brief.")
    await store.client.record(name, "mine")
    (chat,) = await store.cli_json("export", "--conversation", theirs, "--format", "openai")
    assert chat["messages"][0] == {"role": "system", "content": "Be brief."}
    lines = (await store.cli("export", "--conversation", theirs)).stdout.replace(theirs, name).splitlines()
    lines[0] = json.dumps(codec.to_json((await store.client.events(name))[0]))
    deletion = json.dumps({"type": "delete", "conversation_id": name, "owner": "local"})
    others = [
        json.dumps({"type": "setting", "key": "template/x/1", "value": 1}),
        json.dumps({"messages": []}),
        deletion,
    ]
    *bad, _ = await store.cli_json("import", "-", stdin="\n".join([*lines, *others]), code=1)
    assert (len(bad), [item.input for item in await store.history(name)]) == (3, ["mine"])
    assert (await store.cli_json("import", "-", "--apply-deletions", stdin=deletion))[0]["erased"] == 1


async def test_a_damaged_log_is_named_and_the_rest_are_exported(stack):
    await stack.start("writer")
    for name in ("good", "damaged"):
        await stack.client.record(name, "a")
    await stack.store.sender.send(Partition(f"{stack.prefix}.c.damaged"), Outgoing(None, b"junk"))
    done = await stack.cli("export", code=1)
    assert ({json.loads(line)["conversation_id"] for line in done.stdout.splitlines()}, "damaged" in done.stderr) == (
        {"good"},
        True,
    )
