import pytest

from turnlog.agents.retrieval.small_talk import small_talk_reply
from turnlog.agents.retrieval.weighted_query import EarlierTurn, weighted_query


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("Hello", "Hello!"),
        ("hi there 👋", "Hello!"),
        ("Good morning, how are you?", "Hello!"),
        ("Great, thanks so much for your help!", "You're welcome."),
        ("OK, that's all. Bye", "Goodbye!"),
        ("Got it.", "Is there anything else"),
        ("Vielen Dank!", "Gern"),
        ("Здравствуйте!", "Здравствуйте!"),
        ("你好！", "您好"),
        ("नमस्ते", "नमस्ते"),
    ],
)
def test_small_talk_gets_a_reply_of_its_kind_and_language(text, reply):
    assert small_talk_reply(text).startswith(reply)


@pytest.mark.parametrize(
    "text", ["Hi, where is my parcel?", "Thanks. And the price?", "Hello Kitty", "Today?", "", "?"]
)
def test_a_message_that_asks_something_is_not_small_talk(text):
    assert small_talk_reply(text) is None


def test_small_talk_does_not_steer_the_next_search():
    earlier = [EarlierTurn("Express delivery?"), EarlierTurn("Thanks!")]
    assert weighted_query("What is its price in euros for members?", earlier, 0.25).texts[1:] == (
        ("Express delivery?", 0.25),
    )
