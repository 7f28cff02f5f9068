"""A store that the release wrote opens whole, and so does its backup."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest

from tests.e2e.release.versions import CHECKOUT, as_released, stop
from tests.outsider import consume
from tests.servers import new_prefix
from tests.stack import Stack, until
from turnlog import Conflict, NotFound

LIVE = ("live", "long-live", "open")
PARKED = ("parked", "long-parked", "Fork é", "imported")
GONE = ("deleted", "erased")
NAMES = (*LIVE, *PARKED, *GONE, "filler-0")
LONG_RESPONSE = "word " * 400
IMPORTED = {"id": "imported", "owner": "ann", "messages": [{"role": "user", "content": "From elsewhere"}]}
PIPELINE = {"response_processors": [{"retrieval_augmented_generation": {"context_field_list": ["text"]}}]}
HOLIDAY = "How much holiday do I get?"


async def later(question, history):
    return f"Now: {question.text}"


def catalog_states(stack):
    records = consume(stack.settings["kafka"], [(f"{stack.prefix}.catalog", shard) for shard in (0, 1)])
    return {record.key().decode().removeprefix("c:"): json.loads(record.value()).get("state") for record in records}


@pytest.fixture(scope="module")
async def written(release, module_stack, tmp_path_factory):
    """What the release wrote, and what it then showed. It is no longer running."""
    stack, folder = module_stack, tmp_path_factory.mktemp("written")
    (folder / "leave.md").write_text("# Holiday\n\nYou get 25 days of holiday a year.\n")
    (process, url), _ = await asyncio.gather(
        release.serve(stack, "writer", "projector", "agents", live_topics=6),
        release.cli(stack, "ingest", folder / "leave.md", "--index", f"{stack.prefix}-handbook"),
    )
    _, _, _, key, revoked = await asyncio.gather(
        release.program(stack, "fill"),
        release.cli(stack, "import", "-", stdin=json.dumps(IMPORTED)),
        release.cli(stack, "templates", "put", "tone", "-", "--kind", "chat.system", stdin="Be kind."),
        release.cli(stack, "keys", "create", "ann", "--operator"),
        release.cli(stack, "keys", "create", "bob"),
    )
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key['key']}"}, trust_env=False) as http:
        (await http.put(f"{url}/_search/pipeline/rag", json=PIPELINE, timeout=60)).raise_for_status()
    await release.cli(stack, "keys", "revoke", revoked["key_id"])
    wanted = dict.fromkeys(LIVE, "live") | dict.fromkeys(PARKED, "parked") | dict.fromkeys(GONE, "deleted")

    async def is_laid_out():
        return (await asyncio.to_thread(catalog_states, stack)).items() >= wanted.items()

    await until(is_laid_out)
    shown, _ = await asyncio.gather(
        release.program(stack, "read", *NAMES), release.cli(stack, "export", folder / "backup.avro")
    )
    await stop(process)
    assert len(shown["logs"]["long-parked"]) == len(shown["logs"]["long-live"]) == 301
    return SimpleNamespace(stack=stack, shown=shown, backup=folder / "backup.avro", key=key, revoked=revoked)


@asynccontextmanager
async def opening(stack, written):
    """Runs this checkout on the store, and notes what it shows before any test writes to it."""
    await stack.start(agents={"search": None}, live_topics=6)
    url = await stack.serve()
    shown = await CHECKOUT.program(stack, "read", *NAMES)
    yield SimpleNamespace(stack=stack, url=url, shown=shown, http=await stack.http(url, written.key["key"]))


@pytest.fixture(scope="module")
async def upgraded(written):
    async with opening(written.stack, written) as store:
        yield store


@pytest.fixture(scope="module")
async def restored(written, servers, discard_prefix):
    async with Stack(servers, new_prefix()) as stack:
        async with stack.running("writer"):
            await stack.cli("import", str(written.backup))
        async with opening(stack, written) as store:
            yield store
    discard_prefix(stack.prefix)


@pytest.fixture(params=["upgraded", "restored"])
def either(request, upgraded, restored):
    return {"upgraded": upgraded, "restored": restored}[request.param]


def test_every_log_and_history_reads_as_it_did(written, upgraded):
    assert as_released(upgraded.shown, written.shown) == written.shown


def test_a_backup_holds_every_history_and_its_open_questions_come_back_cancelled(written, restored):
    histories, released = dict(restored.shown["histories"]), dict(written.shown["histories"])
    assert [item["status"] for item in histories.pop("open")[1:]] == ["cancelled", "cancelled"]
    del released["open"]
    assert as_released(histories, released) == released


async def test_verify_finds_no_difference(either):
    (report,) = await either.stack.cli_json("verify")
    assert report["ok"]
    assert report["events"] > 600


@pytest.mark.parametrize("name", ["long-live", "long-parked"])
async def test_an_old_event_id_is_still_a_duplicate_and_the_log_goes_on(written, either, name):
    client = either.stack.client.as_user("ann")
    for event in written.shown["logs"][name][1::149]:
        receipt = await client.record(name, event["input"], LONG_RESPONSE, event_id=event["event_id"])
        assert (receipt.status, receipt.number) == ("duplicate", event["number"])
    with pytest.raises(Conflict):
        await client.record(name, "Something else", event_id="e0")
    assert (await client.record(name, "Something new")).number == 302
    assert (await client.record(name, "q0", LONG_RESPONSE, event_id="e0")).status == "duplicate"
    assert [event.number for event in await client.events(name)] == list(range(1, 303))


@pytest.mark.parametrize("name", ["parked", "long-live", "imported"])
async def test_an_old_conversation_can_be_forked_and_the_fork_deleted(written, upgraded, name):
    client, inputs = upgraded.stack.client, [item["input"] for item in written.shown["histories"][name][1:]]
    fork = (await client.fork(name)).conversation_id
    assert [item.input for item in await upgraded.stack.history(fork)][: len(inputs)] == inputs
    assert (await client.delete(fork)).conversations == 1


@pytest.mark.parametrize(("name", "owner"), [("deleted", "ann"), ("erased", "bob")])
async def test_what_was_deleted_stays_deleted(either, name, owner):
    with pytest.raises(NotFound, match="deleted"):
        await either.stack.client.as_user(owner).record(name, "Back?")
    assert (await either.stack.client.search("secret")).items == []


async def test_open_questions_are_answered_in_order(upgraded):
    async with upgraded.stack.running("agents", agents={"later": later}):
        await upgraded.stack.client.wait("open.3")
    assert [event.text for event in (await upgraded.stack.client.events("open"))[3:]] == [
        "Now: Anyone there?",
        "Now: Still waiting",
    ]


async def test_keys_templates_and_pipelines_are_kept(written, either):
    assert (await either.http.get("/v1/me")).json()["owner"] == "ann"
    refused = await either.stack.http(either.url, written.revoked["key"])
    assert (await refused.get("/v1/me")).status_code == 401
    assert (await either.http.get("/v1/templates/tone")).json()["text"] == "Be kind."
    pipeline = (await either.http.get("/_search/pipeline/rag")).json()["rag"]
    assert as_released(pipeline, PIPELINE) == PIPELINE


async def test_an_index_that_the_release_ingested_still_answers(upgraded):
    stack = upgraded.stack
    answer = await stack.client.ask("anew", HOLIDAY, agent="search", index=f"{stack.prefix}-handbook")
    assert "25 days" in answer.response
    assert answer.sources
