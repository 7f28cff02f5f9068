"""The order of recalled turns, and what the candidates are made from."""

from turnlog.projector.queries.candidates import Near, candidates_from
from turnlog.projector.queries.ranking import Candidate, Candidates, Weights, rank


def turn(name, *words, how="input", time=0, **fields):
    conversation, number = name.split(".")
    matches = frozenset(word if isinstance(word, tuple) else (how, word) for word in words)
    return Candidate(name, conversation, "ann", int(number), time, matches=matches, **fields)


def order(*items, counts=(5, 5), **more):
    return [item.interaction_id for item, _ in rank(Candidates(items, 100, counts, **more), Weights())]


def test_a_rare_word_outweighs_a_common_one():
    assert order(turn("a.2", 0), turn("b.2", 1), counts=(60, 2)) == ["b.2", "a.2"]


def test_a_word_that_was_not_counted_is_as_common_as_it_is_among_the_candidates():
    answers = [turn(f"a{each}.2", 0, how="response") for each in range(30)]
    assert order(*answers, turn("b.2", 1), counts=(0, 5))[0] == "b.2"


def test_a_word_counts_for_less_in_a_long_text_and_as_a_loose_form():
    long, short = turn("a.2", 0, lengths={"input": 900}), turn("b.2", 0, lengths={"input": 300})
    assert order(long, short) == ["b.2", "a.2"]
    assert order(turn("a.2", 0, how="loose"), turn("b.2", 0)) == ["b.2", "a.2"]


def test_words_that_stand_together_count_for_more():
    assert order(turn("a.2", 0, 1), turn("b.2", 0, 1, ("phrase", 0))) == ["b.2", "a.2"]


def test_a_word_said_nearby_helps_from_either_side_and_fades_with_distance():
    ranked = order(turn("a.10", 0), turn("a.400", 1), turn("a.800", 0), turn("a.802", 1), turn("b.801", 0))
    assert set(ranked[:3]) == {"a.800", "a.802", "b.801"}
    assert ranked[-1] == "a.10"


def test_of_equals_the_later_comes_first():
    assert order(turn("a.2", 0, time=1), turn("b.2", 0, time=2)) == ["b.2", "a.2"]


def test_one_conversation_does_not_fill_the_page():
    assert "b.2" in order(*(turn(f"a.{1000 * each}", 0, time=2) for each in range(1, 9)), turn("b.2", 0))[:2]


def test_meaning_decides_between_equal_words_and_finds_turns_without_them():
    items = turn("a.2", 0, similarity=0.2), turn("b.2", 0, similarity=0.6), turn("c.2", similarity=0.7)
    assert order(*items, turn("d.2", similarity=-0.1)) == ["b.2", "a.2", "c.2"]


def test_in_a_long_history_the_furthest_of_the_near_turns_is_as_good_as_unrelated():
    assert order(turn("a.2", similarity=0.8), turn("b.2", similarity=0.7), has_far_turns=True) == ["a.2"]


def test_a_vector_counts_only_while_the_text_that_it_was_made_from_stands():
    def hit(name, version):
        values = {"conversation_id": "a", "owner": "ann", "number": 2, "time": "1", "version": version}
        return {"_id": name, "fields": {field: [value] for field, value in values.items()}}

    by_words = {"hits": {"hits": [], "total": {"value": 3}}, "aggregations": {"words": {"buckets": []}}}
    near = [Near("amended", 0.9, 2), Near("amended", 0.1, None), Near("same", 0.5, 3), Near("erased", 0.9, None)]
    found = candidates_from(by_words, [hit("amended", 7), hit("same", 3)], near, marks_sources=True)
    assert {item.interaction_id: item.similarity for item in found.items} == {"amended": 0.1, "same": 0.5}
