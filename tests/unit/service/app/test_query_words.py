"""The words by which a query recalls."""

import pytest

from turnlog.service.app.query_words import query_words


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("Where is my parcel, and the other parcels?", ["parcel,"]),
        ("Is LH-4471 the user_id", ["LH", "4471", "user_id"]),
        ("who am I", ["who", "am", "I"]),
        ("cafe\u0301 café", ["café"]),
        ("去上海", ["去上", "上海", "去", "上", "海"]),
    ],
)
def test_each_word_that_matters_is_given_once(query, words):
    assert query_words(query) == words


def test_a_long_query_keeps_its_longest_words_in_their_order():
    words = query_words(" ".join(["loyalty", *(f"w{number}" for number in range(300)), "programme"]))
    assert (len(words), words[0], words[-1]) == (64, "loyalty", "programme")
