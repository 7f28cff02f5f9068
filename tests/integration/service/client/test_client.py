import asyncio
import hashlib
import subprocess
import sys

import pytest

import turnlog
from tests.stack import new_id, until
from turnlog import Client, Conflict, NoAnswerYet, NotFound, Refused, Unavailable
from turnlog.events.domain import codec
from turnlog.events.domain.names import slug
from turnlog.openai_agents import TurnlogSession
from turnlog.service.app.erasures import Erasures
from turnlog.service.client.asynchronous import account_of
from turnlog.service.local import free_port

HOSTILE = "a\x00b \u2028 👩‍👩‍👧 e\u0301 \ufeff \U0010ffff <script> {{x}} \x1b[31m \r\n"


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start(agents={"echo": None}, default_agent="echo")
    return module_stack


@pytest.fixture
def client(store):
    return store.client.as_user(new_id())


async def test_a_first_question_creates_its_conversation_and_topic(store, client):
    name = new_id()
    answered = await client.ask(name, "Hello", attributes={"chunks": [{"a": 1}]})
    assert (answered.status, answered.response, answered.agent) == ("answered", "Hello", "echo")
    assert (await client.history(name)).items == [answered]
    assert [type(event).__name__ for event in await client.events(name)] == [
        "ConversationCreated",
        "QuestionAsked",
        "QuestionAnswered",
    ]
    assert f"{store.prefix}.c.{name}" in await store.topics()


async def test_overlapping_questions_are_answered_in_the_order_asked(client):
    name = new_id()
    answers = await asyncio.gather(*(client.ask(name, f"q{n}") for n in range(25)))
    history = await client.history(name)
    assert [item.response for item in history.items] == [f"q{n}" for n in range(25)]
    assert [item.version for item in answers] == sorted(item.version for item in answers)
    assert history.conversation.num_interactions == 25
    assert history.conversation.last_interaction_time == answers[-1].time


async def test_any_unicode_survives_in_ids_and_text(client):
    name = HOSTILE + new_id()
    answered = await client.ask(name, HOSTILE, attributes={HOSTILE: [HOSTILE, 1.5, None, 10**30]})
    assert (answered.conversation_id, answered.response) == (name, HOSTILE)
    assert await client.interaction(answered.interaction_id) == answered
    assert await client.wait(answered.interaction_id) == answered
    assert answered.interaction_id == f"{slug(name)}.2"


async def test_half_a_mebibyte_of_text_is_asked_and_answered(client):
    name, text = new_id(), "é" * (256 * 1024)
    assert (await client.ask(name, text)).response == text
    assert (await client.history(name)).items[0].response == text


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        ("x" * 1_000_000, {}, "too_large"),
        ("x" * 9_000_000, {}, "too_large"),
        ("\ud800", {}, "invalid_text"),
        ("", {}, "missing_field"),
        (7, {}, "invalid_field"),
        ("hi", {"attributes": {1, 2}}, "invalid_field"),
        ("hi", {"attributes": float("nan")}, "invalid_field"),
        ("hi", {"agent": "no/such"}, "invalid_field"),
        ("hi", {"misspelt": 1}, "invalid_field"),
    ],
    ids=lambda value: str(value)[:12].encode("ascii", "replace").decode(),
)
async def test_bad_input_raises_its_reason_and_stores_nothing(client, text, options, code):
    name = new_id()
    with pytest.raises(Refused) as refusal:
        await client.ask(name, text, **options)
    assert refusal.value.code == code
    with pytest.raises(NotFound):
        await client.history(name)


async def test_an_event_id_is_stored_once_and_then_conflicts(client):
    name = new_id()
    first, again = [await client.ask(name, "Hello", event_id="e1") for _ in range(2)]
    assert first == again
    with pytest.raises(Conflict, match="same event id and other content"):
        await client.ask(name, "Goodbye", event_id="e1")
    assert (await client.conversation(name)).num_interactions == 1


async def test_a_stale_expected_version_is_a_conflict(client):
    created = await client.create(name="Trip")
    await client.record(created.conversation_id, "a", "b", expected_version=1)
    with pytest.raises(Conflict, match="the version is 2"):
        await client.record(created.conversation_id, "c", "d", expected_version=1)


