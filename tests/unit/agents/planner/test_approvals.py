"""Tools that need an approval, in `planner` and `react`, with a scripted model."""

from datetime import timedelta

import pytest

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import ACCEPT, plan, replan, step
from turnlog import Misconfigured, ToolError, tool
from turnlog.testing import Dialogue


def paying(ran, approval=True, **options):
    @tool(approval=approval, **options)
    async def pay(amount: int = 500) -> str:
        """Pay back."""
        ran.append(amount)
        if amount == 13:
            raise ToolError("the bank is shut")
        return f"paid {amount}"

    return pay


def talk(bench, tools, script, **settings):
    bench.server.script = script
    return Dialogue(bench.agent(tools, **settings))


def asked_for(turn):
    return [call["arguments"] for call in turn.details["pause"]["calls"]]


async def test_one_decision_covers_a_for_each_and_nothing_finished_is_done_or_counted_again(bench, office, ran):
    steps = [
        step("who", "look_up", name="ann"),
        step("warn", "send", text="soon"),
        step("pay", "pay", for_each={"n": [1, 2]}, amount="${n}"),
        step("tell", "send", text="${pay/1}"),
    ]
    dialogue = talk(bench, [*office, paying(ran)], [plan(*steps), ACCEPT, "Done."])
    paused = await dialogue.ask("Pay both")
    assert (paused.flags, asked_for(paused)) == (("awaiting_approval",), [{"amount": 1}, {"amount": 2}])
    assert ran == ["ann", "sent soon"]
    done = await dialogue.decide("approve")
    assert (done.response, done.flags, ran[2:]) == ("Done.", (), [1, 2, "sent paid 2"])
    assert [(turn.usage["model_calls"], turn.usage["tool_calls"]) for turn in (paused, done)] == [(1, 2), (2, 3)]
    assert bench.server.requests[-1].text.count("Pay both") == 1


async def test_a_rejection_reaches_the_model_with_its_reason_and_is_not_asked_for_again(bench, office, ran):
    steps = [step("pay", "pay", amount=1), step("tell", "send", text="${pay}")]
    script = [plan(*steps), replan("try again"), plan(step("again", "pay", amount=1)), ACCEPT, "Sorry."]
    dialogue = talk(bench, [*office, paying(ran)], script)
    await dialogue.ask("Pay")
    assert ((await dialogue.decide("reject", reason="Past 30 days")).response, ran) == ("Sorry.", [])
    assert all("rejected by the staff. Their reason: Past 30 days" in each.last for each in bench.server.requests[1:])


@pytest.mark.parametrize(("first", "second"), [(1, 2), (13, 13)], ids=["other arguments", "after a failure"])
async def test_an_approval_is_good_for_one_run_with_its_own_arguments(bench, ran, first, second):
    script = [plan(step("a", "pay", amount=first)), replan("more"), plan(step("b", "pay", amount=second))]
    dialogue = talk(bench, [paying(ran)], script)
    await dialogue.ask("Pay")
    assert (asked_for(await dialogue.decide("approve")), ran) == ([{"amount": second}], [first])


async def test_a_rule_sees_the_arguments_and_the_caller_and_chooses_who_decides(bench, ran):
    def rule(arguments, caller):
        return caller.owner == "local" and {5: False, 50: "customer"}.get(arguments["amount"], True)

    steps = [step("a", "pay", for_each={"n": ["5", 50]}, amount="${n}"), step("b", "pay")]
    pay = paying(ran, rule, approval_expires=timedelta(days=2))
    dialogue = talk(bench, [pay], [plan(*steps), ACCEPT, "Done."], waiting_texts={"customer": "Sure?"})
    first = await dialogue.ask("Pay")
    assert (first.response, first.approval.decider, asked_for(first), ran) == (
        "Sure?",
        "customer",
        [{"amount": 50}],
        [5],
    )
    assert first.approval.expires_at - first.approval.requested_at == timedelta(days=2)
    second = await dialogue.decide("approve")
    assert (second.approval.decider, ran) == ("staff", [5, 50])
    assert ((await dialogue.decide("approve")).response, ran) == ("Done.", [5, 50, 500])


async def test_a_rejection_stands_though_the_rule_has_changed(bench, ran):
    verdicts = [False, True]
    dialogue = talk(bench, [paying(ran, lambda *_: verdicts.pop())], [plan(step("a", "pay")), ACCEPT, "No."])
    await dialogue.ask("Pay")
    assert ((await dialogue.decide("reject")).response, ran) == ("No.", [])


async def test_a_call_whose_rule_raises_does_not_run(bench, ran):
    pay = paying(ran, lambda arguments, _: arguments["missing"])
    await talk(bench, [pay], [plan(step("a", "pay")), ACCEPT, "No."]).ask("Pay")
    assert (ran, "its approval rule raised KeyError" in bench.server.requests[-1].last) == ([], True)


async def test_nobody_is_asked_about_an_invalid_plan(bench, ran):
    script = [plan(step("a", "pay"), step("b", "no_such_tool")), plan(), ACCEPT, "No."]
    assert (await talk(bench, [paying(ran, read_only=True)], script).ask("Pay")).response == "No."
    assert ran == []


async def test_in_react_no_write_passes_a_held_one_and_each_has_its_own_decision(bench, office, ran):
    calls = [("pay", {"amount": 1}), ("send", {"text": "x"}), ("look_up", {"name": "ann"}), ("pay", {"amount": 2})]
    dialogue = talk(bench, [*office, paying(ran)], [Say(calls=calls), "Half done."], kind="react")
    assert (asked_for(await dialogue.ask("Pay")), ran) == ([{"amount": 1}], ["ann"])
    assert (asked_for(await dialogue.decide("approve")), ran) == ([{"amount": 2}], ["ann", 1, "sent x"])
    assert ((await dialogue.decide("reject", reason="Enough")).response, ran) == ("Half done.", ["ann", 1, "sent x"])
    assert "Their reason: Enough" in bench.server.requests[-1].last


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"approval": "boss"}, "must be True, 'staff', 'customer' or a function"),
        ({"approval": lambda amount: True}, r"takes \(arguments, caller\)"),
        ({"approval": False, "approval_expires": 5}, "needs `approval`"),
        ({"approval_expires": "2d"}, "a timedelta or seconds"),
    ],
)
def test_a_bad_rule_is_refused_where_the_tool_is_made(options, cause):
    with pytest.raises(Misconfigured, match=cause):
        paying([], **options)
