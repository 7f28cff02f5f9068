"""The pure parts of the model client."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr, TypeAdapter, ValidationError

from turnlog.agents.config import Assistants, ModelConfig, model_configs
from turnlog.agents.models import Message, ModelFailed, Models, Restart, ToolCall, parse_json
from turnlog.agents.models.budget import fit, message_tokens
from turnlog.agents.models.endpoint import retry_after_seconds
from turnlog.agents.models.reasoning import ReasoningFilter
from turnlog.events.domain.errors import Misconfigured

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    "text",
    [
        '{"code": "```json\\n[1]\\n```"}',
        '```json\n{"code": "```json\\n[1]\\n```"}\n```',
        'As [1] says:\n```\n{"code": "```json\\n[1]\\n```"}\n```\nDone.',
    ],
)
def test_json_parses_in_a_fence_and_with_a_fence_inside(text):
    assert parse_json(text) == {"code": "```json\n[1]\n```"}


@pytest.mark.parametrize("text", ["", "No.", '{"a": [1]', "[" * 100_000], ids=range(4))
def test_text_without_whole_json_is_an_error(text):
    with pytest.raises(ValueError, match="no complete JSON"):
        parse_json(text)


REPLIES = {
    "<think>a</think>\nb c": "b c",
    " a <b> </think> b < c": "b < c",
    'I will say "x"</think>x': "x",
    "<think>never closed": "",
    "Reasoning ends with `</think>`.": "Reasoning ends with `</think>`.",
    "Write <think> and </think>.": "Write <think> and </think>.",
    "a </thin": "a </thin",
}


@seeded
@given(st.sampled_from(sorted(REPLIES)), st.sets(st.integers(0, 32)), st.booleans())
def test_the_visible_text_does_not_depend_on_how_a_reply_is_split(reply, cuts, holding):
    visible, edges = ReasoningFilter(holding=holding), [0, *sorted(cuts), 99]
    pieces = [piece for a, b in itertools.pairwise(edges) for piece in visible.feed(reply[a:b])]
    shown = ""
    for piece in pieces + visible.finish():
        shown = "" if piece == Restart() else shown + piece
    assert shown == visible.text == REPLIES[reply]
    assert not (holding and Restart() in pieces)


def exchange(name, size):
    calls = tuple(ToolCall(f"{name}{n}", "f", "{}") for n in range(2))
    return [Message("assistant", tool_calls=calls), *(Message("tool", "r" * size, tool_call_id=c.id) for c in calls)]


@seeded
@given(st.integers(30, 1500), st.integers(1, 900))
def test_any_budget_keeps_instructions_and_question_and_never_parts_a_call_from_its_result(budget, size):
    system, question = Message("system", "Be kind."), Message("user", "And now?")
    earlier = [Message("user", "Before"), *exchange("a", size), Message("assistant", "Done.")]
    messages = [system, *earlier, question, *exchange("b", size), *exchange("c", size)]
    kept, cut = fit(messages, budget)
    assert message_tokens(kept) <= budget
    assert kept[0] == system
    assert question in kept
    assert [call.id for m in kept for call in m.tool_calls] == [m.tool_call_id for m in kept if m.role == "tool"]
    assert (cut is None) == (list(kept) == messages)


def test_long_data_gives_way_before_short_data_and_the_question():
    short, long = "s" * 100, "l" * 9000
    [kept], cut = fit([Message("user", f"<{short}><{long}> Why?", cuttable=(short, long))], 300)
    assert kept.text.startswith(f"<{short}><lll")
    assert kept.text.endswith("l [cut]> Why?")
    assert cut.characters > 8000


def test_a_question_larger_than_the_context_is_refused_rather_than_cut():
    with pytest.raises(ModelFailed) as failure:
        fit([Message("user", "q" * 9000)], 300)
    assert failure.value.code == "prompt_too_large"


@pytest.mark.parametrize(
    ("header", "seconds"), [("2", 2), ("Thu, 01 Jan 1970 00:00:15 GMT", 5), ("-1", 0), ("nan", None), ("", None)]
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after_seconds(header, now=10) == seconds


def test_a_key_goes_only_to_the_endpoint_that_it_was_set_for():
    tables = {"small": ModelConfig(model="s"), "far": ModelConfig(url="http://far.test/v1")}
    configs = model_configs(tables, "http://near.test/v1", "big", SecretStr("k"))
    assert {name: (config.url, config.key) for name, config in configs.items()} == {
        "default": ("http://near.test/v1", SecretStr("k")),
        "small": ("http://near.test/v1", SecretStr("k")),
        "far": ("http://far.test/v1", None),
    }


@pytest.mark.parametrize(
    ("tables", "url", "model"), [({}, None, "gpt"), ({"a": ModelConfig()}, None, None), ({}, "near.test:80", None)]
)
def test_a_model_without_an_address_is_an_error_and_has_no_default_host(tables, url, model):
    with pytest.raises(Misconfigured, match=r"(?i)url"):
        model_configs(tables, url, model, None)


def test_an_unknown_model_is_named():
    with pytest.raises(ModelFailed, match="'big'"):
        Models().get("big")


def test_an_assistant_is_a_search_unless_its_name_or_kind_says_otherwise():
    read = TypeAdapter(Assistants).validate_python
    assistants = read({"docs": {"index": "docs"}, "chat": {"history": 2}, "pal": {"kind": "chat"}})
    assert [assistant.kind for assistant in assistants.values()] == ["search", "chat", "chat"]
    with pytest.raises(ValidationError, match="kind must be one of"):
        read({"docs": {"kind": "serch"}})
