"""The planner beside one-call-at-a-time ReAct and parallel-call ReAct, through the whole system.

The model is scripted and never errs, so this measures the runtime and the shape of each pattern, not the quality of
plans. With TURNLOG_MODEL_URL set, that model is used instead, and the scores mean something.
"""

import asyncio
import json
import math
import os
import time
import tomllib
from collections import Counter
from statistics import mean

from bench import common, retail_script
from bench.common import say
from examples.retail import evaluate
from tests.scripted_model import ScriptedModel
from tests.servers import new_prefix, remove_prefix
from tests.stack import ROOT, Stack, new_id

FIRST_TOKEN, PER_TOKEN, PER_PROMPT_TOKEN, PER_TOOL_CALL = 0.5, 0.015, 0.00005, 0.5
CALLS_AT_ONCE = 64
CUSTOMERS = 6


def assistants():
    example = tomllib.loads((ROOT / "examples/retail/turnlog.toml").read_text())["assistants"]["retail"]
    limits = {"rounds": 100, "concurrency": CALLS_AT_ONCE}
    shared = example | {"tools": [str(ROOT / "examples/retail/retail_tools.py")], "limits": limits}
    return {
        "planner": shared,
        "serial_react": shared | {"kind": "react", "parallel_tool_calls": False},
        "parallel_react": shared | {"kind": "react"},
    }


def calls_for(orders):
    return 1 + len(orders) + sum(len({item["item_id"] for item in order["items"]}) for order in orders)


def critical_path(requests):
    """What the delays alone add up to: the plan as it streams, its three levels, the solver and the composer."""
    waits = [FIRST_TOKEN + PER_PROMPT_TOKEN * seen.prompt_tokens for seen in requests]
    planner, solver, composer = (
        wait + PER_TOKEN * seen.completion_tokens for wait, seen in zip(waits, requests, strict=True)
    )
    text, finished = retail_script.script(requests[0]), 0
    for written in map(json.dumps, retail_script.STEPS):
        readable = waits[0] + PER_TOKEN * math.ceil((text.index(written) + len(written)) / 4)
        finished = max(finished, readable) + PER_TOOL_CALL
    return max(finished, planner) + solver + composer


async def turn(stack, model, agent, owner, text):
    client, name = stack.client.as_user(owner), new_id()
    await client.create(name)
    model.requests.clear()
    began = time.perf_counter()
    answer = await client.ask(name, text, agent=agent, timeout=900)
    return time.perf_counter() - began, answer, await client.events(name)


async def measure(servers, prefix, customers):
    is_scripted = "TURNLOG_MODEL_URL" not in os.environ
    delays = {"first_token_delay": FIRST_TOKEN, "token_delay": PER_TOKEN, "prompt_token_delay": PER_PROMPT_TOKEN}
    async with ScriptedModel(retail_script.script, **delays) as model, Stack(servers, prefix) as stack:
        await stack.start("writer", "projector")
        scripted = {"model_url": model.url, "model": "scripted"} if is_scripted else {}
        stack.spawn("run", "agents", assistants=assistants(), agent_timeout_seconds=900, **scripted)
        seconds, simple, paths, scores = {}, {}, [], {}
        for agent in assistants():
            await turn(stack, model, agent, customers[0][0], retail_script.ONE_TOOL)
            simple[agent], *_ = await turn(stack, model, agent, customers[0][0], retail_script.ONE_TOOL)
            seconds[agent], scores[agent], usage = [], Counter(), Counter()
            for owner, orders in customers:
                took, answer, events = await turn(stack, model, agent, owner, evaluate.QUESTION)
                seconds[agent].append(took)
                usage.update(answer.usage)
                scores[agent].update(evaluate.score(orders, answer, events))
                if is_scripted and agent == "planner":
                    paths.append(critical_path(model.requests))
            each = ", ".join(f"{count / len(customers):,.1f} {name}" for name, count in sorted(usage.items()))
            say(f"{agent}: {common.spread(seconds[agent], 1)} s; a turn has {each}")
            say(f"  {scores[agent]['correct']:d} of {len(customers)} correct; with one tool, {simple[agent]:.1f} s")
    planned = scores["planner"]
    say(f"The planner made {planned['plans']} plans: {planned['valid_plans']} valid, {planned['replans']} re-plans")
    ratios = {f"vs_{agent}": mean(seconds[agent]) / mean(seconds["planner"]) for agent in seconds if agent != "planner"}
    ratios["one_tool_vs_parallel_react"] = simple["parallel_react"] / simple["planner"]
    return ratios | ({"over_critical_path": mean(seconds["planner"]) / mean(paths)} if paths else {})


def main():
    options = common.parser(__doc__).parse_args()
    folder, prefix = common.data_set(options, "tau-bench") / "retail", new_prefix()
    os.environ |= {"RETAIL_DATA": str(folder), "RETAIL_DELAY": str(PER_TOOL_CALL)}
    large = [each for each in evaluate.orders_by_customer(folder).items() if calls_for(each[1]) >= 10]
    large.sort(key=lambda each: (calls_for(each[1]), each[0]))
    customers = [large[(2 * n + 1) * len(large) // (2 * CUSTOMERS)] for n in range(CUSTOMERS)]
    sizes = [calls_for(orders) for _, orders in customers]
    say(f"Tasks of {sizes} calls, taken evenly from all {len(large)} customers who need ten or more")
    say(f"Each tool call takes {PER_TOOL_CALL} s. On {common.machine()}")
    if "TURNLOG_MODEL_URL" not in os.environ:
        say(f"Scripted: {FIRST_TOKEN} s to begin, {PER_PROMPT_TOKEN} s a token read, {PER_TOKEN} s a token written")
    with common.servers() as servers:
        try:
            ratios = asyncio.run(measure(servers, prefix, customers))
        finally:
            remove_prefix(servers, prefix)
    common.finish(options, ratios)


if __name__ == "__main__":
    main()
