"""The shop's side of the desk. Call your own order and payment systems here; these are samples, kept in memory."""

import json
from pathlib import Path
from typing import Any

from turnlog import Caller, ToolError, tool

ORDERS: dict[str, dict[str, Any]] = json.loads(Path(__file__).with_name("orders.json").read_text("utf-8"))


def order_of(caller: Caller, order_id: str, must_be: str = "") -> dict[str, Any]:
    if (order := ORDERS.get(order_id)) is None or order["user_id"] != caller.owner:
        raise ToolError(f"this customer has no order {order_id}")
    if must_be not in ("", order["status"]):
        raise ToolError(f"{order_id} is {order['status']}, and this is only for an order that is {must_be}")
    return order


@tool(read_only=True)
def get_customer(caller: Caller) -> list[str]:
    """The ids of the orders of the customer who is asking."""
    return [order_id for order_id, order in ORDERS.items() if order["user_id"] == caller.owner]


@tool(read_only=True)
def get_order(order_id: str, caller: Caller) -> dict[str, Any]:
    """The items, status and total of one order. Its id looks like #W1001."""
    return order_of(caller, order_id)


@tool
def cancel_order(order_id: str, caller: Caller) -> str:
    """Cancel an order that is still pending."""
    order_of(caller, order_id, must_be="pending")["status"] = "cancelled"
    return "cancelled"


@tool(approval=True)
def refund_order(order_id: str, caller: Caller) -> str:
    """Refund an order that was delivered."""
    (order := order_of(caller, order_id, must_be="delivered"))["status"] = "refunded"
    with Path(__file__).with_name("refunds.log").open("a") as payments:
        print(order_id, order["total"], caller.idempotency_key, file=payments)
    return f"refunded {order['total']:.2f}"
