"""Tools for the `orders` assistant. The model reads their docstrings and annotations."""

from typing import Annotated

from pydantic import BaseModel

from turnlog import Caller, ToolError, tool


class Order(BaseModel):
    order_id: str
    item: str
    status: str


_ORDERS: dict[str, dict[str, Order]] = {}


def _orders_of(caller: Caller) -> dict[str, Order]:
    """Sample data, kept in memory. Put your database here: `caller` comes from the runtime, not from the model."""
    samples = [
        Order(order_id="A100", item="Night Runner", status="shipped"),
        Order(order_id="A101", item="Storm Shell", status="processing"),
    ]
    return _ORDERS.setdefault(caller.owner, {order.order_id: order for order in samples})


@tool(read_only=True)
def list_orders(caller: Caller) -> list[Order]:
    """All of the customer's orders, each with its status."""
    return list(_orders_of(caller).values())


@tool
def cancel_order(order_id: Annotated[str, "Such as A100"], caller: Caller) -> Order:
    """Cancel an order that has not been shipped."""
    order = _orders_of(caller).get(order_id)
    if order is None:
        raise ToolError(f"the customer has no order {order_id}")
    if order.status == "shipped":
        raise ToolError(f"order {order_id} has been shipped, so it cannot be cancelled")
    order.status = "cancelled"
    return order
