"""OpenAI's door beside /v1: the same process, agents and kind of client. Each ratio is the door's cost over /v1's."""

import asyncio
import statistics
import time
from functools import partial

from bench.catalog import watching_catalog
from bench.common import say
from bench.store.api import USERS


class Responses:
    """The calls of `Api`, through /openai/v1."""

    def __init__(self, api):
        self._api, self._previous = api, {}

    async def _answer(self, name, asked, **place):
        async with self._api.openai(name, "/responses", {"model": "echo", "input": asked, **place}) as reply:
            response = await reply.json()
        assert response["output"][0]["content"][0]["text"] == asked
        return response["id"]

    async def turn(self, name, asked, _=""):
        await self._answer(name, asked, conversation=name)

    async def chained_turn(self, name, asked, _=""):
        self._previous[name] = await self._answer(name, asked, previous_response_id=self._previous.get(name))

    def stream(self, name, asked):
        return self._api.openai(
            name, "/responses", {"model": "teller", "input": asked, "conversation": name, "stream": True}
        )


async def _rate(run, turn, names):
    async def talk(name):
        for pair in run.some_pairs(turns):
            await turn(name, *pair)

    turns, began = run.scaled(10), time.perf_counter()
    await asyncio.gather(*map(talk, names))
    return len(names) * turns / (time.perf_counter() - began)


async def _first_token(run, stream, event, names):
    """The median, in milliseconds, of one stream at a time."""
    times = []
    for name in names:
        began = time.perf_counter()
        async with stream(name, next(run.pairs)[0]) as reply:
            while await reply.content.readline() != b"event: " + event + b"\n":
                assert not reply.content.at_eof()
            times.append((time.perf_counter() - began) * 1000)
            await reply.read()
    return statistics.median(times)


async def beside_v1(run):
    rig = await run.main_store()
    api = await rig.api()
    door, names = Responses(api), run.names(USERS)
    async with watching_catalog(rig.stack) as catalog:
        await asyncio.gather(*(turn(name, "Hello") for name in names for turn in (api.turn, door.chained_turn)))
        await catalog.calm()

    say(f"Turns through /openai/v1 and /v1, {USERS} users in existing conversations")
    ways = {"/v1": api.turn, "by conversation": door.turn, "by previous_response_id": door.chained_turn}
    rates = await run.in_turns("a second", {way: partial(_rate, run, turn, names) for way, turn in ways.items()})
    run.ratios["openai_turn_cost_vs_v1"] = rates["/v1"] / rates["by conversation"]
    run.ratios["openai_chained_turn_cost_vs_v1"] = rates["/v1"] / rates["by previous_response_id"]

    def v1_stream(name, asked):
        return api.request("POST", name, "/questions", json={"text": asked, "agent": "teller", "stream": True})

    say("From the request to the first token, one stream at a time")
    streams = {"/v1": (v1_stream, b"fragment"), "/openai/v1": (door.stream, b"response.output_text.delta")}
    measures = {way: partial(_first_token, run, *each, names[: run.scaled(40)]) for way, each in streams.items()}
    times = await run.in_turns("ms", measures, digits=1)
    run.ratios["openai_first_token_vs_v1"] = times["/openai/v1"] / times["/v1"]
    await rig.stop("api")
