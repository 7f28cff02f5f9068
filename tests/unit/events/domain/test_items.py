import base64
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.events.domain import blobs, codec, items, limits, overflow, rules
from turnlog.events.domain import model as m
from turnlog.events.domain.blobs import Blob
from turnlog.events.domain.forks import ForkCopier
from turnlog.events.domain.head import Head
from turnlog.events.domain.transcript import begun_by, changed_by

NOW = datetime(2030, 1, 1, tzinfo=UTC)
AT = {"conversation_id": "c", "occurred_at": NOW}
USER, REPLY = items.message("user", "Hi"), items.message("assistant", "Hello")
CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
PHOTO = "data:image/png;base64," + base64.b64encode(bytes(range(256)) * 4000).decode()


def recorded(*given):
    return m.InteractionRecorded(**AT, extensions=items.label_for(given), **items.said_in(given))


def blobs_in(chunks):
    joined = {}
    for chunk in chunks:
        earlier = joined[chunk.blob_id].content if chunk.part else b""
        joined[chunk.blob_id] = Blob(chunk.blob_id, earlier + chunk.content, chunk.media_type)
    return joined


def accepted(head, *events):
    for event in events:
        head = rules.decide(head, event, NOW, rules.Policy()).head
    return head


@pytest.mark.parametrize(
    "large",
    [
        [{"role": "user", "content": [{"type": "input_image", "image_url": PHOTO}]}],
        [{"type": "file", "data": PHOTO + "\n"}],
        [{"type": "function_call_output", "output": "é" * 600_000}],
        [{"type": "table", "rows": [[n, "cell"] for n in range(90_000)]}, REPLY],
        [items.message("user", f"{n} " * 400) for n in range(900)],
        [items.message("assistant", "long " * 300_000)],
    ],
    ids=["image", "loose base64", "text", "many values", "many items", "a long reply"],
)
def test_what_does_not_fit_moves_to_blobs_and_comes_back_equal(large):
    event, chunks = overflow.fitted(recorded(*large))
    for each in (event, *chunks):
        limits.check(each)
        limits.check_size(len(codec.encode(each)))
    assert set(blobs.needed_by(event)) == {chunk.blob_id for chunk in chunks}
    assert list(overflow.restored_items(items.carried_by(event), blobs_in(chunks))) == large


def test_an_event_that_fits_is_left_as_the_first_release_can_read_it():
    event = recorded({"type": "note", "text": "x" * 800_000})
    assert overflow.fitted(event) == (event, [])


def test_a_value_past_the_limit_is_refused_by_its_size():
    with pytest.raises(limits.Invalid, match="20,971,521 bytes"):
        overflow.fitted(recorded({"output": "x" * (blobs.MAX_BLOB_BYTES + 1)}))


_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from(["type", "role", "content", "turnlog.blob"]), _json), min_size=1))
def test_an_item_of_any_kind_is_kept_whole(given):
    assert list(begun_by(codec.decode(codec.encode(recorded(*given)))).items) == given


def test_the_side_that_has_only_text_gets_a_message():
    def after(asked, **answer):
        question = m.QuestionAsked(**AT, text="Hi", extensions=items.label_for(asked))
        return changed_by(begun_by(question), m.QuestionAnswered(**AT, question_id="q", text="Hello", **answer)).items

    assert after([]) == ()
    assert after([USER]) == (USER, REPLY)
    assert after([], extensions=items.label_for([CALL])) == (USER, CALL, REPLY)


def test_a_new_response_leaves_none_of_the_old_among_the_items():
    amended = changed_by(
        begun_by(recorded(USER, CALL, REPLY)), m.InteractionAmended(**AT, interaction_number=0, response="Bye")
    )
    assert amended.items == (USER, CALL, items.message("assistant", "Bye"))


@pytest.mark.parametrize("label", ["{", "{}", "[1]", '[{"a": "\\ud800"}]'])
def test_a_label_that_holds_no_items_is_refused_and_never_stops_a_reader(label):
    event = m.InteractionRecorded(**AT, extensions={items.ITEMS_LABEL: label})
    with pytest.raises(limits.Invalid, match="items"):
        limits.check(event)
    assert begun_by(event).items == ()


