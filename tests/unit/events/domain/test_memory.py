"""When summaries and notes are accepted, and what puts them out of use. No servers."""

import pytest

from tests.unit.events.domain.test_approvals import Log
from turnlog.events.domain import limits, memory_rules, rules, submissions
from turnlog.events.domain import model as m
from turnlog.events.domain.forks import ForkCopier
from turnlog.events.domain.items import INPUT_LABEL
from turnlog.events.domain.memory import without_text
from turnlog.events.log import snapshots


@pytest.fixture
def log():
    """The turns 2 to 5, a summary of 2 to 4, and two notes on 3: an app's, numbered 7, and an agent's."""
    made = Log()
    for _ in range(4):
        made.submit(m.InteractionRecorded, input="?")
    made.submit(m.SummaryWritten, text="So far", first_number=2, through_number=4)
    for agent in ("", "desk"):
        made.submit(m.NoteWritten, text="Likes tea", interaction_numbers=(3,), agent=agent)
    return made


def in_use(log):
    summary, notes = log.head.memory.summary, log.head.memory.notes
    return [each.number for each in (summary, *notes) if each]


@pytest.mark.parametrize(
    ("kind", "fields", "left"),
    [
        (m.InteractionRetracted, {"interaction_number": 3}, []),
        (m.InteractionRetracted, {"interaction_number": 2}, [7, 8]),
        (m.InteractionRetracted, {"interaction_number": 5}, [6, 7, 8]),
        (m.InteractionAmended, {"interaction_number": 3, "response": ""}, [7]),
        (m.InteractionAmended, {"interaction_number": 3, "extensions": {INPUT_LABEL: "other"}}, [7]),
        (m.InteractionAmended, {"interaction_number": 3, "attributes": {"a": 1}}, [6, 7, 8]),
        (m.FeedbackGiven, {"interaction_number": 3, "score": 1.0}, [6, 7, 8]),
        (m.NoteErased, {"note_number": 7}, [6, 8]),
        (m.ConversationCleared, {}, []),
        (m.ConversationDeleted, {}, []),
    ],
)
def test_a_memory_goes_with_the_turns_that_it_came_from(log, kind, fields, left):
    assert log.submit(kind, **fields) == 9
    assert in_use(log) == left


def test_what_was_written_from_a_turn_that_has_changed_since_is_refused(log):
    read_at = log.head.version
    log.submit(m.InteractionAmended, interaction_number=3, response="redacted")
    late = {"text": "Old words", "as_of": read_at}
    assert log.submit(m.SummaryWritten, first_number=2, through_number=4, **late) == "version_conflict"
    assert log.submit(m.NoteWritten, interaction_numbers=(3,), **late) == "version_conflict"
    assert log.submit(m.SummaryWritten, first_number=4, through_number=5, **late) == 10
    assert log.submit(m.NoteWritten, interaction_numbers=(2, 4), **late) == 11


def test_a_memory_names_only_turns_that_are_there(log):
    log.submit(m.InteractionRetracted, interaction_number=5)
    for number in (1, 5, 7, 99):
        assert log.submit(m.NoteWritten, text="x", interaction_numbers=(2, number)) == "not_found"
        assert log.submit(m.SummaryWritten, text="x", first_number=2, through_number=number) == "not_found"
    assert log.submit(m.SummaryWritten, text="x", first_number=2, through_number=log.ask()) == "busy"
    assert [log.submit(m.NoteErased, note_number=n) for n in (2, 6, 99, 7, 7)] == [*["not_found"] * 3, 11, "not_found"]


def test_a_note_with_no_turn_begins_a_conversation_that_holds_only_notes():
    log = Log()
    assert log.submit(m.NoteWritten, text="x", interaction_numbers=(2,)) == "not_found"
    assert (log.submit(m.NoteWritten, text="x"), memory_rules.holds_only_notes(log.head)) == (2, True)
    log.ask()
    assert not memory_rules.holds_only_notes(log.head)


def test_a_conversation_takes_a_bounded_number_of_notes(log, monkeypatch):
    monkeypatch.setattr(memory_rules, "MAX_NOTES", 2)
    assert log.submit(m.NoteWritten, text="x") == "too_many_notes"
    log.submit(m.NoteErased, note_number=7)
    assert log.submit(m.NoteWritten, text="x") == 10


def test_a_fork_copies_no_memory(log):
    fork = Log("fork")
    fork.submit(m.ConversationForked, log.head, source_conversation_id="c")
    copier = ForkCopier(log.head, fork.head, None)
    assert {type(event) for event in copier.copy(log.events)} == {m.InteractionRecorded}


def test_a_backup_from_after_a_notes_erasure_fits_a_store_from_before_it(log):
    stored = log.events[6]
    copy = without_text(stored).model_copy(update={"copied": True})
    assert rules.decide(log.head, copy, log.now, rules.Policy(), earlier=stored) == rules.Duplicate(7)
    other = copy.model_copy(update={"text": "Likes coffee"})
    assert rules.decide(log.head, other, log.now, rules.Policy(), earlier=stored).code == "id_conflict"


def test_a_head_without_memory_is_stored_as_before(log):
    assert b"memory" in snapshots.encode(snapshots.Snapshot(log.head))
    log.submit(m.ConversationCleared)
    assert b"memory" not in snapshots.encode(snapshots.Snapshot(log.head))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"type": "note", "text": " \n"}, "text is empty"),
        ({"type": "note", "text": "x" * 1001}, "1,000 characters"),
        ({"type": "note", "text": "x", "interaction_numbers": [1 << 63]}, "interaction_numbers"),
        ({"type": "note", "text": "x", "supersedes": ["a b"]}, "supersedes"),
        ({"type": "note", "text": "x", "as_of": -1}, "as_of"),
        ({"type": "summary", "text": "x", "first_number": 3, "through_number": 2}, "first_number"),
    ],
)
def test_a_bad_field_is_named(fields, reason):
    with pytest.raises(limits.Invalid, match=reason):
        submissions.from_json({"conversation_id": "c", **fields})
