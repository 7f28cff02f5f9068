"""A user's own agent that pauses, and the LangGraph example."""

import asyncio
from contextlib import suppress

import pytest

from tests.stack import ROOT
from tests.unit.agents.planner.kit import question
from turnlog import Conflict, Misconfigured, Refused
from turnlog.service.app.references import load
from turnlog.testing import Dialogue


async def test_an_agent_is_called_again_from_the_top_and_its_pauses_return_in_order():
    paid = []

    async def clerk(question, history):
        yield "One moment. "
        while not (order := await question.ask_back("Which order?")).startswith("W"):
            pass
        with suppress(Exception):
            if await question.approval("refund", {"order": order}, text="Asking."):
                await question.once("refund", paid.append, order)
        yield f"{question.text}, {await question.ask_back('More?')}, {len(history)}"

    dialogue = Dialogue(clerk)
    said = [(await dialogue.ask(text)).response for text in ("A refund", "the red one", "W1")]
    assert (said, paid) == (["Which order?", "Which order?", "Asking."], [])
    assert (await dialogue.decide("approve")).flags == ("awaiting_input",)
    assert ((await dialogue.ask("no")).response, paid) == ("One moment. A refund, no, 0", ["W1"])
    with pytest.raises(Refused, match="no approval is pending"):
        await dialogue.decide("approve")


async def test_a_decision_is_for_its_exact_arguments_and_a_rejection_is_false():
    amounts = [True, True, 1]

    async def fickle(question, history):
        async with asyncio.TaskGroup() as tasks:
            deciding = tasks.create_task(question.approval("pay", {"amount": amounts.pop()}))
        return "yes" if deciding.result() else deciding.result().reason

    dialogue = Dialogue(fickle)
    await dialogue.ask("Pay")
    assert (await dialogue.decide("approve")).flags == ("awaiting_approval",)
    assert (await dialogue.decide("reject", reason="no")).response == "no"


async def test_once_does_not_repeat_work_that_raised_or_was_interrupted():
    asked, began = question(), asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        await asked.once("divide", divmod, 1, 0)
    first = asyncio.create_task(asked.once("hang", hang))
    await began.wait()
    first.cancel()
    for name, cause in (("divide", "raised ZeroDivisionError"), ("hang", "outcome is unknown")):
        with pytest.raises(Conflict, match=cause):
            await asked.once(name, pytest.fail)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"decider": "boss"}, "decider"), ({"expires_in": 0}, "expires_in"), ({"arguments": {"a": object()}}, "JSON")],
)
async def test_a_bad_request_names_its_cause(fields, cause):
    with pytest.raises(Misconfigured, match=cause):
        await question().approval("pay", **fields)


@pytest.fixture
def new_saver():
    return pytest.importorskip("langgraph.checkpoint.memory").InMemorySaver


@pytest.fixture
def example(new_saver):
    return load(f"{ROOT}/examples/langgraph_agent.py")


@pytest.mark.parametrize(
    ("decision", "said"), [("approve", "W1 is refunded."), ("reject", "W1 cannot be refunded. Old")]
)
async def test_a_graphs_interrupts_are_pauses_and_its_thread_goes_when_it_ends(example, new_saver, decision, said):
    saver = new_saver()

    def in_a_new_process(question, history):
        return example.as_agent(example.builder.compile(checkpointer=saver))(question, history)

    dialogue = Dialogue(in_a_new_process)
    asking, waiting = await dialogue.ask("A refund, please"), await dialogue.ask("W1")
    assert (asking.response, asking.flags) == ("Which order?", ("awaiting_input",))
    assert waiting.details["pause"]["calls"][0]["arguments"] == {"order": "W1"}
    assert (await dialogue.decide(decision, reason="Old")).response == said
    assert list(saver.list(None)) == []


@pytest.mark.parametrize("has_saver", [True, False])
async def test_a_graph_whose_checkpoint_is_lost_fails_and_says_so(example, new_saver, has_saver):
    def forgetful(question, history):
        graph = example.builder.compile(checkpointer=new_saver() if has_saver else None)
        return example.as_agent(graph)(question, history)

    dialogue = Dialogue(forgetful)
    await dialogue.ask("A refund, please")
    assert "checkpoint is gone" in (await dialogue.ask("W1")).error


async def test_an_interrupt_of_an_unknown_form_is_not_put_to_the_customer(example, new_saver):
    def refund(state):
        example.interrupt({"action": "refund", "account": "hunter2"})

    builder = example.StateGraph(example.MessagesState).add_node(refund).add_edge(example.START, "refund")
    item = await Dialogue(example.as_agent(builder.compile(checkpointer=new_saver()))).ask("A refund, please")
    assert (item.status, item.response) == ("failed", "")
    assert "interrupt() takes" in item.error
