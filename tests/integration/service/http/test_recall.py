"""Recall through its doors, by words alone, and who is shown what."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.integration.service.http.desk import INTERNAL, ask, caller
from tests.stack import new_id
from turnlog import Client, Source
from turnlog.service.client.asynchronous import account_of


@pytest.fixture
async def ann(desk):
    """A new user over HTTP. Her `client` has the same owner."""
    http = await caller(desk)
    http.client = desk.client.as_user(http.owner)
    return http


async def say(user, *inputs, **fields):
    """Records a new conversation, and gives its turns' ids."""
    name = new_id()
    return [(await user.client.record(name, text, **fields)).interaction_id for text in inputs]


async def recalled(http, q, route="recall", **parameters):
    response = await http.get(f"/v1/{route}", params={"q": q, **parameters})
    assert response.status_code == 200, response.text
    return response.json()["hits"]


def inputs(hits):
    return [hit["interaction"]["input"] for hit in hits]


def around(hit):
    return [hit[side] and hit[side]["input"] for side in ("previous", "next")]


def conversation_of(interaction_id):
    return interaction_id.rpartition(".")[0]


async def test_a_turn_comes_with_its_date_its_neighbours_and_its_conversations_name(desk, ann):
    name = "Reise / nach Köln " + new_id()
    await ann.client.create(name, name="A trip")
    for text in ("Hello", "My loyalty number is LH-4471", "Thanks", "Goodbye"):
        await ask(ann, text, name.replace("/", "%2F"))
    await say(ann, "What is the weather?")
    (hit,) = await recalled(ann, "What were my loyalty numbers?")
    assert (hit["conversation_name"], hit["time"]) == ("A trip", hit["interaction"]["time"])
    assert around(hit) == ["Hello", "Thanks"]
    assert hit["highlights"] == [{"field": "input", "parts": ["My ", "loyalty", " ", "number", " is LH-4471"]}]
    (searched,) = await recalled(ann, "loyalty", "search")
    assert searched.keys() < hit.keys()
    assert (searched["conversation_name"], searched["interaction"]) == ("A trip", hit["interaction"])

    def blocking():
        with Client(owner=ann.owner, **desk.settings) as client:
            return client.recall("4471").items

    assert [each.previous.input for each in await asyncio.to_thread(blocking)] == ["Hello"]
    printed = (await desk.cli("recall", "loyalty", "--owner", ann.owner)).stdout
    assert all(text in printed for text in ("A trip", "> Hello", "LH-4471", "> Thanks"))


async def test_words_said_nearby_count_for_a_turn(ann):
    await say(ann, "We are planning Lisbon", "The hotel is the Avenida")
    await say(ann, "We are planning Oslo", "The hotel is the Bristol")
    hotels = [text for text in inputs(await recalled(ann, "Which hotel in Lisbon?")) if "hotel" in text]
    assert hotels == ["The hotel is the Avenida", "The hotel is the Bristol"]


async def test_other_languages_and_odd_words_are_found(ann):
    asked = {
        "Wir haben zwei Häuser gekauft": "Wo ist das Haus?",
        "Я получил посылку вчера": "Где посылка?",
        "我下个月要去上海出差": "我什么时候去上海？",
        "서울에서 친구를 만났어요": "서울은 어땠어요?",
        "ฉันชอบกินข้าวผัด": "ข้าวผัด",
        "Set user_id to 3.5": "user_id",
        "To be or not to be": "to be",
    }
    for text in asked:
        await say(ann, text)
    assert [inputs(await recalled(ann, query))[:1] for query in asked.values()] == [[text] for text in asked]
    assert (await recalled(ann, "Haus"))[0]["highlights"][0]["parts"][1] == "Häuser"


async def test_any_text_is_only_words_and_what_is_no_query_is_refused(ann):
    await say(ann, "A parcel")
    many = " ".join(f"w{number}" for number in range(390))
    for odd in (
        'input:* OR "(',
        "???",
        "---",
        "\0",
        "1,b;" * 490,
        many,
        "汉字文本搜索测试" * 200,
        "😀" * 900,
        "x" * 1990,
    ):
        assert await recalled(ann, odd) == []
        assert inputs(await recalled(ann, f"{odd} parcel")) == ["A parcel"]
    for bad in (
        {},
        {"q": " "},
        {"q": "x" * 2001},
        {"q": "a", "max_results": 0},
        {"q": "a", "since": "2024-01-01T00:00"},
    ):
        assert (await ann.get("/v1/recall", params=bad)).json()["code"] in ("invalid_field", "missing_field")


