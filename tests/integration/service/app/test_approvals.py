"""Approvals through each door, on real servers. Only the model is scripted."""

import asyncio
import json

import pytest

from tests.integration.service.http.sse import messages, next_of
from tests.scripted_model import ScriptedModel
from tests.stack import new_id, until
from tests.unit.agents.planner.kit import ACCEPT, Bench, plan, role_of, step
from turnlog import Caller, Conflict, NotFound, Refused, tool
from turnlog.events.domain import codec
from turnlog.service.app.keys import Keys

PAID = []


@tool(approval=True)
async def refund(order: str, caller: Caller) -> str:
    """Pay an order back."""
    PAID.append((caller.conversation_id, order))
    return "paid"


async def clerk(question, history):
    decision = await question.approval("refund", {"order": question.text}, **question.options)
    if not decision:
        return f"{decision.decided_by} said no: {decision.reason}"
    await question.once("refund", PAID.append, (question.conversation_id, question.text))
    return f"Refunded {question.text}"


async def asker(question, history):
    order = await question.ask_back("Which order?")
    return f"{question.text}: {order}, {await question.ask_back('Why?')}, after {[each.input for each in history]}"


def script(seen):
    replies = {"planner": plan(step("pay", "refund", order="W1")), "solver": ACCEPT}
    return replies.get(role_of(seen), "It is paid back.")


def paid(conversation_id):
    return [order for name, order in PAID if name == conversation_id]


@pytest.fixture(scope="module")
async def desk(module_stack):
    async with ScriptedModel() as model:
        model.script = script
        agents = {"clerk": clerk, "asker": asker, "shop": Bench(model).agent([refund])}
        await module_stack.start(agents=agents, default_agent="clerk")
        module_stack.url = await module_stack.serve(auth="keys")
        yield module_stack


async def signed_in(desk, name, role="user", groups=(), **rights):
    key, _ = await Keys(desk.store.config).create(name, groups, role=role, **rights)
    return await desk.http(desk.url, key)


async def paused(desk, order="W1", groups=(), **options):
    return await desk.client.as_user(new_id(), groups).ask(new_id(), order, options=options)


async def test_a_planners_write_waits_for_staff_and_runs_once_when_two_approve_at_once(desk):
    ann, name = await signed_in(desk, new_id()), new_id()
    sam, sue = [await signed_in(desk, each, "staff", serves=["*"]) for each in ("sam", "sue")]
    question = {"text": "Refund W1", "agent": "shop", "wait": True}
    asked = (await ann.post(f"/v1/conversations/{name}/questions", json=question)).json()
    assert (asked["status"], asked["flags"], paid(name)) == ("answered", ["awaiting_approval"], [])

    (listed,) = (await sam.get("/v1/approvals", params={"conversation_id": name})).json()["approvals"]
    assert [(call["tool"], call["arguments"]) for call in listed["calls"]] == [("refund", {"order": "W1"})]
    path, approve = f"/v1/approvals/{listed['approval_id']}", {"decision": "approve"}
    assert (await ann.post(path, json=approve)).status_code == 403
    replies = await asyncio.gather(sam.post(path, json=approve), sue.post(path, json=approve))
    won, lost = sorted(replies, key=lambda reply: reply.status_code)
    assert (won.status_code, lost.status_code, lost.json()["detail"]) == (200, 409, "the approval was already approved")

    assert (await desk.client.wait(won.json()["resumed_as"])).response == "It is paid back."
    assert paid(name) == ["W1"]
    first, second = await desk.history(name)
    assert (first.input, second.input) == ("Refund W1", "")
    assert first.approval.decided_by == ("sam" if won is replies[0] else "sue")
    assert (await sam.get("/v1/approvals", params={"conversation_id": name})).json()["approvals"] == []
    assert await desk.differences() == []


async def test_each_role_sees_and_decides_only_its_own(desk):
    group = new_id()
    for_staff, for_customer = await paused(desk, groups=[group]), await paused(desk, decider="customer")
    local, other = [await signed_in(desk, new_id(), "staff", serves=[each]) for each in (group, "elsewhere")]
    anywhere = await signed_in(desk, new_id(), "staff", serves=["*"])
    owner, confirmer = [await signed_in(desk, each.owner, "customer") for each in (for_staff, for_customer)]

    async def listed(http):
        page = (await http.get("/v1/approvals", params={"max_results": 1})).json()
        return [each["approval_id"] for each in page["approvals"]]

    async def approves(http, asked):
        return (await http.post(f"/v1/approvals/{asked.interaction_id}", json={"decision": "approve"})).status_code

    seen = [await listed(each) for each in (local, other, owner, confirmer)]
    assert seen == [[for_staff.interaction_id], [], [], [for_customer.interaction_id]]
    assert (await owner.get(f"/v1/approvals/{for_staff.interaction_id}")).status_code == 403
    assert [await approves(each, for_staff) for each in (other, confirmer, owner, local)] == [404, 404, 403, 200]
    assert [await approves(each, for_customer) for each in (owner, anywhere, confirmer)] == [404, 403, 200]


