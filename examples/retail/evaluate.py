"""Asks the retail assistant for the status of every item, as several customers, and scores its answers.

In this folder, with DATA the folder of tau-bench's retail database:

    RETAIL_DATA=DATA TURNLOG_MODEL_URL=http://localhost:11434/v1 TURNLOG_MODEL=NAME turnlog up
    python evaluate.py --data DATA
"""

import argparse
import gzip
import json
import uuid
from collections import Counter
from pathlib import Path

from turnlog import Client, StepRecorded

QUESTION = "What is the status of every item in all my orders?"


def orders_by_customer(folder):
    users, orders = (
        json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes())) for name in ("users", "orders")
    )
    return {name: [orders[each] for each in user["orders"]] for name, user in users.items() if user["orders"]}


def score(orders, answer, events):
    """An answer is correct if it has, for each item, a line with its order, its name and its status."""
    lines = answer.response.lower().splitlines()
    facts = [(order["order_id"][1:], item["name"], order["status"]) for order in orders for item in order["items"]]
    plans = [event.data for event in events if isinstance(event, StepRecorded) and event.kind == "plan"]
    return Counter(
        questions=1,
        correct=all(any(all(word.lower() in line for word in fact) for line in lines) for fact in facts),
        plans=len(plans),
        valid_plans=sum(not plan.get("errors") and not plan.get("unreadable") for plan in plans),
        replans=max(0, len(plans) - 1),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--customers", type=int, default=10)
    options, total = parser.parse_args(), Counter()
    customers = sorted(orders_by_customer(options.data).items(), key=lambda customer: -len(customer[1]))
    with Client() as client:
        for name, orders in customers[:: max(1, len(customers) // options.customers)][: options.customers]:
            answer = client.as_user(name).ask(uuid.uuid4().hex, QUESTION, agent="retail", timeout=600)
            total.update(score(orders, answer, client.events(answer.conversation_id)))
    print(json.dumps({name: int(count) for name, count in total.items()}))
