import copy
import json

import pytest

from tests.unit.service.transfer import samples
from tests.unit.service.transfer.samples import chatgpt, events_of, items_of, refusal_of, regenerated, said, turns_of
from turnlog.service.transfer.model import Parcel

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAEC"}}


def kept(data):
    return [message for event in events_of(data)[1:] for message in event.details["openai_messages"]]


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_chatgpt_gives_the_current_branch_with_its_title_and_times():
    created, *turns = events_of([regenerated()])
    assert (created.conversation_id, created.name, created.owner) == ("chat-1", "Métaux", "ann")
    assert [each.occurred_at.timestamp() for each in (created, *turns)] == [
        1_700_000_000.5,
        1_700_000_001,
        1_700_000_060,
    ]
    assert [(each.prompt, each.input, each.response) for each in turns] == [
        ("", "A metal?", "Tin."),
        ("", "Another?", "Zinc."),
    ]


@pytest.mark.parametrize("current", [None, "gone"])
def test_chatgpt_without_a_current_node_gives_the_newest_branch(current):
    assert turns_of(regenerated(current_node=current)) == [("A metal?", "Lead.")]


def test_a_later_export_of_chatgpt_begins_with_the_same_events():
    earlier = regenerated(current_node="n3", update_time=1_700_000_002, is_archived=False)
    assert events_of(regenerated(is_archived=True))[:2] == events_of(earlier)


def test_chatgpts_instructions_thoughts_and_tools_are_kept_apart_from_what_was_said():
    photo = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    files = {"attachments": [{"id": "file_1", "name": "a.png"}, {"id": "file_2", "name": "b.pdf"}]}
    record = chatgpt(
        said("user", content_type="user_editable_context", user_profile="A smith.", user_instructions="Be brief."),
        said("user", content_type="multimodal_text", parts=[photo, "Its mass?"], metadata=files),
        said("assistant", content_type="model_editable_context", model_set_context=""),
        said("assistant", content_type="thoughts", thoughts=[{"summary": "Weigh", "content": "Multiply."}]),
        said("assistant", content_type="code", text="2*3", recipient="python"),
        said("tool", content_type="execution_output", text="6", name="python"),
        said("assistant", "6 kg.", metadata={"model_slug": "gpt-5"}),
        said("assistant", "Likes tin.", recipient="bio"),
        said("assistant", content_type="reasoning_recap", content="Thought for 2s"),
        said("user", content_type="multimodal_text", parts=[{"content_type": "audio_transcription", "text": "Thanks"}]),
    )
    assert turns_of(record) == [("Its mass?", "6 kg."), ("Thanks", "")]
    assert events_of(record)[1].prompt == "A smith.\nBe brief."
    assert kept(record)[1:6] == [
        {
            "role": "user",
            "content": [
                {"type": "image_url", "image_url": {"url": "sediment://file_1"}},
                {"type": "text", "text": "Its mass?"},
                {"type": "file", "file": {"file_id": "file_2", "filename": "b.pdf"}},
            ],
        },
        {"role": "assistant", "content": "", "reasoning_content": "Weigh\nMultiply."},
        {"role": "assistant", "content": "", "tool_calls": [call("n5", "python", {"input": "2*3"})]},
        {"role": "tool", "content": "6", "tool_call_id": "n5", "name": "python"},
        {"role": "assistant", "content": "6 kg.", "model": "gpt-5"},
    ]


def test_chatgpts_markers_of_citations_become_links():
    new, unknown, old = "\ue200cite\ue202turn0search1\ue201", "\ue200navlist\ue202x\ue201", "\u30103\u2020source\u3011"
    metadata = {
        "content_references": [
            {"matched_text": " ", "alt": ""},
            {"matched_text": new, "alt": "([A](https://a.example))"},
        ],
        "citations": [{"start_ix": 4, "metadata": {"title": "B", "url": "https://b.example"}}],
    }
    record = chatgpt(said("user", "?"), said("assistant", f"Tin.{old} Soft. {new}{unknown}", metadata=metadata))
    assert turns_of(record) == [("?", "Tin. ([B](https://b.example)) Soft. ([A](https://a.example))")]


@pytest.mark.parametrize(("parent", "cause"), [("n5", "its own ancestor"), ("lost", "is not in `mapping`")])
def test_a_broken_tree_is_refused_by_its_conversations_id(parent, cause):
    record = regenerated()
    record["mapping"]["n4"]["parent"] = parent
    assert refusal_of(record).startswith("line 1 (id 'chat-1')")
    assert cause in refusal_of(record)


