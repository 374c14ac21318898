"""Tools whose results are of many types."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from typing import NamedTuple, NotRequired, TypedDict
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, computed_field


class Status(Enum):
    OPEN = "open"
    PAID = "settled"


class Tier(str, Enum):  # noqa: UP042
    GOLD = "gold"


class Region(StrEnum):
    EAST = "east"


class Priority(IntEnum):
    HIGH = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Line:
    sku: str
    price: Decimal = Decimal(5)

    def doubled(self):
        return 2 * self.price


@dataclass
class GiftLine(Line):
    card: str = ""


class Order(BaseModel):
    id: UUID = Field(UUID(int=1), serialization_alias="orderId")
    status: Status = Status.OPEN
    tier: Tier = Tier.GOLD
    region: Region = Region.EAST
    priority: Priority = Priority.HIGH
    total: Decimal = Decimal(40)
    due: date | None = date(2026, 3, 1)
    at: datetime = datetime(2026, 3, 1, tzinfo=UTC)
    wait: timedelta = timedelta(days=1)
    lines: list[Line] = [GiftLine("K7")]
    tags: set[str] = {"new"}
    secret: str = Field("", exclude=True)

    @computed_field
    @property
    def tax(self) -> Decimal:
        return self.total / 5

    @property
    def is_big(self):
        return self.total > 100


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow", use_enum_values=True)
    status: Status


class Payment(TypedDict):
    amount: Decimal
    rate: float
    note: str
    on: NotRequired[date]


def orders() -> list[Order]:
    """All orders."""
    return [Order()]


def loose() -> Loose:
    """A record with more fields."""
    return Loose(status=Status.OPEN, more=1)


def payment() -> Payment:
    """The last payment."""
    return {"amount": Decimal(3), "rate": 2, "note": "x"}


def where() -> Point:
    """A place."""
    return Point(1, 2)


def size() -> tuple[int, int]:
    """A size."""
    return 1, 2


def stock() -> dict[int, int]:
    """The stock by number."""
    return {101: 4}


def totals() -> dict[Status, Decimal]:
    """The totals."""
    return {Status.OPEN: Decimal(1)}


TOOLS = [orders, loose, payment, where, size, stock, totals]
