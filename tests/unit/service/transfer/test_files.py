import gzip
import hashlib
import io
import json

import fastavro
import pytest

from turnlog.events.domain import blobs
from turnlog.events.domain.model import InteractionRecorded
from turnlog.service.transfer import container, json_values
from turnlog.service.transfer.files import read_file
from turnlog.service.transfer.model import BadRecord

CHATS = [
    {"messages": [{"role": "user", "content": f"café {n}"}, {"role": "assistant", "content": "ok"}]} for n in range(3)
]
LINES = "".join(json.dumps(chat, ensure_ascii=False) + "\n" for chat in CHATS)
ALL = [["café 0"], ["café 1"], ["café 2"]]


def read(data):
    items = read_file(io.BufferedReader(io.BytesIO(data.encode() if isinstance(data, str) else data)), "ann")
    return [
        item.where if isinstance(item, BadRecord) else [event.input for _, event in item.events[1:]] for item in items
    ]


@pytest.fixture(autouse=True, params=[7, 1 << 20])
def block_size(request, monkeypatch):
    monkeypatch.setattr(json_values, "_BLOCK", request.param)


@pytest.mark.parametrize(
    "data",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
        json.dumps(CHATS),
        json.dumps(CHATS, indent=2),
        json.dumps([chat["messages"] for chat in CHATS]),
        "\n".join(json.dumps(chat["messages"]) for chat in CHATS),
    ],
    ids=range(8),
)
def test_every_spelling_gives_the_same_conversations(data):
    assert read(data) == ALL


@pytest.mark.parametrize(
    "bad",
    [
        b'{"messages": [',
        b"nonsense",
        b'{"messages": [7]}',
        b'{"a": 1}',
        b'{"messages": [{"role": "User"}]}',
        b'{"created_at": "03/04/2024", "messages": []}',
        b'{"messages": [{"role": "user", "content": "\xe9"}]}',
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_read(bad):
    first, *rest = LINES.encode().splitlines()
    assert read(b"\n".join([first, bad, *rest])) == [ALL[0], "line 2", *ALL[1:]]


def test_a_bad_item_of_an_indented_array_is_named_by_its_first_line():
    assert read(json.dumps(CHATS, indent=2).replace('"caf\\u00e9 1"', "oops")) == [ALL[0], "line 14", ALL[2]]


@pytest.mark.parametrize(
    "data", [json.dumps(CHATS)[:-1], json.dumps(CHATS)[:-9], gzip.compress(LINES.encode(), mtime=0)[:-12]], ids=range(3)
)
def test_a_file_that_was_cut_short_says_so(data):
    assert isinstance(read(data)[-1], str)


def reasons(data, **options):
    items = read_file(io.BufferedReader(io.BytesIO(data)), "ann", **options)
    return [item.reason for item in items if isinstance(item, BadRecord)]


def test_another_encoding_is_never_guessed_and_can_be_named():
    assert all("--encoding" in reason for reason in reasons(LINES.encode("cp1252")))
    assert len(reasons(LINES.encode("cp1252"))) == 3
    assert reasons(LINES.encode("cp1252"), encoding="cp1252") == []


@pytest.mark.parametrize(
    ("large", "limit"),
    [
        (json.dumps({"messages": [{"role": "user", "content": "a" * 5000}]}), "1,000 characters"),
        (json.dumps({"messages": [{}] * 60}), "50 JSON items"),
        ("a" * 5000, "1,000 characters"),
    ],
    ids=["long", "dense", "no JSON"],
)
def test_a_conversation_past_a_limit_is_refused_by_that_limit_and_the_rest_are_read(monkeypatch, large, limit):
    monkeypatch.setattr(json_values, "MAX_CHARACTERS", 1000)
    monkeypatch.setattr(json_values, "MAX_ITEMS", 50)
    assert read(f"{large}\n{LINES}") == ["line 1", *ALL]
    assert limit in reasons(f"{large}\n{LINES}".encode())[0]


def test_bare_messages_count_as_one_conversation(monkeypatch):
    monkeypatch.setattr(json_values, "MAX_ITEMS", 50)
    (reason,) = reasons(b'{"role": "user", "content": "a"}\n' * 100)
    assert "50 JSON items; nothing after line 26 was read" in reason


def test_a_field_that_no_event_can_hold_is_refused_by_size():
    (reason,) = reasons(json.dumps({"note": "a" * 1_000_000, "messages": []}).encode())
    assert "921,600 bytes" in reason


def test_a_message_that_no_blob_can_hold_is_refused_by_size(monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BLOB_BYTES", 950_000)
    (reason,) = reasons(json.dumps({"messages": [{"role": "user", "content": "a" * 1_000_000}]}).encode())
    assert (reason.startswith("turn 1"), "950,000" in reason) == (True, True)


def test_a_long_conversation_comes_in_bounded_parcels_under_the_name_that_its_content_gives():
    record = {"z": {"é": [1.5]}, "messages": [{"role": "user", "content": f"😀 {n}"} for n in range(1200)]}
    parcels = list(read_file(io.BufferedReader(io.BytesIO(json.dumps(record).encode())), "ann"))
    assert [(len(each.events), each.is_last) for each in parcels] == [(500, False), (500, False), (201, True)]
    content = hashlib.sha256(json.dumps(["ann", record], sort_keys=True).encode()).hexdigest()[:24]
    assert parcels[-1].events[-1][1].conversation_id == f"import-{content}"


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "xz"])
def test_an_avro_block_is_read_up_to_its_limit_in_any_codec(monkeypatch, codec):
    monkeypatch.setattr(container, "MAX_BLOCK_BYTES", 20_000)
    ours, theirs = io.BytesIO(), io.BytesIO()
    write, finish = container.container_writer(ours)
    for size in (16_000, 30_000):
        write(InteractionRecorded(conversation_id="c", input="a" * size))
    finish()
    reader = fastavro.reader(io.BytesIO(ours.getvalue()), return_record_name=True)
    fastavro.writer(theirs, reader.writer_schema, reader, codec=codec)
    assert sorted(read(theirs.getvalue()), key=str) == [[], "record 2"]
    assert "20,000 bytes" in reasons(theirs.getvalue())[0]
