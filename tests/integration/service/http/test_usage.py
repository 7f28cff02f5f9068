import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.integration.service.http.desk import ask, caller
from tests.integration.service.http.sse import messages, next_of
from tests.scripted_model import Say
from tests.stack import new_id, until
from turnlog import CannotAnswer, InteractionRecorded
from turnlog.agents.models import Message, Models, Request, complete
from turnlog.agents.spending.budgets import Budgets
from turnlog.agents.spending.config import BudgetConfig, Price
from turnlog.service.app.backend import Backend


async def usage(http, **parameters):
    return (await http.get("/v1/usage", params=parameters)).raise_for_status().json()


async def test_bad_turns_are_found_by_score_and_attributes_and_exported_as_an_evaluation_set(desk):
    ann, name = await caller(desk, role="customer"), new_id()
    turns = [await ask(ann, text, name, attributes={"user": {"plan": text}}) for text in ("pro", "free", "pro")]
    paths = [f"/v1/interactions/{turn['interaction_id']}/feedback" for turn in turns]
    for path, score in ((paths[0], -1), (paths[0], 1), (paths[1], -0.5), (paths[2], -1)):
        rated = (await ann.post(path, json={"score": score, "comment": "Hm."})).json()
        assert (rated["feedback"]["score"], rated["feedback"]["comment"]) == (score, "Hm.")
    for bad in ({"score": 2}, {"score": True}, {"score": "1"}, {}):
        assert (await ann.post(paths[0], json=bad)).json()["field"] == "score"
    waiting = (await ann.post(f"/v1/conversations/{new_id()}/questions", json={"text": "x", "agent": "absent"})).json()
    assert (
        await ann.post(f"/v1/interactions/{waiting['interaction_id']}/feedback", json={"score": 0})
    ).status_code == 409

    async def found(query):
        hits = (await ann.get(f"/v1/search?{query}")).json()["hits"]
        return sorted(turns.index(next(t for t in turns if t["number"] == h["interaction"]["number"])) for h in hits)

    assert await found("max_score=-0.5") == [1, 2]
    assert await found("min_score=0") == [0]
    assert await found("max_score=0&attribute=user.plan=pro") == [2]
    assert (await ann.get("/v1/search?attribute=pro")).json()["field"] == "attribute"

    chosen = ("export", "--owner", ann.owner, "--max-score", "0", "--attribute", "user.plan=free")
    (line,) = map(json.loads, (await desk.cli(*chosen, "--format", "openai")).stdout.splitlines())
    assert (line["interaction_id"], line["feedback"]["score"]) == (turns[1]["interaction_id"], -0.5)
    assert [each["content"] for each in line["messages"]] == ["pro", "At your service.", "free", "At your service."]
    exported = (await desk.cli(*chosen)).stdout
    assert {json.loads(each)["conversation_id"] for each in exported.splitlines()} == {name}
    await desk.cli("import", "-", stdin=exported.replace(name, copy := new_id()))
    await desk.client.retract(turns[0]["interaction_id"])
    fork = (await desk.client.fork(name)).conversation_id
    assert [item.feedback.score for item in await desk.history(copy)] == [1, -0.5, -1]
    assert [item.feedback.score for item in await desk.history(fork)] == [-0.5, -1]


async def test_an_unknown_query_parameter_is_named_in_the_reply(desk):
    user = await caller(desk)
    response = await user.get("/v1/search?max_scor=0&q=x&%22%0D%0A%C3%A9")
    assert response.json()["warnings"][0].endswith("max_scor is unknown, and was ignored; did you mean max_score?")
    assert (response.json()["hits"], len(response.headers.get_list("warning"))) == ([], 2)
    assert "warnings" in (await user.post(f"/v1/conversations/{new_id()}/questions?wait=1", json={"text": "x"})).json()
    assert "warnings" not in (await user.get("/v1/search?max_score=0")).json()
    theirs = await user.get("/_plugins/_ml/memory?size=1&max_results=1&pretty")
    assert (list(theirs.json()), theirs.headers["warning"].count("unknown")) == (["memories", "next_token"], 1)


async def test_usage_adds_up_to_what_the_endpoint_served_by_model_and_a_fork_adds_nothing(desk):
    ann, name, before = await caller(desk), new_id(), len(desk.model.requests)
    await ask(ann, "How much holiday do I get?", name, agent="chat")
    await ask(ann, "And sick leave?", name, agent="two-models")
    fork = (await ann.post(f"/v1/conversations/{name}/fork")).json()["conversation_id"]
    await ask(ann, "Thanks", fork, agent="chat")
    served = {}
    for seen, agent in zip(desk.model.requests[before:], ("chat", "two-models", "two-models", "chat"), strict=True):
        tokens = served.setdefault((agent, seen.body["model"]), [0, 0])
        tokens[:] = tokens[0] + seen.prompt_tokens, tokens[1] + seen.completion_tokens
    report = await usage(ann)
    rows = {(row["agent"], row["model"]): [row["prompt_tokens"], row["completion_tokens"]] for row in report["usage"]}
    assert rows == served
    cost = sum(2 * read + 10 * written for (_, model), (read, written) in served.items() if model == "scripted") / 1e6
    assert (report["total"]["cost"], report["unpriced_models"]) == (pytest.approx(cost), ["small"])
    own = [item.usage["prompt_tokens"] for item in (*await desk.history(name), (await desk.history(fork))[-1])]
    assert (sum(own), report["total"]["model_calls"]) == (report["total"]["prompt_tokens"], 4)
    assert await desk.differences() == []


