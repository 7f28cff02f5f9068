import gzip
import io
import json

import pytest

from turnlog.service.transfer import json_values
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
