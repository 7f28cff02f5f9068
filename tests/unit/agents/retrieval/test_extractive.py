"""Choosing sentences and abstaining, with the closeness in meaning given by the test."""

from dataclasses import replace

import pytest

from turnlog.agents.retrieval.extractive import best_sentences, candidates, cited, is_supported, worth_embedding
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.tuning import Tuning

SHOP, REFUND = "Our shop opened in the spring of 1990.", "A refund reaches your card within five working days."


def found(text, similarity=None, searched=10):
    hit = ScoredPassage(index="i", id="a", score=1, title="", text=text, similarity=similarity)
    return Results(hits=(hit,), query="", searched=searched)


def test_a_sentence_is_chosen_by_its_meaning_where_no_word_matches():
    results = found(f"{SHOP} {REFUND}", 0.4)
    sentences = candidates("When do I get my money back?", results)
    assert cited(best_sentences(sentences, results, {SHOP: 0.05, REFUND: 0.6}, Tuning())) == f"{REFUND} [1]"


@pytest.mark.parametrize(
    ("question", "closeness", "searched", "supported"),
    [
        ("Money back?", 0.4, 10, True),
        ("Money back?", 0.4, 50_000, False),
        ("Money back?", 0.7, 50_000, True),
        ("Working abroad?", 0.15, 10, False),
        ("Refund?", 0.1, 10, True),
    ],
)
def test_support_takes_more_closeness_in_a_larger_index_or_all_the_words(question, closeness, searched, supported):
    assert is_supported(question, found(REFUND, closeness, searched), {REFUND: closeness}, Tuning()) is supported


@pytest.mark.parametrize(
    ("relevance", "closeness", "searched", "supported"),
    [(2, 0.4, 50_000, True), (-8, 0.7, 50_000, False), (-8, 0.4, 10, True), (2, 0.1, 10, False)],
)
def test_the_cross_encoder_decides_in_a_large_index_and_closeness_in_a_small(relevance, closeness, searched, supported):
    results = replace(found(REFUND, closeness, searched), relevance=relevance)
    assert is_supported("Money back?", results, {REFUND: closeness}, Tuning()) is supported


@pytest.mark.parametrize(("rarity", "supported"), [(0.8, True), (1.0, False)])
def test_the_cross_encoder_cannot_vouch_for_a_question_with_a_word_that_no_passage_has(rarity, supported):
    results = replace(found("A blue kettle.", 0.4, 50_000), relevance=2, rarity={"blue": 0.3, "tent": rarity})
    assert is_supported("blue tent", results, {}, Tuning()) is supported


def test_without_vectors_words_alone_decide():
    assert is_supported("refund time", found(REFUND), {}, Tuning())
    assert not is_supported("Money back?", found(REFUND), {}, Tuning())


def test_of_a_long_passage_only_so_many_sentences_are_embedded_and_those_with_the_words_are_among_them():
    results = found(" ".join(f"Shelf {n} holds some old red books." for n in range(500)) + f" {REFUND}")
    texts = worth_embedding(candidates("refund", results))
    assert (len(texts), texts[0]) == (24, REFUND)


def test_of_long_sentences_fewer_are_embedded():
    results = found(" ".join(f"Shelf {n} holds {'some old red books and ' * 40}maps." for n in range(30)))
    assert len(worth_embedding(candidates("maps", results))) == 3


@pytest.mark.parametrize(
    ("question", "fees"),
    [("What is the yearly fee for Gold?", ["100"]), ("What is the fee for Gold?", ["10", "100"])],
)
def test_of_a_table_only_the_rows_that_were_asked_about_are_quoted(question, fees):
    rows = "| Gold | monthly | 10 |\n| Gold | yearly | 100 |\n| Silver | monthly | 5 |"
    results = found(f"| Plan | Term | Fee |\n|---|---|---|\n{rows}", 0.6)
    sentences = candidates(question, results)
    chosen = best_sentences(sentences, results, {each.text: 0.6 for each in sentences}, Tuning())
    assert [each.text.split()[-1] for each in chosen] == fees