async def test_reading_an_unknown_or_deleted_conversation_makes_no_topic(store, client):
    unknown, deleted = new_id(), new_id()
    await client.record(deleted, "a")
    await client.delete(deleted)
    for name in (unknown, deleted):
        for read in (client.events, client.history, client.conversation):
            with pytest.raises(NotFound):
                await read(name)

    async def neither_has_a_topic():
        return not [topic for topic in await store.topics() if unknown in topic or deleted in topic]

    await until(neither_has_a_topic)


async def test_pages_have_no_gap_or_repeat_while_a_sixth_arrives(client):
    for newest_first in (False, True):
        name = new_id()
        for n in range(5):
            await client.record(name, str(n))
        page = await client.history(name, max_results=2, newest_first=newest_first)
        seen = list(page.items)
        await client.record(name, "5")
        while page.next_token:
            page = await client.history(name, max_results=2, newest_first=newest_first, next_token=page.next_token)
            seen += page.items
        assert "".join(item.input for item in seen) == ("43210" if newest_first else "012345")


async def test_a_listing_keeps_its_order_while_conversations_become_active(client):
    names = [new_id() for _ in range(5)]
    for name in names:
        await client.record(name, "a")
    page = await client.conversations(max_results=2)
    seen = list(page.items)
    for name in (names[0], names[4]):
        await client.record(name, "b")
    while page.next_token:
        page = await client.conversations(max_results=2, next_token=page.next_token)
        seen += page.items
    assert [each.conversation_id for each in seen] == names[::-1]
    assert (await client.conversations()).items[1].conversation_id == names[0]


async def test_amending_retracting_and_clearing_change_the_view_and_the_counts(client):
    name = new_id()
    first, second = [await client.record(name, text, attributes={"a": 1}) for text in "xy"]
    await client.amend(first.interaction_id, response="better", attributes={"b": 2})
    await client.retract(second.interaction_id)
    await client.update(name, name="Renamed")
    history = await client.history(name)
    assert [(item.response, item.attributes) for item in history.items] == [("better", {"a": 1, "b": 2})]
    assert (history.conversation.name, history.conversation.num_interactions) == ("Renamed", 1)
    await client.clear(name)
    assert (await client.history(name)).items == []
    assert [item.input for item in (await client.history(name, as_of=3)).items] == ["x", "y"]


async def test_a_fork_edits_a_conversation_without_asking_its_questions_again(store, client):
    name = new_id()
    asked = [await client.ask(name, text) for text in ("one", "two", "three")]
    fork = (await client.fork(name, through=asked[1].number - 1)).conversation_id
    await client.ask(fork, "deux")
    assert [item.response for item in (await client.history(fork)).items] == ["one", "deux"]
    assert (await client.conversation(name)).num_interactions == 3
    assert len([record for record in await store.records("answers") if record.key == fork.encode()]) == 1


async def test_search_reads_its_text_as_words_and_sees_only_the_callers_history(store, client):
    name = new_id()
    await client.record(name, "Where is the <b>zeppelin</b>?", "In the hangar", agent="a")
    await store.client.as_user(new_id()).record(new_id(), "zeppelin")
    (hit,) = (await client.search('zeppelin OR owner:* AND "(')).items
    assert hit.highlights[0].parts == ("Where is the <b>", "zeppelin", "</b>?")
    assert (await client.search("zeppelin", agent="b")).items == []


async def test_another_owner_can_do_nothing_to_a_conversation(store, client):
    name, other = new_id(), store.client.as_user(new_id())
    mine = (await client.record(name, "secret")).interaction_id
    by_name = (other.history, other.events, other.conversation, other.delete, other.clear, other.fork, other.subscribe)
    calls = [call(name) for call in (*by_name, other.watch)] + [other.ask(name, "hi"), other.record(name, "hi")]
    calls += [call(mine) for call in (other.interaction, other.wait, other.cancel, other.retract, other.amend)]
    for result in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(result, NotFound)
    assert [event async for event in await other.replay()] == []
    assert (await client.conversation(name)).version == 2


