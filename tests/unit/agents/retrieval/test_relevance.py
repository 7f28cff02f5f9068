"""What the cross-encoder is shown, and what is made of its logits, which the tests give."""

import pytest

from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.relevance import GREATEST_LOGIT, beyond_its_subject, blended, excerpt


def hit(name="a", score=1.0, text="", **fields):
    return ScoredPassage(index="i", id=name, score=score, text=text, **{"title": "Kettle"} | fields)


def asking(**rarity):
    return Results(hits=(), query="", rarity=rarity)


def filler(count):
    return " ".join(f"w{number}" for number in range(count))


@pytest.mark.parametrize(("text", "shown"), [("It boils water.", "Kettle It boils water."), ("", "Kettle")])
def test_a_short_passage_is_shown_whole_under_its_title(text, shown):
    assert excerpt(hit(text=text), asking(boil=1.0)) == shown


@pytest.mark.parametrize("before", [0, 99, 250, 400])
def test_of_a_long_passage_the_part_with_the_rarest_words_is_shown(before):
    text = f"water {filler(before)} descaling {filler(400 - before)}"
    shown = excerpt(hit(text=text), asking(descal=0.9, water=0.2)).split()
    assert "descaling" in shown
    assert len(shown) <= 101


def test_a_records_columns_are_shown_however_long_its_text():
    assert excerpt(hit(text=filler(300), columns="sku: kx4471"), asking(kx4471=1.0)).endswith("sku: kx4471")


def test_a_long_passage_with_none_of_the_words_is_shown_from_its_start():
    assert excerpt(hit(text=filler(300)), asking(boil=1.0)) == f"Kettle {filler(100)}"


@pytest.mark.parametrize(("logits", "order"), [((-8, 8), "bac"), ((1, 2), "abc"), ((-50, -50), "abc")])
def test_only_a_clear_verdict_overturns_the_fused_order_and_unread_hits_stay_last(logits, order):
    scores = dict(zip("abc", blended([hit("a", 1.0), hit("b", 0.6), hit("c", 0.5)], logits, 0.5), strict=True))
    assert "".join(sorted(scores, key=scores.get, reverse=True)) == order
    assert all(0 <= score <= 1 for score in scores.values())


def test_what_a_passage_earns_for_the_subject_alone_counts_against_it():
    assert beyond_its_subject(3, for_the_subject=8) < beyond_its_subject(3, for_the_subject=0) < 3


def test_a_passage_gains_nothing_by_being_off_the_subject():
    assert beyond_its_subject(3, for_the_subject=-11) == 3


def test_no_relevance_falls_below_the_bar_of_a_small_index():
    assert beyond_its_subject(-11, for_the_subject=11) == -GREATEST_LOGIT
