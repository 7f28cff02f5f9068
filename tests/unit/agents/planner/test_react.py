"""`react`, with a scripted model."""

import asyncio

import pytest

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import question, turn
from turnlog.agents.models import ModelFailed
from turnlog.agents.tools import tool


def results(seen):
    return [message["content"] for message in seen.messages if message["role"] == "tool"]


async def test_the_calls_of_one_reply_run_together_and_text_beside_them_is_no_part_of_the_answer(bench):
    both = asyncio.Barrier(2)

    @tool(read_only=True, name="rooms.meet", timeout=5, retries=0)
    async def meet(name: str):
        await both.wait()
        return f"met {name}"

    script = [Say("Let me see.", calls=[("rooms_meet", {"name": name}) for name in ("ann", "bob")]), "Both."]
    answer = await bench.ask(bench.agent([meet], kind="react"), script)
    assert results(bench.server.requests[1]) == ['"met ann"', '"met bob"']
    assert (answer.text, bench.fragments) == ("Both.", ["Both."])
    assert (answer.usage["model_calls"], answer.usage["tool_calls"]) == (2, 2)


async def test_streamed_calls_with_one_index_are_told_apart_by_id(bench, office, ran):
    calls = [
        {"index": 0, "id": name, "function": {"name": "look_up", "arguments": f'{{"name": "{name}"}}'}}
        for name in ("ann", "bob")
    ]
    script = [Say(deltas=[{"tool_calls": [call]} for call in calls]), "Ok"]
    await bench.ask(bench.agent(office, kind="react"), script)
    assert ran == ["ann", "bob"]


async def test_a_bad_call_gets_its_error_as_its_result(bench, office, ran):
    calls = [("look_op", {}), ("look_up", '{"name": '), ("look_up", {"who": "ann"})]
    await bench.ask(bench.agent(office, kind="react"), [Say(calls=calls), "Sorry."])
    reasons = ["did you mean look_up?", "must be one JSON object", "there is no argument 'who'"]
    assert all(reason in result for reason, result in zip(reasons, results(bench.server.requests[1]), strict=True))
    assert ran == []


async def test_a_model_that_loops_repeats_no_write_and_is_stopped_and_flagged(bench, office, ran):
    def script(seen):
        return Say(calls=[("send", {"text": "hi"})]) if "tools" in seen.body else "I sent it."

    answer = await bench.ask(bench.agent(office, kind="react", limits={"rounds": 3}), script)
    assert (ran, answer.flags, answer.text) == (["sent hi"], ("out_of_plans",), "I sent it.")
    assert "was not run again" in results(bench.server.requests[-1])[-1]


async def test_neither_a_history_limit_nor_a_small_context_parts_a_call_from_its_result(bench, office):
    bench.models = bench.server.models(reasoning="none", context_tokens=1500, max_output_tokens=100)
    script = [*(Say(calls=[("look_up", {"name": f"{n}{side}" * 100}) for side in "ab"]) for n in range(6)), "Ok"]
    history = [turn(f"question {n}", f"answer {n}") for n in range(1, 13)]
    answer = await bench.ask(bench.agent(office, kind="react", history=2), script, question("Last"), history)
    first, last = bench.server.requests[0], bench.server.requests[-1]
    assert [m["content"] for m in first.messages if m["role"] == "user"] == ["question 11", "question 12", "Last"]
    for seen in bench.server.requests:
        called = [call["id"] for message in seen.messages for call in message.get("tool_calls", ())]
        assert called == [message["tool_call_id"] for message in seen.messages if message["role"] == "tool"]
    assert 0 < len(results(last)) < 12
    assert "prompt_trimmed" in answer.flags


SIGNATURE = {"google": {"thought_signature": "c2ln"}}
SIGNED_CALL = {"id": "a", "function": {"name": "send", "arguments": '{"text": "hi"}'}, "extra_content": SIGNATURE}
REASONED = Say(
    deltas=[{"reasoning_content": "I should "}, {"reasoning_content": "send."}, {"tool_calls": [SIGNED_CALL]}]
)


async def test_reasoning_and_signatures_go_back_with_the_results_even_after_a_crash(bench, office, ran):
    asked = question()
    with pytest.raises(ModelFailed):
        await bench.ask(bench.agent(office, kind="react"), [REASONED], asked)
    before_the_crash = bench.server.requests[1].messages[-2]
    answer = await bench.ask(bench.agent(office, kind="react"), ["Sent."], asked)
    [after_it] = bench.server.requests
    assert after_it.messages[-2] == before_the_crash
    assert before_the_crash["reasoning_content"] == "I should send."
    assert before_the_crash["tool_calls"][0]["extra_content"] == SIGNATURE
    assert (answer.text, ran) == ("Sent.", ["sent hi"])


async def test_reasoning_is_left_out_for_an_endpoint_that_will_not_take_it_back(bench, office):
    script = [REASONED, Say(status=400, error="property 'reasoning_content' is unsupported"), "Sent."]
    assert (await bench.ask(bench.agent(office, kind="react"), script)).text == "Sent."
    assert "reasoning_content" not in bench.server.requests[-1].messages[-2]


@pytest.mark.parametrize(
    "written",
    [
        '{"name": "look_up", "arguments": {"name": "ann"}}',
        '```json\n{"name": "look_up",' + " " * 300 + '"parameters": {"name": "ann"}}\n```',
        '<tool_call>\n{"name": "look_up", "arguments": "{\\"name\\": \\"ann\\"}"}\n</tool_call>',
        '[TOOL_CALLS][{"type": "function", "function": {"name": "look_up", "arguments": {"name": "ann"}}}]',
        '<function=look_up>{"name": "ann"}</function>',
    ],
)
async def test_a_call_written_as_text_is_run(bench, office, ran, written):
    answer = await bench.ask(bench.agent(office, kind="react"), [written, "In her room."])
    assert (ran, answer.flags, "".join(bench.fragments)) == (["ann"], (), "In her room.")


@pytest.mark.parametrize(
    ("written", "flags"),
    [
        ('I would call {"name": "send", "arguments": {"text": "hi"}} for that.', ("tool_call_not_run",)),
        ('{"name": "send", "arguments": {"text": "h', ("tool_call_not_run",)),
        ('{"name": "Ann", "room": 4}', ()),
    ],
)
async def test_a_call_amid_prose_or_broken_is_flagged_and_other_json_is_an_answer(bench, office, ran, written, flags):
    answer = await bench.ask(bench.agent(office, kind="react"), [written])
    assert (ran, answer.text, answer.flags) == ([], written, flags)