def test_sharegpt_is_imported():
    assert turns_of([samples.SHAREGPT]) == turns_of(samples.SHAREGPT["conversations"]) == [("A metal?", "Tin.")]
    assert events_of(samples.SHAREGPT)[0].conversation_id == "identity_0"


def test_sharegpts_system_prompt_and_calls_are_read():
    lines = [
        ("Human", "Warm?"),
        ("function_call", '{"name": "weather", "arguments": {"city": "Oslo"}}'),
        ("observation", "-3"),
        ("bing", "No."),
    ]
    record = {"system": "Be brief.", "conversations": [{"from": who, "value": text} for who, text in lines]}
    assert kept(record) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Warm?"},
        {"role": "assistant", "content": "", "tool_calls": [call("call_1", "weather", {"city": "Oslo"})]},
        {"role": "tool", "content": "-3", "tool_call_id": "call_1"},
        {"role": "assistant", "content": "No."},
    ]


@pytest.mark.parametrize(
    "data", [samples.LANGCHAIN, [samples.LANGCHAIN], {"messages": samples.LANGCHAIN}], ids=range(3)
)
def test_langchains_messages_are_read_bare_or_in_a_conversation(data):
    assert turns_of(data) == [("A metal?", "Tin.")]


@pytest.mark.parametrize("saver", ["message_to_dict", "dumpd", "model_dump"])
def test_what_langchain_saves_is_read_as_langchain_converts_it(saver):
    lc, load = (pytest.importorskip(f"langchain_core.{name}") for name in ("messages", "load"))
    save = {"message_to_dict": lc.message_to_dict, "dumpd": load.dumpd, "model_dump": lc.BaseMessage.model_dump}[saver]
    originals = [
        lc.SystemMessage("Be brief."),
        lc.HumanMessage(
            [{"type": "text", "text": "Warm?"}, {"type": "image", "base64": "AAEC", "mime_type": "image/png"}]
        ),
        lc.AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "c1"}]),
        lc.ToolMessage("-3", tool_call_id="c1"),
        lc.AIMessageChunk("No."),
        lc.ChatMessage("Thanks", role="user"),
    ]
    read = kept([save(each) for each in originals])
    without_ids = [{name: value for name, value in each.items() if name != "id"} for each in read]
    assert without_ids == lc.convert_to_openai_messages(originals)


@pytest.mark.parametrize("messages", [samples.AI_SDK_UI, samples.AI_SDK_MODEL], ids=["ui", "model"])
def test_the_ai_sdks_steps_become_messages(messages):
    calls = [call("c1", "weather", {"city": "Oslo"}), call("c2", "weather", {"city": "Mu"})]
    assert turns_of(messages) == [("Weather here?", "Snow.")]
    assert [{name: value for name, value in each.items() if name != "id"} for each in kept(messages)[:-1]] == [
        {"role": "user", "content": [{"type": "text", "text": "Weather here?"}, IMAGE]},
        {"role": "assistant", "content": "", "tool_calls": calls, "reasoning_content": "Look it up."},
        {"role": "tool", "content": '{"celsius": -3}', "tool_call_id": "c1", "name": "weather"},
        {"role": "tool", "content": "No such city", "tool_call_id": "c2", "name": "weather"},
    ]


def test_version_4_of_the_ai_sdk_is_read_with_its_times_and_says_nothing_twice():
    used = {"state": "result", "toolCallId": "c1", "toolName": "look", "args": {}, "result": "tin"}
    photo = {"contentType": "image/png", "url": IMAGE["image_url"]["url"]}
    parts = [{"type": "tool-invocation", "toolInvocation": used}, {"type": "text", "text": "Tin."}]
    messages = [
        {
            "role": "user",
            "content": "This?",
            "createdAt": "2025-01-02T03:04:05.000Z",
            "experimental_attachments": [photo],
        },
        {"role": "assistant", "content": "Tin.", "toolInvocations": [used], "parts": parts},
    ]
    record = {"id": "c", "userId": "bob", "createdAt": "2025-01-01T00:00:00Z", "messages": messages}
    created, turn = events_of(record)
    assert (created.owner, created.occurred_at.day, turn.occurred_at.day) == ("bob", 1, 2)
    assert [each["content"] for each in kept(record)] == [[{"type": "text", "text": "This?"}, IMAGE], "", "tin", "Tin."]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "user", "text": "A metal?"}, "no `content`, only 'role', 'text'"),
        ({"role": "assistant", "message": "Tin."}, "no `content`"),
        ({"role": "user", "content": {"parts": ["A metal?"]}}, "neither text nor a list"),
        ({"role": "user", "content": [{"type": "text", "value": "A metal?"}]}, "only a part of the type 'text'"),
        ({"role": "user", "parts": [{"text": "A metal?"}]}, "`type` is missing"),
        ({"role": "user", "parts": [{"type": "riddle", "riddle": "A metal?"}]}, "'riddle'"),
        ({"type": "customer", "data": {"content": "A metal?"}}, "its type is 'customer'"),
        ({"type": "human", "data": {"text": "A metal?"}}, "its type is 'human'"),
        ({"type": "remove", "data": {"id": "3"}}, "order to remove"),
        ({"from": "narrator", "value": "A metal?"}, "from 'narrator'"),
        ({"from": "human", "value": None}, "`value` is missing"),
    ],
)
def test_a_message_that_is_not_understood_is_refused_and_never_a_blank_turn(message, cause):
    assert cause in refusal_of({"messages": [message]})
    assert cause in refusal_of([message])


