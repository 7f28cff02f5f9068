"""`react`, with a scripted model."""

import asyncio

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import question, turn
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
