"""Tools over tau-bench's retail database. RETAIL_DATA names its folder, and a conversation's owner is the customer."""

import asyncio
import gzip
import json
import os
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from turnlog import Caller, ToolError, tool


class Customer(BaseModel):
    name: str
    orders: list[str]


class Item(BaseModel):
    item_id: str
    name: str


class Order(BaseModel):
    order_id: str
    items: list[Item]


class Tracked(BaseModel):
    order_id: str
    name: str
    status: str


@cache
def table(name):
    return json.loads(gzip.decompress((Path(os.environ["RETAIL_DATA"]) / f"{name}.json.gz").read_bytes()))


async def row(name, key, caller):
    """RETAIL_DELAY adds the seconds that a real service would take."""
    await asyncio.sleep(float(os.environ.get("RETAIL_DELAY", 0)))
    found = table(name).get(key)
    if found is None or found.get("user_id", key) != caller.owner:
        raise ToolError(f"this customer has no {key} among the {name}")
    return found


@tool(read_only=True)
async def get_customer(caller: Caller) -> Customer:
    """The customer who is asking, with the ids of their orders."""
    user = await row("users", caller.owner, caller)
    return Customer(name=" ".join(user["name"].values()), orders=user["orders"])


@tool(read_only=True)
async def get_order(order_id: str, caller: Caller) -> Order:
    """The items of one order. Its id looks like #W1234567."""
    return Order.model_validate(await row("orders", order_id, caller))


@tool(read_only=True)
async def track_item(order_id: str, item_id: str, caller: Caller) -> Tracked:
    """The status of one item of an order."""
    order = await row("orders", order_id, caller)
    for item in order["items"]:
        if item["item_id"] == item_id:
            return Tracked(order_id=order_id, name=item["name"], status=order["status"])
    raise ToolError(f"{order_id} has no item {item_id}")


@tool
async def cancel_order(order_id: str, caller: Caller) -> str:
    """Cancel an order that is still pending."""
    order = await row("orders", order_id, caller)
    if order["status"] != "pending":
        raise ToolError(f"{order_id} is {order['status']}, and only a pending order can be cancelled")
    order["status"] = "cancelled"  # In memory only.
    return "cancelled"
