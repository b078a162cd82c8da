"""One record, as plain data, as dataclasses and as pydantic models."""

from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import BaseModel


def compact(value: object) -> bytes:
    """As the client writes it, so that both sides parse the same bytes."""
    return msgspec.json.encode(value, enc_hook=BaseModel.model_dump)


def nested_value(size: int) -> dict[str, Any]:
    """A record of about `size` bytes of JSON. No two strings are one object, as in rows from a database."""
    orders: list[dict[str, Any]] = []
    value = {"id": 42, "name": "A customer", "address": {"city": "Lisbon", "zip": "1100"}, "orders": orders}
    while len(compact(value)) < size - 25:
        orders.append({"id": 1000 + len(orders), "total": 19.5, "tags": ["paid", "sent"]})
    return msgspec.json.decode(compact(value), type=dict[str, Any])


@dataclass
class Order:
    id: int
    total: float
    tags: list[str]


@dataclass
class Customer:
    id: int
    name: str
    address: dict[str, str]
    orders: list[Order]


class OrderModel(BaseModel):
    id: int
    total: float
    tags: list[str]


class CustomerModel(BaseModel):
    id: int
    name: str
    address: dict[str, str]
    orders: list[OrderModel]
