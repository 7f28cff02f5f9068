"""What particular endpoints demand and do, played by a scripted one."""

import itertools
import json
from enum import Enum

import pytest
from pydantic import BaseModel

from tests.scripted_model import Say
from tests.unit.agents.models.test_client import asking
from tests.unit.agents.planner.kit import turn
from turnlog.agents.models import ModelFailed, ToolSpec, backoff, complete
from turnlog.agents.models.backoff import QUOTA_SECONDS, Backoff
from turnlog.agents.models.schemas import tool_parameters
from turnlog.agents.planner.messages import VERDICT_SCHEMA, plan_schema
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.hits import ScoredPassage
from turnlog.agents.search.steps import Asked, SearchSteps


class Size(Enum):
    SMALL = "small"


class Box(BaseModel):
    size: Size
    inside: list["Box"] = []


class Order(BaseModel):
    box: Box | None = None
    definitions: str = ""


async def test_a_tools_schema_reaches_the_endpoint_with_its_references_written_out(server):
    server.script = ["ok"]
    await complete(server.models().get(), asking(tools=(ToolSpec("order", "", Order.model_json_schema()),)))
    sent = server.requests[0].body["tools"][0]["function"]["parameters"]
    box = sent["properties"]["box"]["anyOf"][0]["properties"]
    assert (box["size"]["enum"], box["inside"]["items"]) == (["small"], {"type": "object"})
    assert "definitions" in sent["properties"]
    assert "$" not in json.dumps(sent)


def test_references_that_multiply_are_written_out_only_so_far():
    levels = {f"t{n}": {"properties": {name: {"$ref": f"#/$defs/t{n + 1}"} for name in "ab"}} for n in range(28)}
    assert len(json.dumps(tool_parameters({"$ref": "#/$defs/t0", "$defs": levels}))) < 100_000


@pytest.mark.parametrize("schema", [{"type": "object"}, {}, {"type": "object", "properties": None}])
def test_a_tool_without_arguments_has_the_properties_that_openai_demands(schema):
    assert tool_parameters(schema) == {"type": "object", "properties": {}}


def test_an_array_has_the_items_that_openai_demands():
    assert tool_parameters({"properties": {"a": {"type": "array"}}})["properties"]["a"]["items"] == {}


async def test_a_schema_is_strict_where_it_can_be_and_until_the_endpoint_refuses_that(server):
    server.script = ["{}", "{}", Say(status=400, error="unknown field: strict"), "{}"]
    model = server.models().get()
    for schema in (plan_schema([], 3) | {"additionalProperties": True}, VERDICT_SCHEMA, VERDICT_SCHEMA):
        await complete(model, asking(schema=schema))
    strict = [seen.body["response_format"]["json_schema"].get("strict") for seen in server.requests]
    assert strict == [None, True, True, None]


async def test_a_rewrite_and_a_hits_answer_leave_room_for_reasoning(server):
    def reasoner(seen):
        if seen.body["max_tokens"] < 1000:
            return Say("<think>Let me", finish_reason="length")
        return "<think>So.</think>" + ('{"answer": "1809", "score": 1}' if "response_format" in seen.body else "born")

    server.script = reasoner
    steps, model = SearchSteps(Templates()), server.models().get()
    asked = Asked(text="When?", owner="ann", history=[turn("Lincoln?", "Yes.")])
    assert (await steps.rewrite(model, asked)).rewritten_query == "born"
    hit = ScoredPassage(index="i", id="a", score=1, title="", text="1809")
    assert (await steps.hit_answers(model, asked, "born", [hit])).details["hit_answers"][0]["answer"] == "1809"
    assert server.requests[-1].body["response_format"]["json_schema"]["strict"]


def test_a_rate_limit_that_names_no_time_is_waited_out_for_over_a_minute():
    assert 60 < sum(iter(Backoff(3, QUOTA_SECONDS).after_rate_limit, None)) < 90
    assert Backoff(0, QUOTA_SECONDS).after_rate_limit() is None


async def test_such_a_rate_limit_uses_up_no_retries(server, monkeypatch):
    monkeypatch.setattr(backoff, "_LONGEST_SECONDS", 0.001)
    server.script = [*[Say(status=429)] * 8, "ok"]
    assert (await complete(server.models(retries=1).get(), asking())).text == "ok"


@pytest.mark.parametrize(
    ("say", "retries"),
    [
        (Say(status=429, error="10 requests a minute"), 0),
        (Say(status=429, error={"code": "insufficient_quota", "message": "10 requests a minute"}), 3),
        (Say(whole=("application/json", '{"error": "10 requests a minute"}')), 0),
    ],
)
async def test_a_failure_gives_the_endpoints_words(server, say, retries):
    server.script = itertools.repeat(say)
    with pytest.raises(ModelFailed, match="10 requests a minute"):
        await complete(server.models(retries=retries).get(), asking())
    assert len(server.requests) == 1


async def test_a_base_urls_query_follows_the_path(server):
    server.script = ["ok"]
    await complete(server.models(url=f"{server.url}?api-version=2024-10-21").get(), asking())
    assert server.requests[0].query == "api-version=2024-10-21"


@pytest.mark.parametrize(
    ("kind", "body", "named"),
    [
        ("application/json", '{"completion": "secret"}', "its fields are completion"),
        ("application/json", '{"choices": [{"text": "secret", "finish_reason": "stop"}]}', "no message in `choices`"),
        ("application/json", '["secret"]', "not one JSON object"),
        ("application/x-ndjson", '{"response": "secret"}\n{"done": true}', "application/x-ndjson"),
        ("text/event-stream", 'data: {"type": "delta", "text": "secret"}\n\n', "its fields are type, text"),
        ("text/html", "<p>secret</p>", "text/html"),
        ("text/plain", "secret", "plain text"),
    ],
)
async def test_a_reply_in_another_format_is_named_and_not_retried(server, kind, body, named):
    server.script = [Say(whole=(kind, body))]
    with pytest.raises(ModelFailed, match="OpenAI's chat completions format") as failure:
        await complete(server.models().get(), asking())
    assert named in str(failure.value)
    assert "secret" not in str(failure.value)