def test_bare_messages_are_refused_together_so_that_no_turn_lacks_its_question():
    assert "its type is 'human'" in refusal_of([{"type": "human", "data": {}}, samples.LANGCHAIN[1]])


def test_rows_of_the_ai_sdks_messages_go_to_the_chats_that_they_name():
    rows = [message | {"chatId": chat} for message in samples.AI_SDK_UI for chat in "ab"]
    assert [each.conversation_id for each in events_of(rows)] == ["a", "a", "b", "b"]
    assert turns_of(rows) == [("Weather here?", "Snow.")] * 2


def test_an_unknown_kind_is_kept_beside_text_and_refused_in_its_place():
    widget = said("assistant", content_type="widget", size=3)
    assert "'widget'" in refusal_of(chatgpt(said("user", "?"), widget))
    record = chatgpt(said("user", "?"), widget, said("assistant", "Tin."))
    assert kept(record)[1]["content"] == [{"type": "widget", "content_type": "widget", "size": 3}]


def test_openais_messages_without_text_are_kept_as_they_are():
    messages = [
        {"role": "user", "content": [IMAGE]},
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
        {"role": "assistant", "tool_calls": [call("c2", "look", {})]},
    ]
    assert kept(messages) == messages


def _with_one_value_wrong(value):
    yield from (None, 7, "x", [[]], {"type": []})
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        for wrong in _with_one_value_wrong(value[key]):
            changed = copy.copy(value)
            changed[key] = wrong
            yield changed


@pytest.mark.parametrize(
    "record",
    [regenerated(), samples.SHAREGPT, samples.LANGCHAIN, samples.AI_SDK_UI, samples.AI_SDK_MODEL],
    ids=range(5),
)
def test_a_value_of_the_wrong_type_never_costs_the_next_conversation(record):
    after = {"id": "after", "messages": []}
    for wrong in _with_one_value_wrong(record):
        parcels = [item for item in items_of([wrong, after]) if isinstance(item, Parcel)]
        assert "after" in [parcel.events[0][1].conversation_id for parcel in parcels]


def test_a_reply_in_pieces_is_one_response_and_a_hidden_message_is_none_of_it():
    hidden = said("assistant", "Aside.", metadata={"is_visually_hidden_from_conversation": True})
    record = chatgpt(said("user", "Metals?"), said("assistant", "Tin."), said("assistant", "Zinc."), hidden)
    rows = [{"from": who, "value": text} for who, text in (("human", "Metals?"), ("gpt", "Tin."), ("gpt", "Zinc."))]
    assert turns_of(record) == turns_of({"conversations": rows}) == [("Metals?", "Tin.\n\nZinc.")]
    assert kept(record)[-1]["reasoning_content"] == "Aside."


def test_half_an_emoji_does_not_cost_chatgpt_its_conversation():
    exported = json.dumps(chatgpt(said("user", "Hi \ud83d"), said("assistant", "😀"))).encode()
    assert turns_of(exported) == [("Hi \ufffd", "😀")]


@pytest.mark.parametrize(
    "message",
    [{"role": "user", "content": None, "text": "A metal?"}, {"role": "user", "parts": [{"type": "data-x", "data": 1}]}],
)
def test_a_message_that_says_its_words_elsewhere_is_not_stored_blank(message):
    assert "would be blank" in refusal_of([message])


def test_langchains_bare_rows_of_different_sessions_stay_apart():
    rows = [{"type": "human", "data": {"content": name}, "session_id": name} for name in "aba"]
    turns = [event for event in events_of(rows) if hasattr(event, "input")]
    assert [(each.conversation_id, each.input) for each in turns] == [("a", "a"), ("a", "a"), ("b", "b")]
