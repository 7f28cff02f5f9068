"""Which words of the earlier questions complete a follow-up, and where they go."""

import pytest

from turnlog.agents.retrieval.follow_ups import completed, subject_words
from turnlog.agents.retrieval.hits import ScoredPassage


def found(*texts, title=""):
    return [ScoredPassage(index="i", id=text, score=1.0, title=title, text=text) for text in texts]


def test_the_words_that_the_passages_share_beat_later_ones_and_keep_their_order():
    earlier = ["did prices fall", "who built the first cotton gins"]
    hits = found("The first cotton gin was small.", "A gin cleans cotton first.")
    assert subject_words("are they still used", earlier, hits) == "first cotton gins"


def test_a_title_counts_as_part_of_its_passage():
    earlier = ["did sales drop much last year", "what is cholera"]
    assert "cholera" not in subject_words("is it over", earlier, found("It ended."))
    assert "cholera" in subject_words("is it over", earlier, found("It ended.", title="Cholera"))


def test_a_name_beats_later_words_but_a_sentences_capital_is_no_name():
    earlier = ["did sales drop sharply", "Describe Ebola"]
    assert subject_words("is it over", earlier, []) == "Ebola sales drop"


def test_a_subject_that_no_passage_names_is_still_kept():
    assert subject_words("Can I delete them?", ["Where are my unpaid invoices?"], found("Files.")) == "unpaid invoices"


def test_no_form_of_a_word_is_given_twice_or_given_if_the_question_has_it():
    earlier = ["do tents leak", "which tent ships fastest"]
    assert subject_words("what is the fastest shipping", earlier, []) == "tents leak"


@pytest.mark.parametrize("earlier", [[], ["Why?"], ["?!"], ["is it over"]])
def test_turns_with_no_word_to_add_give_no_subject(earlier):
    assert subject_words("Is it over?", earlier, found("It is over.")) == ""


@pytest.mark.parametrize(
    ("question", "whole"),
    [
        ("Is it over now?", "Is Ebola over now?"),
        ("It spreads, so is it deadly?", "Ebola spreads, so is it deadly?"),
        ("Does IT know that they're ill?", "Does IT know that they're ill Ebola"),
        ("How many died in Italy? ", "How many died in Italy Ebola"),
    ],
)
def test_the_subject_replaces_the_first_pronoun_or_else_comes_last(question, whole):
    assert completed(question, "Ebola") == whole
