from hypothesis import given
from hypothesis import strategies as st

from turnlog.service.compat.openai.drafts import Draft

FRAGMENTS = st.lists(st.text("ab", min_size=1, max_size=3), max_size=4)


@given(st.lists(FRAGMENTS, max_size=4), st.text("ab", max_size=8))
def test_what_was_sent_since_the_last_new_start_is_the_answer(attempts, answer):
    draft, sent = Draft(), ""
    advances = [draft.add(str(number), text) for number, fragments in enumerate(attempts) for text in fragments]
    for advance in (*advances, draft.finish(answer)):
        sent = advance.text if advance.starts_over else sent + advance.text
    assert sent == answer


def test_an_attempt_that_repeats_the_last_one_in_other_pieces_does_not_show():
    draft = Draft()
    fragments = [("1", "ab"), ("1", "cd"), ("2", "a"), ("2", "bcde"), ("2", "f")]
    assert [draft.add(*each).text for each in fragments] == ["ab", "cd", "", "e", "f"]
    assert draft.finish("abcdef") == ("", False)