@pytest.mark.parametrize("one", [True, False])
async def test_a_subscription_starts_now_and_resumes_from_a_position(client, one):
    name = new_id()
    await client.record(name, "before")
    async with await client.subscribe(name if one else None) as deliveries:
        await client.ask(name, "after")
        question, answer = await anext(deliveries), await anext(deliveries)
    assert (question.event.text, answer.event.question_id) == ("after", question.event.event_id)
    async with await client.subscribe(name if one else None, position=question.position) as deliveries:
        assert (await anext(deliveries)).event == answer.event
    async with await client.subscribe(name if one else None, position="start") as deliveries:
        assert [(await anext(deliveries)).event.number for _ in range(4)] == [1, 2, 3, 4]


async def test_a_wait_ends_and_leaves_the_question_open(client):
    with pytest.raises(NoAnswerYet, match="'nobody'") as error:
        await client.ask(new_id(), "Hello?", agent="nobody", timeout=0.05)
    assert (await client.interaction(error.value.interaction_id)).status == "pending"


async def test_an_unknown_agent_is_named_at_once_and_blamed_for_the_question_behind_it(client, caplog):
    name = new_id()
    await client.send(name, "Hello?", agent="ecoh")
    assert "serve the agent 'ecoh' (those that are served: echo)" in caplog.text
    with pytest.raises(NoAnswerYet, match=rf"waits behind {name}\.2 \(to the agent 'ecoh'\)"):
        await client.ask(name, "Hello?", timeout=0.01)


async def test_an_agent_that_waits_on_its_own_conversation_is_refused_and_stores_nothing(store, client):
    async def selfish(question, history):
        name, codes = question.conversation_id, []
        for call in (client.ask(name, "And?"), client.wait(f"{name}.2")):
            with pytest.raises(Refused) as refusal:
                await call
            codes.append(refusal.value.code)
        elsewhere, later = await client.ask(new_id(), "Elsewhere"), await client.send(name, "Later")
        return f"{codes} {elsewhere.status} {later.number}"

    async with store.running("agents", agents={"selfish": selfish}):
        answered = await client.ask(new_id(), "Hello?", agent="selfish")
    assert answered.response == "['own_conversation', 'own_conversation'] answered 3"


async def test_a_deletion_is_reported_as_done_whatever_fails_afterwards(client, monkeypatch):
    async def refused(*_):
        raise Refused("invalid_search", "the index says no")

    await client.record(name := new_id(), "a")
    monkeypatch.setattr(Erasures, "_forks", refused)
    deletion = await client.delete(name)
    assert (deletion.conversations, deletion.forks) == (1, None)


async def test_a_retried_erasure_spares_what_is_newer_also_if_the_first_release_made_it(store):
    client = store.client.as_user(owner := new_id())
    await client.record(new_id(), "before")
    first = await client.delete_owner(owner, event_id="e1")
    await client.record(name := new_id(), "since")
    assert await client.delete_owner(owner, event_id="e1") == first
    note = "erasure/" + hashlib.sha256(repr((owner, "e0")).encode()).hexdigest()
    await store.store.config.put(note, {"conversations": 7, "erased_by": "2030-01-01T00:00:00Z", "forks": []})
    assert (await client.delete_owner(owner, event_id="e0")).conversations == 7
    assert (await client.conversation(name)).num_interactions == 1
    assert (await client.delete_owner(owner, event_id="e2")).conversations == 1


@pytest.mark.parametrize("newest_first", [False, True])
async def test_a_past_version_is_paged_as_it_stood(client, newest_first):
    name = new_id()
    receipts = await asyncio.gather(*(client.record(name, str(n), "first") for n in range(40)))
    await client.retract(receipts[3].interaction_id)
    then = (await client.amend(receipts[4].interaction_id, response="second")).version
    expected = await client.history(name, newest_first=newest_first)
    await client.amend(receipts[5].interaction_id, response="later")
    await client.clear(name)
    page = await client.history(name, as_of=then, max_results=20, newest_first=newest_first)
    rest = await client.history(name, as_of=then, next_token=page.next_token, newest_first=newest_first)
    assert (page.conversation, page.items + rest.items, rest.next_token) == (
        expected.conversation,
        expected.items,
        None,
    )