def test_an_event_is_refused_unless_every_chunk_of_its_blobs_is_there():
    event, chunks = overflow.fitted(recorded({"image_url": PHOTO}))
    refusal = rules.decide(accepted(Head("c"), *chunks[:-1]), event, NOW, rules.Policy())
    assert "upload it first" in refusal.reason
    assert accepted(Head("c"), *chunks, event).num_interactions == 1


def test_a_writes_own_chunks_do_not_make_its_expected_version_stale():
    event, chunks = overflow.fitted(recorded({"image_url": PHOTO}).model_copy(update={"expected_version": 0}))
    head = accepted(Head("c"), *chunks, event)
    assert rules.decide(head, event, NOW, rules.Policy()).code == "version_conflict"


def test_chunks_do_not_hide_that_a_conversation_was_created_before():
    event, chunks = overflow.fitted(recorded({"image_url": PHOTO}).model_copy(update={"expected_version": 0}))
    head = accepted(Head("c"), m.ConversationCreated(**AT, event_id="created"), *chunks)
    assert rules.decide(head, event, NOW, rules.Policy()).code == "version_conflict"


MANY = [{"type": "note", "text": "x" * 10_000}] * 100


@pytest.mark.parametrize(
    ("others", "reply"),
    [(MANY, REPLY), ([], REPLY | {"notes": MANY}), ([], items.message("assistant", "long " * 300_000))],
    ids=["among many", "moved whole", "its text moved"],
)
def test_a_new_response_replaces_an_old_one_that_is_in_a_blob(others, reply):
    event, chunks = overflow.fitted(recorded(USER, *others, reply))
    turn = changed_by(begun_by(event), m.InteractionAmended(**AT, interaction_number=0, response="Bye"))
    assert overflow.restored_items(turn.items, blobs_in(chunks)) == (USER, *others, items.message("assistant", "Bye"))
    assert bool(turn.blobs) == ("notes" in reply or bool(others))


def test_an_answer_whose_message_is_in_a_blob_is_not_given_a_second():
    answer = m.QuestionAnswered(**AT, question_id="q", text="Hello", extensions=items.label_for([*MANY, REPLY]))
    answer, chunks = overflow.fitted(answer)
    turn = changed_by(begun_by(m.QuestionAsked(**AT, text="Hi")), answer)
    assert overflow.restored_items(turn.items, blobs_in(chunks)) == (USER, *MANY, REPLY)


def test_an_item_that_is_taken_out_shows_in_no_other_field():
    given = [USER, items.message("system", "Secret")]
    imported = m.InteractionRecorded(**AT, details={items.KEPT: given}, **items.said_in(given))
    labels = items.label_for([USER]) | {items.INPUT_LABEL: "Hi"}
    for event in (imported, recorded(*given)):
        turn = changed_by(begun_by(event), m.InteractionAmended(**AT, interaction_number=0, extensions=labels))
        assert turn.items == (USER,)
        assert "Secret" not in turn.model_dump_json()


def test_a_fork_reads_only_the_chunks_that_it_copies_and_those_once():
    source, log = Head("c"), []
    for mark in "ab":
        event, chunks = overflow.fitted(recorded({"output": mark * 1_000_000}))
        for each in (*chunks, event):
            decision = rules.decide(source, each, NOW, rules.Policy())
            source, log = decision.head, [*log, *decision.events]
    fork = accepted(Head("f"), m.ConversationCreated(conversation_id="f", occurred_at=NOW))
    copier, read, copies = ForkCopier(source, fork, source.visible()[0]), [], []
    while copier.surveyed < source.version:
        read.append(log[copier.surveyed])
        copier.survey(read[-1:])
    while not copier.is_done:
        read.append(log[copier.taken])
        copies += copier.copy(read[-1:])
    assert [event.number for event in read if isinstance(event, m.BlobStored)] == [2, 3]
    assert [type(event) for event in copies] == [m.BlobStored, m.BlobStored, m.InteractionRecorded]


def test_a_value_that_is_repeated_counts_each_time_when_it_is_stored_and_when_it_is_put_back(monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BYTES_PER_EVENT", 2_500_000)
    image = {"image_url": PHOTO}
    with pytest.raises(limits.Invalid, match="too large"):
        overflow.fitted(recorded(image, image, image))
    event, chunks = overflow.fitted(recorded(image))
    (reference,) = items.carried_by(event)
    assert overflow.restored_items([reference] * 3, blobs_in(chunks)) == (image, image, reference)