async def test_failed_cancelled_and_overdue_turns_are_counted(desk, monkeypatch):
    ann = await caller(desk)
    monkeypatch.setattr(
        desk.model, "script", lambda seen: Say(" ") if seen.last == "fail" else Say("Well", ending="hang")
    )
    assert (await ask(ann, "fail", agent="chat"))["error_code"] == "empty_reply"
    body = {"text": "stop", "agent": "chat", "stream": True}
    async with ann.stream("POST", f"/v1/conversations/{(name := new_id())}/questions", json=body) as response:
        await next_of(stream := messages(response), "fragment")
        await ann.post(f"/v1/interactions/{name}.2/cancel")
        await next_of(stream, "cancellation")
    assert (await ann.get(f"/v1/interactions/{name}.2")).json()["usage"]["completion_tokens"] > 0
    assert (await usage(ann))["total"]["model_calls"] == 2
    monkeypatch.setattr("turnlog.agents.runtime.expenses._SECONDS_FOR_A_LATE_REPORT", 45)
    assert (await ask(ann, "late", agent="chat", deadline_ms=6000))["error_code"] == "deadline"

    async def all_are_counted():
        return (await usage(ann))["total"]["model_calls"] == 3

    await until(all_are_counted)


async def test_recorded_usage_is_summed_by_day_in_pages_and_only_for_those_who_may_see_it(desk):
    ann, bob, operator = await caller(desk), await caller(desk), await caller(desk, operator=True)
    path, tokens = f"/v1/conversations/{new_id()}/interactions", {"prompt_tokens": 1000, "completion_tokens": 100}
    assert (await ann.post(path, json={"input": "x", "usage": {"prompt_tokens": -1}})).json()["field"] == "usage"
    await ann.post(path, json={"input": "x", "model": "scripted-2030-01-02", "usage": tokens})
    for model in ("a", "b"):
        then = datetime(2020, 1, 1, 23, 59, tzinfo=UTC)
        recorded = InteractionRecorded(conversation_id=new_id(), model=model, usage=tokens, occurred_at=then)
        await desk.client.as_user(ann.owner).submit(recorded)
    first = await usage(operator, by="day", owner=ann.owner, max_results=1)
    second = await usage(ann, by="day", next_token=first["next_token"])
    rows = [(row["total_tokens"], row["cost"]) for row in first["usage"] + second["usage"]]
    assert (rows, first["usage"][0]["day"]) == ([(2200, None), (1100, 0.003)], "2020-01-01")
    assert (await usage(ann, until="2020-01-02", model="a"))["total"]["total_tokens"] == 1100
    assert (await usage(bob))["usage"] == []
    assert (await bob.get("/v1/usage", params={"owner": ann.owner})).status_code == 403
    assert (await ann.get("/v1/usage?by=week")).json()["field"] == "by"
    assert "3,000" in (await desk.cli("usage", "--owner", ann.owner, "--by", "owner,day")).stdout


async def test_a_spent_budget_refuses_model_calls_in_every_process_and_no_deletion_resets_it(desk):
    frugal, thrifty = await caller(desk, owner="frugal", role="customer"), await caller(desk, owner="thrifty")
    assert (await ask(frugal, "holiday", agent="handbook"))["status"] == "answered"
    await frugal.delete("/v1/conversations?all=true")
    before = len(desk.model.requests)
    refused = await ask(frugal, "holiday", agent="handbook")
    assert (refused["error_code"], "limit" in refused["error"]) == ("budget_exceeded", True)
    response = await frugal.post("/v1/query", json={"query": "holiday", "agent": "handbook"})
    assert (response.status_code, response.json()["code"], len(desk.model.requests)) == (429, "budget_exceeded", before)
    assert (await ask(frugal))["status"] == "answered"
    assert (await ask(thrifty, agent="outsourced"))["status"] == "answered"
    assert "budget of 100 tokens" in (await ask(thrifty, agent="outsourced"))["error"]


async def test_calls_at_once_overshoot_by_less_than_one_and_a_restart_forgets_nothing_until_the_period_ends(desk):
    owner, now, before = new_id(), datetime(2040, 1, 31, 23, tzinfo=UTC), len(desk.model.requests)
    request = Request(messages=(Message("user", "word " * 80),), owner=owner)

    async def process():
        backend = Backend(desk.connection.settings)
        desk.exit.push_async_callback(backend.close)
        ledger, prices = (await backend.open()).spending, {"*": Price(input=1e6, output=1e6)}
        budgets = Budgets(BudgetConfig(period="month", cost=1000), prices, ledger, lambda: now)
        models = Models.from_configs({"default": desk.model.config(max_output_tokens=20)}, budgets)
        desk.exit.push_async_callback(models.aclose)
        return models.get()

    model = await process()
    replies = await asyncio.gather(*(complete(model, request) for _ in range(40)), return_exceptions=True)
    spent = [seen.prompt_tokens + seen.completion_tokens for seen in desk.model.requests[before:]]
    assert 1000 <= sum(spent) < 1000 + max(spent)
    assert [getattr(each, "code", "") for each in replies].count("budget_exceeded") == 40 - len(spent)
    restarted = await process()
    with pytest.raises(CannotAnswer, match="starts again at 2040-02-01 00:00"):
        await complete(restarted, request)
    now += timedelta(hours=1)
    assert (await complete(restarted, request)).text == "Gladly."