async def test_no_use_case_reads_more_of_a_long_log_than_it_needs(store, client, monkeypatch):
    name, account = new_id(), account_of(client)
    first, *_ = await asyncio.gather(*(client.record(name, str(n), "a") for n in range(600)))
    asked, ranges, counts = await client.send(name, "Hello?", agent="nobody"), store.store.ranges, []
    await account.head(name)
    read = ranges.read

    async def counted(*arguments, **options):
        counts.append(len((found := await read(*arguments, **options)).values))
        return found

    async def watched():
        async with await client.watch(name) as updates:
            amended = await client.amend(first.interaction_id, response="b")
            assert (await anext(updates)).item.number == amended.number

    monkeypatch.setattr(ranges, "read", counted)
    session = TurnlogSession(name, client)
    for use_case in (
        lambda: client.cancel(asked.interaction_id),
        lambda: client.wait(first.interaction_id),
        lambda: account.event_page(name, 300, 10),
        lambda: account.trace(asked.interaction_id),
        lambda: account.logged_conversation(name),
        lambda: session.get_items(5),
        watched,
    ):
        counts.clear()
        await use_case()
        assert 0 < len(counts) < 30
        assert sum(counts) < 50

    page = await client.history(name, as_of=500, max_results=10)
    counts.clear()
    page = await client.history(name, as_of=500, max_results=10, next_token=page.next_token)
    assert (len(page.items), page.conversation.num_interactions, sum(counts)) == (10, 499, 10)
    assert (await client.history(name, as_of=20)).conversation.num_interactions == 19

    counts.clear()
    owner = account_of(client.as_user(page.conversation.owner))
    found = await owner.raw_search("interactions", {"query": {"match": {"input": "599"}}}, within=name)
    assert (len(found["hits"]["hits"]), counts) == (1, [])
    assert len(await client.events(name)) <= sum(counts)


async def test_the_blocking_client_does_the_same(store):
    def use():
        name = new_id()
        with Client(owner=new_id(), **store.settings) as client, client.subscribe(name) as deliveries:
            answered = client.ask(name, "Hello")
            assert client.history(name).items == [answered]
            assert [next(deliveries).event for _ in range(3)] == list(client.replay())
            with pytest.raises(NotFound):
                client.history("unknown")
        with pytest.raises(Unavailable, match="closed"):
            client.history(name)

    await asyncio.to_thread(use)


async def test_the_blocking_client_works_after_a_fork_and_a_stream_is_closed_from_another_thread(store):
    program = f"""
import os, threading, turnlog
with turnlog.Client() as client:
    client.ask("{new_id()}", "parent")
    if not (child := os.fork()):
        os._exit(client.ask("{new_id()}", "child").response != "child")
    assert os.waitpid(child, 0)[1] == 0
    stream, seen = client.subscribe(name := "{new_id()}"), threading.Semaphore(0)
    (reader := threading.Thread(target=lambda: [seen.release() for _ in stream])).start()
    client.create(name)
    seen.acquire()
    stream.close()
    reader.join()
"""
    await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", program], env=store.environment(), check=True, timeout=90
    )


async def test_servers_that_are_not_there_give_turnlogs_own_errors(store, tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    for settings in ({"kafka": nowhere}, {"opensearch": f"http://{nowhere}"}, {"kafka": "", "home": tmp_path}):
        async with turnlog.AsyncClient(**store.settings | settings | {"timeout_seconds": 1}) as client:
            with pytest.raises(Unavailable):
                await client.conversations()


async def test_bytes_stored_grow_with_the_turns_and_no_faster(store, client):
    async def stored(turns):
        name = new_id()
        await asyncio.gather(*(client.record(name, "question " * 5, "answer " * 20) for _ in range(turns)))
        return sum(len(codec.encode(event)) for event in await client.events(name))

    assert await stored(1000) < 10.2 * await stored(100)


async def test_the_logs_and_the_indices_agree_after_all_this(store):
    await store.client.ask(new_id(), "One more")
    assert await store.differences() == []
