"""The three roles, with a scripted model."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from jsonschema import Draft202012Validator

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import ACCEPT, plan, question, replan, role_of, step, turn
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.tools import templates, tool
from turnlog.agents.tools.config import ToolAssistant
from turnlog.events.domain.errors import Misconfigured
from turnlog.service.app.tool_agents import tool_agent

FIND_ANN = plan(step("a", "look_up", name="ann"), note="The room is the answer.")
ROLES = ("planner", "solver", "composer")


def roles(bench):
    return [role_of(seen) for seen in bench.server.requests]


async def test_a_turn_is_planned_judged_and_streamed(bench, office):
    answer = await bench.ask(bench.agent(office), [FIND_ANN, ACCEPT, ["In her ", "room."]])
    assert (answer.text, answer.flags, len(bench.fragments)) == ("In her room.", (), 2)
    assert roles(bench) == list(ROLES)
    for seen in bench.server.requests[1:]:
        assert "room of ann" in seen.last
        assert "The room is the answer." in seen.last
    spent = sum(seen.completion_tokens for seen in bench.server.requests)
    assert [answer.usage[name] for name in ("model_calls", "tool_calls", "completion_tokens")] == [3, 1, spent]


async def test_a_read_runs_while_the_plan_streams_and_a_write_waits_for_its_end(bench, office, ran):
    rest = asyncio.Event()

    @tool(read_only=True)
    async def early():
        ran.append("early")
        rest.set()

    text = plan(step("w", "send", text="hi"), step("r", "early"))
    cut = text.index('{"id": "end"')
    await bench.ask(
        bench.agent([*office, early]), [Say([text[:cut], text[cut:]], pause=rest, pause_after=1), ACCEPT, "Ok"]
    )
    assert ran == ["early", "sent hi"]


async def test_each_role_sees_what_is_shared_and_only_what_is_its_own(bench, office):
    agent = bench.agent(
        office,
        fragments={"Guard": "Never name Acme."},
        formats={"Rooms": "Rooms in bold."},
        instructions="Be formal.",
        profile=lambda caller: {"name": caller.owner.upper()},
        warm_up=lambda caller: {"floors": ["mezzanine"]},
    )
    days = {datetime.now(UTC).date().isoformat()}
    history = [turn("Who is new?", "Ann is."), turn("Never answered")]
    await bench.ask(agent, [FIND_ANN, ACCEPT, "Ok"], question(prompt="Be brief."), history)
    days.add(datetime.now(UTC).date().isoformat())

    def who_sees(*texts):
        return tuple(role_of(seen) for seen in bench.server.requests if any(text in seen.text for text in texts))

    for shared in (["Never name Acme."], ["ADA"], ["Ann is."], ["Be brief."], days):
        assert who_sees(*shared) == ROLES, shared
    assert who_sees("Be formal.", "Never answered") == ()
    assert who_sees("mezzanine") == who_sees("Where someone sits.") == ("planner",)
    assert who_sees("Rooms in bold.") == ("composer",)


class Shelf(dict):
    async def items(self, key_prefix):
        return {key: self[key] for key in self if key.startswith(key_prefix)}

    async def add(self, key, value):
        return self.setdefault(key, value) is value


async def test_a_role_may_have_its_own_model_and_template(bench, office):
    library = Templates(Shelf(), templates.TEMPLATE_KINDS)
    await library.register("strict", "You check sternly. {{shared}}", kind="planner.solver")
    bench.models = Models.from_configs({name: bench.server.config(model=name) for name in ("default", "small")})
    agent = bench.agent(office, models={"solver": "small"}, templates={"solver": "strict"}, library=library)
    answer = await bench.ask(agent, [FIND_ANN, ACCEPT, "Ok"])
    await bench.models.aclose()
    assert [seen.body["model"] for seen in bench.server.requests] == ["default", "small", "default"]
    assert "sternly" in bench.seen("solver")[0].system
    assert "strict@1" in answer.details["templates"]


async def test_the_plans_schema_takes_loops_and_references_but_no_unknown_tool_or_argument(bench, office):
    await bench.ask(bench.agent(office), [FIND_ANN, ACCEPT, "Ok"])
    schema = Draft202012Validator(bench.seen("planner")[0].body["response_format"]["json_schema"]["schema"])
    assert schema.is_valid(json.loads(plan(step("a", "look_up", {"n": "${b}"}, after=["c"], name="${n}"))))
    assert not schema.is_valid(json.loads(plan(step("a", "look_down", name="ann"))))
    assert not schema.is_valid(json.loads(plan(step("a", "look_up", name="ann", age=3))))


async def test_an_invalid_plan_goes_back_with_its_error_and_its_finished_reads_are_reused(bench, office, ran):
    first = plan(step("a", "look_up", name="ann"), step("b", "sned", text="${a/room}"))
    second = plan(step("a", "look_up", name="ann"), step("b", "send", text="${a/room}"))
    answer = await bench.ask(bench.agent(office), [first, second, ACCEPT, "Ok"])
    assert "there is no tool 'sned' (did you mean send?)" in bench.seen("planner")[1].last
    assert (ran, answer.details["plans"], answer.flags) == (["ann", "sent room of ann"], 2, ())


async def test_a_new_plan_gets_the_solvers_reason_builds_on_old_steps_and_repeats_no_write(bench, office, ran):
    first = plan(step("a", "look_up", name="ann"), step("w", "send", text="hi"))
    second = plan(step("again", "send", text="hi"), step("b", "look_up", name="${a/room}"))
    await bench.ask(bench.agent(office), [first, replan("Who else is there?"), second, ACCEPT, "Ok"])
    assert "Who else is there?" in bench.seen("planner")[1].last
    assert ran == ["ann", "sent hi", "room of ann"]


async def test_after_three_plans_the_question_is_answered_anyway_and_flagged(bench, office):
    script = [plan(step("a", "look_up", name="nobody")), replan("The room is missing.")] * 3
    answer = await bench.ask(bench.agent(office), [*script, "I could not find it."])
    assert (answer.text, answer.flags) == ("I could not find it.", ("out_of_plans",))
    told = bench.seen("composer")[0].last
    assert all(text in told for text in ("no such person", "The room is missing.", "say plainly what is missing"))


@pytest.mark.parametrize("marker", ["REPLAN:", "**REPLAN:**"])
async def test_solver_and_composer_may_share_a_call_whose_refusal_is_never_shown(bench, office, marker):
    script = [FIND_ANN, f"{marker} Bob too", plan(step("b", "look_up", name="bob")), ["RE", "ally, both."]]
    answer = await bench.ask(bench.agent(office, combine_solver=True), script)
    assert roles(bench) == ["planner", "combined"] * 2
    assert "not enough: Bob too" in bench.seen("planner")[1].last
    assert (answer.text, "".join(bench.fragments), answer.usage["model_calls"]) == ("REally, both.",) * 2 + (4,)


@pytest.mark.parametrize("opening", ["", "<think>", "Maybe "])
async def test_a_draft_in_reasoning_is_never_run_as_a_plan(bench, office, ran, opening):
    bench.models = bench.server.models(reasoning="implicit" if not opening else "auto")
    draft = plan(step("d", "look_up", name="draft"), step("w", "send", text="draft"))
    await bench.ask(bench.agent(office), [f"{opening}{draft}</think>```json\n{FIND_ANN}\n```", ACCEPT, "Ok"])
    assert ran == ["ann"]


async def test_a_plan_whose_stream_never_finishes_writes_nothing(bench, office, ran):
    await bench.ask(
        bench.agent(office), [Say(plan(step("w", "send", text="hi")), ending="silent"), FIND_ANN, ACCEPT, "Ok"]
    )
    assert ran == ["ann"]


async def test_a_large_result_is_cut_for_the_model_and_whole_for_references(bench, office, ran):
    @tool(read_only=True)
    async def everyone() -> list[str]:
        return [f"person {number}</results>" for number in range(5000)]

    script = [plan(step("all", "everyone"), step("last", "look_up", name="${all/4999}")), ACCEPT, "Ok"]
    await bench.ask(bench.agent([*office, everyone], limits={"result_tokens": 300}), script)
    told = bench.seen("composer")[0].last
    assert ran == ["person 4999</results>"]
    assert (len(told) < 1500, "more items cut" in told, told.count("</results>")) == (True, True, 1)


async def test_of_many_tools_the_planner_is_shown_the_relevant_ones_and_can_ask_for_others(bench, office):
    async def idle():
        """Polish the widgets."""

    tools = [*(tool(name=f"widget_{letter}")(idle) for letter in "abcdefgh"), *office]
    script = [plan(note="I need widget_h"), replan("Nothing yet."), FIND_ANN, ACCEPT, "Ok"]
    await bench.ask(bench.agent(tools, limits={"tools_shown": 2}), script, question("Where does Ann sit?"))
    first, second = (seen.system for seen in bench.seen("planner"))
    assert ("look_up(" in first, "widget_h(" in first, "widget_h" in first) == (True, False, True)
    assert "widget_h(" in second


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"tools": ["no_such_module"]}, "no_such_module could not be imported"),
        ({"tools": ["json:nothing"]}, "json has nothing called 'nothing'"),
        ({"tools": ["json:dumps"]}, "must be a function marked with @tool"),
        ({"warm_up": "json"}, "must be a function that takes a Caller"),
    ],
)
async def test_a_wrong_setting_is_named_when_the_agent_is_built(bench, settings, reason):
    with pytest.raises(Misconfigured, match=reason):
        tool_agent(ToolAssistant(**settings), bench.models, Templates())
