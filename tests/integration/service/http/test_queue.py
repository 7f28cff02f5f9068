"""The queue for people, and assistants that hand off, through the doors."""

import asyncio

import pytest

from tests.integration.service.http.desk import caller
from tests.integration.service.http.sse import messages
from tests.scripted_model import Say, ScriptedModel
from tests.stack import ROOT, new_id, until
from turnlog import Conflict, Handoff, NoAnswerYet, Refused
from turnlog.agents.documents.ingest import ingest
from turnlog.openai_agents import TurnlogSession

NOTE = "Sounds cross."


async def triage(question, history):
    return Handoff("human", NOTE) if "person" in question.text and not question.handoffs else "Hello."


@pytest.fixture(scope="module")
async def desk(module_stack):
    stack = module_stack
    stack.model = await stack.exit.enter_async_context(ScriptedModel())
    stack.settings |= {
        "index": f"{stack.prefix}-handbook",
        "model_url": stack.model.url,
        "model": "scripted",
        "default_agent": "triage",
        "customer_agents": ["triage"],
        "assistants": {"front": {"kind": "react", "delegates": ["search"]}, "search": {"handoffs": ["human"]}},
    }
    handbook = ROOT / "service/turnlog/service/starters/docs/handbook"
    await ingest(stack.opensearch, stack.prefix, handbook, stack.settings["index"])
    await stack.start(agents={"triage": triage} | dict.fromkeys(("front", "search", "chat", "echo")))
    stack.url = await stack.serve(auth="keys")
    return stack


async def tickets(staff, **query):
    return (await staff.get("/v1/queue", params=query)).raise_for_status().json()["tickets"]


async def waiting(desk, customer, *texts):
    """A new conversation whose first message has been handed to people."""
    name = new_id()
    for text in ("a person, please.", *texts):
        (await customer.post(f"/v1/conversations/{name}/questions", json={"text": text})).raise_for_status()

    async def is_with_people():
        return (await desk.client.conversation(name)).assigned_agent == "human"

    await until(is_with_people)
    return name


async def test_staff_claim_answer_several_messages_at_once_speak_unprompted_and_hand_back(desk):
    group = new_id()
    ann = await caller(desk, group, role="customer")
    staff = [await caller(desk, group, role="staff") for _ in range(2)]
    name = await waiting(desk, ann, "Hello?", "Anyone?")
    path = f"/v1/queue/{name}"
    (ticket,) = await tickets(staff[0])
    assert (ticket["owner"], ticket["handed_by"], ticket["note"]) == (ann.owner, "triage", NOTE)
    assert [message["text"] for message in ticket["waiting"]] == ["a person, please.", "Hello?", "Anyone?"]

    claims = [reply.status_code for reply in await asyncio.gather(*(each.post(f"{path}/claim") for each in staff))]
    assert sorted(claims) == [200, 409]
    sam, kim = staff if claims[0] == 200 else staff[::-1]
    for action in ("reply", "release", "hand-back"):
        refusal = await kim.post(f"{path}/{action}", json={"text": "Me too."} if action == "reply" else {})
        assert (refusal.json()["code"], sam.owner in refusal.json()["detail"]) == ("already_claimed", True)

    reply = {
        "json": {"text": "I am here.", "through": ticket["waiting"][1]["number"]},
        "headers": {"Idempotency-Key": "k"},
    }
    assert (await sam.post(f"{path}/reply", **reply)).json() == (await sam.post(f"{path}/reply", **reply)).json()
    assert (await sam.get(path)).json()["num_waiting"] == 1
    for text in ("Yes.", "It is on its way."):
        await sam.post(f"{path}/reply", json={"text": text})
    assert await tickets(kim) == []
    assert [each["claimed_by"] for each in await tickets(kim, held=True)] == [sam.owner]

    await ann.post(f"/v1/conversations/{name}/questions", json={"text": "Thanks."})
    assert (await kim.post(f"{path}/hand-back", json={"force": True})).json()["notice"] is None
    assert (await sam.post(f"{path}/hand-back")).json()["code"] == "handed_off"
    await ann.post(f"/v1/conversations/{name}/questions", json={"text": "Bye.", "wait": True})
    items = (await ann.get(f"/v1/conversations/{name}/interactions")).json()["interactions"]
    assert [(item["input"], item["agent"], item["response"], item["flags"]) for item in items] == [
        ("a person, please.", "human", "", ["answered_below"]),
        ("Hello?", "human", "I am here.", []),
        ("Anyone?", "human", "Yes.", []),
        ("", "human", "It is on its way.", []),
        ("Thanks.", "triage", "Hello.", []),
        ("Bye.", "triage", "Hello.", []),
    ]
    assert await tickets(kim, held=True) == []
    assert {event.actor for event in await desk.client.events(name) if getattr(event, "text", "") == "Yes."} == {
        sam.owner
    }
    actions = {each.action for each in (await desk.client.accesses(conversation_id=name)).items}
    assert actions >= {"list queue", "claim", "reply", "hand back"}
    assert await desk.differences() == []

    streamed = []
    async with ann.stream("GET", f"/v1/conversations/{name}/stream?after=0") as response:
        async for event in messages(response):
            streamed.append(event)
            if event.get("text") == "Bye.":
                break
    assert "human" in [event["to"] for event in streamed if event["type"] == "handoff"]
    assert not any(hidden in str(streamed) for hidden in (NOTE, sam.owner))


