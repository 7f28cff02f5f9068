from turnlog.agents.calling import UnstoredJournal
from turnlog.agents.carried import unfolded
from turnlog.agents.contract import Question
from turnlog.agents.generation.item_messages import item_messages
from turnlog.events.domain.items import message


def call(name):
    return {"type": "function_call", "call_id": name, "name": "f", "arguments": "{}"}


def output(name):
    return {"type": "function_call_output", "call_id": name, "output": [{"type": "input_text", "text": f"of {name}"}]}


def shown(*items):
    ids = dict.fromkeys(("conversation_id", "question_id", "attempt_id", "owner", "text"), "x")
    question, history = unfolded(Question(**ids, journal=UnstoredJournal(), items=items), [])
    return [(each.role, each.text, *(c.id for c in each.tool_calls)) for each in item_messages(history, question)]


def test_a_call_that_got_no_result_is_left_out():
    assert shown(message("user", "a"), call("1"), {"type": "reasoning"}, call("2"), output("2")) == [
        *(("user", "a"), ("assistant", "", "2")),
        ("tool", "of 2"),
    ]


def test_a_result_that_comes_after_the_talk_has_moved_on_is_told_as_the_users():
    assert shown(message("user", "a"), call("1"), message("user", "b"), output("1")) == [
        ("user", "a\n\nb\n\nThe earlier call of f gave:\nof 1")
    ]


def test_an_earlier_result_whose_call_is_out_of_sight_is_left_out():
    assert shown(output("1"), message("user", "a")) == [("user", "a")]
