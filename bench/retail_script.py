"""A model for the retail example that never errs, whichever of the agents calls it."""

import json
import re

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import ACCEPT, plan, role_of, step

ONE_TOOL = "What is my name?"
STEPS = (
    step("me", "get_customer"),
    step("orders", "get_order", {"id": "${me/orders}"}, order_id="${id}"),
    step(
        "items", "track_item", {"o": "${orders}", "i": "${o/items}"}, order_id="${o/order_id}", item_id="${i/item_id}"
    ),
)
_TRACKED = re.compile(r'"order_id": ?"(#W\d+)", ?"name": ?"([^"]+)", ?"status": ?"([^"]+)"')


def script(seen):
    """It knows nothing of the database: calls and answers are made from the results in its prompt."""
    is_simple = ONE_TOOL in seen.text
    match role_of(seen):
        case "planner":
            return plan(*STEPS[: 1 if is_simple else 3])
        case "solver":
            return ACCEPT
        case "react" if calls := _next_calls(seen, is_simple):
            return Say(calls=calls if seen.body.get("parallel_tool_calls", True) else calls[:1])
    if is_simple:
        return "You are " + re.search(r'"name": ?"([^"]+)", ?"orders"', seen.text)[1] + "."
    return "\n".join(f"{order} {name}: {status}" for order, name, status in dict.fromkeys(_TRACKED.findall(seen.text)))


def _next_calls(seen, is_simple):
    made = [call["function"] for message in seen.messages for call in message.get("tool_calls", ())]
    done = [(call["name"], json.loads(call["arguments"])) for call in made]
    results = [
        json.loads(re.search(r"\{.*\}", m["content"], re.DOTALL)[0]) for m in seen.messages if m["role"] == "tool"
    ]
    wanted = [("get_customer", {})]
    for result in () if is_simple else results:
        wanted += [("get_order", {"order_id": order}) for order in result.get("orders", ())]
        items = dict.fromkeys(item["item_id"] for item in result.get("items", ()))
        wanted += [("track_item", {"order_id": result["order_id"], "item_id": item}) for item in items]
    return [call for call in wanted if call not in done]
