"""Configured assistants that hand off and delegate, with a scripted model."""

import pytest

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import ACCEPT, plan, question, step
from turnlog import Answer, CannotAnswer, Handoff, Misconfigured, QuestionHandedOff, Source, StepRecorded
from turnlog.agents.calling import UnstoredJournal
from turnlog.agents.chat import ChatAgent
from turnlog.agents.handoffs.team import team_of
from turnlog.agents.prompts import Templates
from turnlog.events.domain.routes import DELEGATION
from turnlog.service.app.customers import shown_interaction
from turnlog.service.app.tool_agents import tool_agent
from turnlog.service.settings import Settings, load_settings
from turnlog.testing import Dialogue

KINDS = ["chat", "react", "planner"]
PAY_SCALE = Source(index="staff", document_id="pay", text="Secret.")


def assistant(bench, kind, tools=()):
    own = {"kind": kind, "handoffs": ["billing", "human"], "delegates": {"stock": "Knows the shelves."}}
    assistants = Settings(assistants={"front": own, "billing": {"description": "Invoices."}}).assistants
    team = team_of("front", assistants)
    if kind == "chat":
        return ChatAgent(assistants["front"], bench.models, Templates(), team)
    agent = tool_agent(assistants["front"], bench.models, Templates(), team=team)
    agent._toolbox._own |= {each.name: each for each in tools}
    return agent


def calling(kind, *calls):
    """What the model says to make these calls, and then to have their results accepted."""
    if kind == "planner":
        return [plan(*(step(f"s{n}", name, **arguments) for n, (name, arguments) in enumerate(calls))), ACCEPT]
    return [Say(calls=calls)]


def handed(agent, to, number=9, **fields):
    return QuestionHandedOff(conversation_id="c1", question_id="q1", agent=agent, to=to, number=number, **fields)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_model_is_told_of_its_colleagues_and_hands_off_with_one_call(bench, kind):
    script = calling(kind, ("transfer_to_billing", {"note": "Invoice 7."}))
    handoff = await bench.ask(assistant(bench, kind), script)
    assert (type(handoff), handoff.to, handoff.note) == (Handoff, "billing", "Invoice 7.")
    (seen,) = bench.server.requests
    assert all(told in str(seen.body) for told in ("Invoices.", "Knows the shelves.", "transfer_to_human"))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_delegates_answer_reaches_the_model_and_its_sources_the_answer(bench, kind):
    async def stock(question, history):
        return Answer(text=f"Three {question.text} [1]", sources=(PAY_SCALE,))

    bench.server.script = [*calling(kind, ("ask_stock", {"question": "hats"})), "We have some."]
    item = await Dialogue(assistant(bench, kind), delegates={"stock": stock}).ask("Any hats?")
    assert (item.response, [source.document_id for source in item.sources]) == ("We have some.", ["pay"])
    assert shown_interaction(item).sources == ()
    assert "Three hats" in bench.server.requests[-1].last
    assert item.usage["model_calls"] == len(bench.server.requests)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_model_is_told_that_a_delegate_failed_and_not_its_exception(bench, kind):
    async def stock(question, history):
        raise CannotAnswer("postgres://shop:hunter2@db is down", "no_database")

    bench.server.script = [*calling(kind, ("ask_stock", {"question": "hats"})), "I cannot say."]
    assert (await Dialogue(assistant(bench, kind), delegates={"stock": stock}).ask("Any?")).response == "I cannot say."
    assert "no_database" in bench.server.requests[-1].text
    assert "hunter2" not in bench.server.requests[-1].text


@pytest.mark.parametrize("kind", KINDS)
async def test_the_next_agent_reads_the_note_and_inherits_its_sources_and_a_delegate_cannot_hand_off(bench, kind):
    script = [*(calling(kind) if kind == "planner" else ()), "Yes."]
    asked = question(agent="front", handoffs=(handed("triage", "front", note="In a hurry.", sources=(PAY_SCALE,)),))
    answer = await bench.ask(assistant(bench, kind), script, asked)
    assert "In a hurry." in bench.server.requests[-1].system
    assert [(source.document_id, source.text) for source in answer.sources] == [("pay", "")]
    await bench.ask(assistant(bench, kind), script, question(delegated_by="triage"))
    assert ["transfer_to" in str(seen.body) for seen in bench.server.requests] == [False] * len(script)


@pytest.mark.parametrize("kind", ["react", "planner"])
async def test_a_handoff_names_the_writes_so_far_and_an_agent_that_gets_it_back_repeats_neither(
    bench, office, ran, kind
):
    agent, journal = assistant(bench, kind, office), UnstoredJournal()
    first, *after = calling(kind, ("send", {"text": "hi"}), ("transfer_to_human", {}))
    # The second is an attempt after a crash, before the handoff was stored.
    for script in ([first], []):
        handoff = await bench.ask(agent, script, question(journal=journal, agent="front"))
        assert (handoff.to, handoff.note) == ("human", 'Already done: send {"text":"hi"}')
    back = (handed("front", "human"), handed("human", "front", 10, note="Go on."))
    answer = await bench.ask(agent, [*after, "Done."], question(journal=journal, agent="front", handoffs=back))
    assert (answer.text, ran) == ("Done.", ["sent hi"])


@pytest.mark.parametrize("kind", KINDS)
async def test_an_attempt_after_a_crash_joins_the_delegation_that_was_under_way(bench, kind):
    asked, journal = [], UnstoredJournal()

    async def delegations(agent, text, key):
        asked.append((agent, text, key))
        if len(asked) == 1:
            data = {"agent": agent, "text": text}
            journal.steps.append(
                StepRecorded(conversation_id="", question_id="", step_id="d", kind=DELEGATION, data=data)
            )
            raise Crash
        return Answer(text="Three.")

    class Crash(BaseException):
        pass

    first, *after = calling(kind, ("ask_stock", {"question": "hats"}))
    with pytest.raises(Crash):
        await bench.ask(assistant(bench, kind), [first], question(journal=journal, delegations=delegations))
    answer = await bench.ask(
        assistant(bench, kind), [*after, "Some."], question(journal=journal, delegations=delegations)
    )
    assert (answer.text, asked) == ("Some.", [asked[0]] * 2)
    assert "Three." in bench.server.requests[-1].last


async def test_a_chat_that_only_ever_calls_tools_is_made_to_answer(bench):
    def script(seen):
        return Say(calls=[("ask_nobody", "{")]) if seen.body.get("tools") else "I do not know."

    assert (await bench.ask(assistant(bench, "chat"), script)).text == "I do not know."


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ({"handoffs": "billing"}, "must be a list"),
        ({"handoffs": ["two words"]}, "'two words' must be 1 to 64"),
        ({"delegates": ["human"]}, "cannot wait for people"),
        ({"handoffs": ["front"]}, "cannot name itself"),
        ({"handoffs": ["a.b", "a_b"]}, "would both be the tool transfer_to_a_b"),
    ],
)
def test_bad_settings_name_their_cause(table, reason):
    with pytest.raises(Misconfigured, match=reason):
        team_of("front", load_settings(assistants={"front": table}).assistants)


async def test_a_dialogue_shows_a_handoff_as_a_question_that_is_open_with_the_new_agent():
    async def triage(question, history):
        return Handoff("billing")

    item = await Dialogue(triage).ask("An invoice?")
    assert (item.status, item.agent) == ("pending", "billing")