async def test_the_queue_is_paged_by_longest_wait_and_loses_what_is_cancelled_deleted_or_not_served(desk):
    group = new_id()
    ann, sam = await caller(desk, group, role="customer"), await caller(desk, group, role="staff")
    foreign = await waiting(desk, await caller(desk, new_id(), role="customer"))
    names = [await waiting(desk, ann) for _ in range(3)]
    for held, order in ((False, names), (True, names[::-1])):
        first = (await sam.get("/v1/queue", params={"max_results": 2, "held": held})).json()
        rest = await tickets(sam, next_token=first["next_token"], held=held)
        assert [ticket["conversation_id"] for ticket in first["tickets"] + rest] == order
    assert (await sam.post(f"/v1/queue/{foreign}/claim")).status_code == 404
    await ann.post(f"/v1/interactions/{names[0]}.2/cancel")
    assert (await desk.client.wait(f"{names[0]}.2")).status == "cancelled"
    await ann.delete(f"/v1/conversations/{names[1]}")
    assert [ticket["conversation_id"] for ticket in await tickets(sam)] == names[2:]
    assert not (await desk.cli_json("status"))[0]["agents"]["human"]["unserved"]


async def test_the_client_takes_over_and_is_told_why_a_request_is_bad(desk):
    client, ann, name = desk.client, desk.client.as_user(new_id()), new_id()
    await ann.ask(name, "hi", agent="echo")
    with pytest.raises(Conflict, match="not with people"):
        await client.release(name)
    await client.claim(name, actor="sam")
    with pytest.raises(NoAnswerYet, match="waits for a person") as late:
        await ann.ask(name, "still there?", agent="echo", timeout=0)
    for bad, reason in [
        (ann.queue(), "staff key"),
        (ann.reply(name, "90% off"), "staff key"),
        (client.reply(name, " ", actor="sam"), "text is empty"),
        (client.reply(name, "x" * 10**6, actor="sam"), "too large"),
        (client.hand_back(name, "two words", actor="sam"), "1 to 64 letters"),
        (client.hand_back(name, "human", actor="sam"), "release it"),
        (client.claim(new_id()), "no such conversation"),
    ]:
        with pytest.raises(Refused, match=reason):
            await bad
    await client.release(name, actor="sam")
    for _ in range(2):
        await client.hand_back(name, actor="kim", event_id="back")
    item = await ann.wait(late.value.interaction_id)
    assert (item.agent, item.response) == ("echo", "still there?")


async def test_a_configured_assistant_delegates_to_search_and_search_hands_off_when_it_finds_nothing(desk):
    ask = Say(calls=[("ask_search", {"question": "How long is parental leave?"})])
    desk.model.script = [ask, "Long. [1]", "It is long. [1]", Say(calls=[("transfer_to_human", {})])]
    item = await desk.client.ask(new_id(), "Leave?", agent="front")
    assert (item.agent, item.response, "leave" in item.sources[0].document_id) == ("front", "It is long. [1]", True)
    (trace,) = await desk.cli_json("trace", item.interaction_id)
    assert [(plan["agent"], plan["steps"][0]["name"]) for plan in trace["plans"]] == [("front", "ask_search")]
    asked = await desk.client.send(new_id(), "xylophone", agent="search")

    async def is_with_people():
        return (await desk.client.interaction(asked.interaction_id)).agent == "human"

    await until(is_with_people)


async def test_a_model_sees_a_sessions_items_and_what_staff_said_unprompted(desk):
    session = TurnlogSession(new_id(), desk.client)
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "I will ask."}]}
    await session.add_items([{"role": "user", "content": "Refund?"}, {"type": "function_call", "name": "f"}, said])
    await desk.client.reply(session.session_id, "Your refund was approved.")
    desk.model.script = ["Tomorrow."]
    await desk.client.ask(session.session_id, "When?", agent="chat")
    assert [(message["role"], message["content"]) for message in desk.model.requests[-1].messages[1:]] == [
        ("user", "Refund?"),
        ("assistant", "I will ask.\n\nYour refund was approved."),
        ("user", "When?"),
    ]
