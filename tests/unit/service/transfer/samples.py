"""Small conversations in other products' formats, and a way to read them."""

import io
import json
import zipfile

from turnlog.events.domain.model import InteractionRecorded
from turnlog.service.transfer.files import read_file
from turnlog.service.transfer.model import BadRecord, Parcel

SHAREGPT = {
    "id": "identity_0",
    "conversations": [{"from": "human", "value": "A metal?"}, {"from": "gpt", "value": "Tin."}],
}
LANGCHAIN = [{"type": "human", "data": {"content": "A metal?"}}, {"type": "ai", "data": {"content": "Tin."}}]
# These two are one run of version 6 of the AI SDK, as its UI saves it and as `convertToModelMessages` gives it.
AI_SDK_UI = [
    {
        "id": "u1",
        "role": "user",
        "parts": [
            {"type": "text", "text": "Weather here?"},
            {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AAEC"},
        ],
    },
    {
        "id": "a1",
        "role": "assistant",
        "parts": [
            {"type": "step-start"},
            {"type": "reasoning", "id": "r", "text": "Look it up.", "state": "done"},
            {
                "type": "tool-weather",
                "toolCallId": "c1",
                "state": "output-available",
                "input": {"city": "Oslo"},
                "output": {"celsius": -3},
            },
            {
                "type": "tool-weather",
                "toolCallId": "c2",
                "state": "output-error",
                "input": {"city": "Mu"},
                "errorText": "No such city",
            },
            {"type": "step-start"},
            {"type": "source-url", "sourceId": "s", "url": "https://example.com/oslo"},
            {"type": "text", "text": "Snow.", "state": "done"},
        ],
    },
]
AI_SDK_MODEL = [
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Weather here?"},
            {"type": "file", "mediaType": "image/png", "data": "data:image/png;base64,AAEC"},
        ],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "reasoning", "text": "Look it up."},
            {"type": "tool-call", "toolCallId": "c1", "toolName": "weather", "input": {"city": "Oslo"}},
            {"type": "tool-call", "toolCallId": "c2", "toolName": "weather", "input": {"city": "Mu"}},
        ],
    },
    {
        "role": "tool",
        "content": [
            {
                "type": "tool-result",
                "toolCallId": "c1",
                "toolName": "weather",
                "output": {"type": "json", "value": {"celsius": -3}},
            },
            {
                "type": "tool-result",
                "toolCallId": "c2",
                "toolName": "weather",
                "output": {"type": "error-text", "value": "No such city"},
            },
        ],
    },
    {"role": "assistant", "content": [{"type": "text", "text": "Snow."}]},
]


def said(role, *parts, time=None, recipient="all", metadata=None, name=None, **content):
    """A message of ChatGPT's."""
    content = content or {"content_type": "text", "parts": list(parts)}
    about = {"create_time": time, "recipient": recipient, "metadata": metadata or {}}
    return {"author": {"role": role, "name": name}, "content": content, **about}


def chatgpt(*messages, **fields):
    """A conversation of one branch, whose nodes are n1, n2 and so on."""
    mapping = {"n0": {"id": "n0", "message": None, "parent": None, "children": []}}
    for number, message in enumerate(messages, 1):
        grow(mapping, f"n{number - 1}", f"n{number}", message)
    about = {"id": "chat-1", "title": "Métaux", "create_time": 1_700_000_000.5, "update_time": 1_700_000_100.0}
    return about | {"mapping": dict(reversed(mapping.items())), "current_node": f"n{len(messages)}"} | fields


def grow(mapping, parent, name, message):
    mapping[name] = {"id": name, "message": message, "parent": parent, "children": []}
    mapping[parent]["children"].append(name)


def regenerated(**fields):
    """Its second answer was made again, and the user went back to the first and talked on."""
    record = chatgpt(
        said("system", "", metadata={"is_visually_hidden_from_conversation": True}),
        said("user", "A metal?", time=1_700_000_001),
        said("assistant", "Tin.", time=1_700_000_002),
        said("user", "Another?", time=1_700_000_060),
        said("assistant", "Zinc.", time=1_700_000_061),
        **fields,
    )
    grow(record["mapping"], "n2", "again", said("assistant", "Lead.", time=1_700_000_099))
    return record


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str | bytes) else json.dumps(content))
    return data.getvalue()


def items_of(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return list(read_file(io.BufferedReader(io.BytesIO(data)), "ann"))


def events_of(data):
    items = items_of(data)
    assert [item for item in items if not isinstance(item, Parcel)] == []
    return [event for item in items for _, event in item.events]


def turns_of(data):
    return [(each.input, each.response) for each in events_of(data) if isinstance(each, InteractionRecorded)]


def refusal_of(data):
    """Of a file from which nothing is taken."""
    (bad,) = items_of(data)
    assert isinstance(bad, BadRecord)
    return f"{bad.where}: {bad.reason}"
