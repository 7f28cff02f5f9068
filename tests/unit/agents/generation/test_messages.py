import pytest

from tests.unit.agents.planner.kit import turn
from turnlog.agents.generation.messages import answered, history_messages, latest
from turnlog.events.domain.routes import ANSWERED_BELOW

BELOW = {"flags": (ANSWERED_BELOW,)}


def shown(history, turns=10):
    messages = history_messages(answered(latest(history, turns)))
    assert [message.role for message in messages] == ["user", "assistant"] * (len(messages) // 2)
    return [message.text for message in messages]


@pytest.mark.parametrize(
    ("history", "texts"),
    [
        ([turn("Refund?", "I will ask."), turn("", "Approved.")], ["Refund?", "I will ask.\n\nApproved."]),
        ([turn("", "Welcome.")], ["(The assistant wrote first.)", "Welcome."]),
        # An Agents SDK session: two user items, a tool call with its output, and the assistant's item.
        ([turn("Hi."), turn("Rain?"), turn(""), turn(""), turn("", "No.")], ["Hi.\n\nRain?", "No."]),
        ([turn("Hello?", **BELOW), turn("Anyone?", "Yes.")], ["Hello?\n\nAnyone?", "Yes."]),
        ([turn("Hi.", "Hello."), turn("Its reply was retracted.", **BELOW)], ["Hi.", "Hello."]),
        ([turn("It failed."), turn("Again.", "Yes."), turn("This too.")], ["Again.", "Yes."]),
        ([turn("Pay?"), turn("", withheld="no"), turn("Hi.", "Hello.")], ["Hi.", "Hello."]),
    ],
)
def test_a_model_sees_all_that_the_assistant_said_in_alternating_messages(history, texts):
    assert shown(history) == texts


def test_only_turns_with_an_input_count_towards_the_limit():
    history = [turn("a"), turn("", "A"), turn("b"), turn("", "B"), turn("", "C")]
    assert [shown(history, turns) for turns in (0, 1, 2)] == [[], ["b", "B\n\nC"], ["a", "A", "b", "B\n\nC"]]