async def test_it_can_be_narrowed(ann):
    first, *_ = await say(ann, "tea one", "tea two", "tea three")
    await say(ann, "tea four")
    name, account = conversation_of(first), account_of(ann.client)
    assert len(await recalled(ann, "tea", max_results=2)) == 2
    assert len(await recalled(ann, "tea", conversation_id=name)) == 3
    assert await recalled(ann, "tea", until=(datetime.now(UTC) - timedelta(days=1)).isoformat()) == []
    assert [hit.interaction.input for hit in (await account.recall("tea", exclude=name)).items] == ["tea four"]
    (hit,) = (await account.recall("tea", conversation_id=name, before=3)).items
    assert (hit.interaction.input, hit.next) == ("tea one", None)


async def test_a_fork_does_not_repeat_a_turn(ann):
    (first,) = await say(ann, "I keep bees")
    await ann.client.fork(conversation_of(first))
    await say(ann, "I keep bees")
    assert inputs(await recalled(ann, "bees")) == ["I keep bees"] * 2


async def test_what_is_erased_is_at_once_neither_a_hit_nor_a_neighbour(ann):
    _, retracted, _ = await say(ann, "first", "quince jam", "plum jam")
    cleared, deleted, amended = [(await say(ann, "more", response="quince"))[0] for _ in range(3)]
    assert len(await recalled(ann, "quince")) == 4
    await ann.client.retract(retracted)
    await ann.client.clear(conversation_of(cleared))
    await ann.client.delete(conversation_of(deleted))
    await ann.client.amend(amended, response="pear")
    assert await recalled(ann, "quince") == []
    assert [around(hit) for hit in await recalled(ann, "jam")] == [["first", None]]


async def test_another_owners_turns_neither_show_nor_move_a_score(desk, ann):
    (mine,) = await say(ann, "red kite")
    await say(ann, "red balloon")
    await say(ann, "green kite")
    alone = await recalled(ann, "red kite")
    bob = await caller(desk)
    bob.client = desk.client.as_user(bob.owner)
    await say(bob, *["red"] * 5)
    assert await recalled(ann, "red kite") == alone
    assert await recalled(bob, "kite", conversation_id=conversation_of(mine)) == []
    assert (await bob.get("/v1/recall", params={"q": "kite", "owner": ann.owner})).status_code == 403


async def test_a_withheld_turn_is_no_hit_and_no_neighbour_and_adds_to_no_score(desk, ann):
    removed = Source(index="gone", document_id="1", attributes={"restricted": True})
    kept = Source(index="gone", document_id="2")
    names = [new_id(), new_id()]
    for name, secret in zip(names, ("the zebra merger", "nothing"), strict=True):
        await ann.client.record(name, "Any news?", secret, sources=[removed])
        await ann.client.record(name, "About the merger", "It is public.", sources=[kept])
    assert await recalled(ann, "zebra news") == []
    hits = await recalled(ann, "zebra merger")
    assert [(hit["score"], around(hit)) for hit in hits] == [(1, [None, None])] * 2
    assert len((await desk.client.recall("zebra", owner=ann.owner)).items) == 1


async def test_a_customer_sees_no_inner_workings_and_cannot_search_a_failures_text(desk):
    customer, staff = await caller(desk, role="customer"), await caller(desk, role="staff", serves=["*"])
    name = new_id()
    for text in ("break", "my parcel", "thanks"):
        await ask(customer, text, name)
    (hit,) = await recalled(customer, "parcel")
    assert around(hit) == ["break", "thanks"]
    assert INTERNAL not in str(hit)
    assert await recalled(customer, "ValueError") == await recalled(customer, "ValueError", "search") == []
    (failed,) = await recalled(staff, "ValueError", "search", owner=customer.owner)
    assert (failed["interaction"]["input"], failed["highlights"][0]["field"]) == ("break", "error")


async def test_staff_recall_from_those_whom_they_serve_and_it_is_recorded(desk):
    staff, word = await caller(desk, role="staff", serves=["north"]), new_id()[2:]
    served, other = await caller(desk, "north", role="customer"), await caller(desk, "south", role="customer")
    moved = await caller(desk, "south", owner=served.owner, role="customer")
    for http, text in ((served, "north"), (other, "south"), (moved, "moved")):
        await ask(http, f"{text} {word}")
    assert inputs(await recalled(staff, word)) == [f"north {word}"]
    accesses = (await desk.client.accesses(staff=staff.owner)).items
    assert [(each.action, each.owner) for each in accesses] == [("recall", served.owner)]