async def test_a_customer_sees_how_staff_decided_and_not_who_or_on_what(desk):
    asked = await paused(desk, "Refund it")
    await desk.client.wait(
        (await desk.client.decide(asked.interaction_id, "approve", reason="x", actor="sam")).resumed_as
    )
    customer, path = await signed_in(desk, asked.owner, "customer"), f"/v1/conversations/{asked.conversation_id}"
    first, second = (await customer.get(f"{path}/interactions")).json()["interactions"]
    shown = [first["approval"][name] for name in ("status", "resumed_as", "decided_by", "reason")]
    assert (shown, first["details"]) == (["approved", second["interaction_id"], None, ""], None)
    async with customer.stream("GET", f"{path}/stream?after=0") as response:
        decided = await next_of(messages(response), "decision")
    assert (decided["decision"], {"actor", "reason"} & decided.keys()) == ("approve", set())


async def test_a_customer_may_reply_to_an_agent_that_they_may_not_ask(desk):
    owner, name = new_id(), new_id()
    customer, path = await signed_in(desk, owner, "customer"), f"/v1/conversations/{name}/questions"
    await desk.client.as_user(owner).ask(name, "A return", agent="asker")

    async def say(text, key, **more):
        return await customer.post(path, json={"text": text, "wait": True} | more, headers={"Idempotency-Key": key})

    assert (await say("W1", "turnlog-1")).status_code == 403
    assert (await say("W1", "a", agent="shop")).status_code == 403
    replies = [(await say(text, key)).json()["response"] for text, key in (("W1", "a"), ("Big", "b"), ("Big", "b"))]
    assert replies == ["Why?", *["A return: W1, Big, after []"] * 2]
    assert (await say("And now?", "c")).status_code == 403


async def test_a_retry_of_a_decision_is_harmless_and_bad_ones_name_their_cause(desk):
    asked, client = await paused(desk), desk.client
    with pytest.raises(Refused, match="decision must be one of approve, reject"):
        await client.decide(asked.interaction_id, "yes")
    with pytest.raises(Refused, match="status must be one of"):
        await client.approvals(status="open")
    with pytest.raises(Refused, match="staff key"):
        await client.as_user(asked.owner).decide(asked.interaction_id, "approve")
    first, again = [
        await client.decide(asked.interaction_id, "reject", reason="too late", actor="sam", event_id="d") for _ in "12"
    ]
    assert first == again
    assert (await client.wait(first.resumed_as)).response == "sam said no: too late"
    with pytest.raises(NotFound, match="asked for none"):
        await client.decide(first.resumed_as, "approve")
    assert paid(asked.conversation_id) == []


async def test_an_approval_that_expired_was_cancelled_or_is_a_copy_cannot_be_decided(desk):
    client, expired = desk.client, await paused(desk, expires_in=0.01)
    cancelled, original = await paused(desk), await paused(desk)
    await client.cancel(cancelled.interaction_id)
    copy = (await desk.history((await client.fork(original.conversation_id)).conversation_id))[0]
    await until(lambda: _has_status(client, expired, "expired"))
    for asked, status in ((expired, "expired"), (cancelled, "cancelled"), (copy, "copied")):
        with pytest.raises(Conflict, match=status.replace("copied", "a copy")):
            await client.decide(asked.interaction_id, "approve")
        assert (await client.approvals(conversation_id=asked.conversation_id)).items == []
        assert await _has_status(client, asked, status)


async def _has_status(client, asked, status):
    return (await client.approvals(status=status, conversation_id=asked.conversation_id)).items


async def test_the_listing_is_paged_oldest_first(desk):
    owner, name = desk.client.as_user(new_id()), new_id()
    asked = [(await owner.ask(name, order)).interaction_id for order in "abc"]
    first = await owner.approvals(max_results=2)
    second = await owner.approvals(next_token=first.next_token)
    assert ([each.approval_id for each in first.items + second.items], second.next_token) == (asked, None)


async def test_the_customers_next_messages_are_the_replies(desk):
    name = new_id()
    await desk.client.record(name, "Hello", "Hello")
    first = await desk.client.ask(name, "A return", agent="asker")
    assert (first.response, first.flags) == ("Which order?", ("awaiting_input",))
    replies = [await desk.client.ask(name, text, event_id=text) for text in ("W1", "W1", "Too small")]
    assert [each.response for each in replies] == ["Why?", "Why?", "A return: W1, Too small, after ['Hello']"]


async def test_a_decision_comes_through_the_inbox_and_the_command_line_and_survives_a_backup(desk, tmp_path):
    name, owner = new_id(), desk.client.as_user(new_id())
    first, second, third = [(await owner.ask(name, order)).interaction_id for order in ("W1", "W2", "W3")]
    decision = {"type": "decision", "conversation_id": name, "approval_id": first, "decision": "approve"}
    await desk.produce(decision | {"actor": "sam"}, name.encode())
    await until(lambda: paid(name))
    listed = (await desk.cli("approvals", name)).stdout
    assert (first in listed, second in listed, 'refund {"order": "W2"}' in listed) == (False, True, True)
    decided, answer = await desk.cli_json("approve", second, "--by", "sue", "--wait")
    assert (decided["decided_by"], answer["response"], paid(name)) == ("sue", "Refunded W2", ["W1", "W2"])
    await owner.cancel(third)
    await owner.ask(name, "W4")

    restored, file = new_id(), tmp_path / "backup.jsonl"
    events = [json.dumps(codec.to_json(event)).replace(name, restored) for event in await owner.events(name)]
    file.write_text("\n".join(events))
    await desk.cli("import", str(file))
    copies = (await desk.client.approvals(status="all", conversation_id=restored)).items
    expected = [("approved", "sam"), ("approved", "sue"), ("cancelled", None), ("copied", None)]
    assert ([(each.status, each.decided_by) for each in copies], paid(restored)) == (expected, [])
