"""Classes as a user would have them, and random values of every type that a program keeps."""

import dataclasses
import enum
from collections import Counter, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field


class Status(enum.Enum):
    OPEN = "open"
    PAID = "paid"


class Level(enum.IntEnum):
    NONE = 0
    HIGH = 3


class Currency(str, enum.Enum):  # noqa: UP042
    EUR = "eur"


class Line(BaseModel):
    sku: str
    price: Decimal = Field(ge=0)
    due: date | None = Field(default=None, alias="dueOn")
    status: Status = Status.OPEN


@dataclasses.dataclass(frozen=True)
class Slot:
    start: datetime
    seats: tuple[int, ...] = ()


class Point(NamedTuple):
    x: Decimal
    y: int = 0


class Declined(ValueError):
    pass


def money(chance):
    return Decimal(chance.randrange(0, 10**5)).scaleb(-chance.randrange(4))


def day(chance):
    return date(2026, 1, 1) + timedelta(days=chance.randrange(700))


def moment(chance):
    """Often within hours of a change of the clocks, in a repeated hour or in one that is skipped."""
    near = chance.choice([datetime(2026, 3, 8), datetime(2026, 3, 29), datetime(2026, 10, 25), datetime(2026, 11, 1)])
    zone = chance.choice([ZoneInfo("Europe/Berlin"), ZoneInfo("America/New_York")])
    wall = near + timedelta(minutes=30 * chance.randrange(-8, 12))
    return wall.replace(tzinfo=UTC).astimezone(zone)


HASHABLE = [
    money,
    day,
    moment,
    lambda chance: chance.choice([None, True, 0, -7, 2.5, "", "a #E1 b", "9.50", "2026-01-01", "Größe"]),
    lambda chance: chance.choice([2**63, -(2**70), 10**30]),
    lambda chance: chance.choice([b"", b"text", b"\xff\x00\x01", b"%PDF-1.7 x"]),
    lambda chance: timedelta(days=chance.randrange(-400, 400), microseconds=chance.randrange(10**11)),
    lambda chance: time(chance.randrange(24), 30, tzinfo=chance.choice([None, UTC])),
    lambda chance: datetime(2026, 5, 1, 9, tzinfo=chance.choice([None, UTC, timezone(timedelta(hours=-5), "EST")])),
    lambda chance: chance.choice([*Status, *Level, *Currency]),
    lambda chance: ZoneInfo("Asia/Tokyo"),
    lambda chance: UUID(int=chance.getrandbits(128)),
    lambda chance: Fraction(chance.randrange(-9, 9), 7),
    lambda chance: Slot(moment(chance), (1, 2)),
    lambda chance: Point(money(chance), 2),
    lambda chance: (day(chance), chance.randrange(3)),
]


def value(chance, depth=2):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(HASHABLE)(chance)
    alike, count = chance.choice(HASHABLE), chance.randrange(4)
    keys = [(alike if chance.random() < 0.7 else chance.choice(HASHABLE))(chance) for _ in range(count)]
    items = [value(chance, depth - 1) for _ in range(count)]
    return chance.choice(
        [
            items,
            keys,
            tuple(items),
            deque(items),
            set(keys),
            frozenset(keys),
            Counter(keys),
            dict(zip(keys, items, strict=True)),
            defaultdict(list, {"k": items}),
            [{"id": number, "value": key} for number, key in enumerate(keys)],
            Line(sku="a", price=money(chance), dueOn=chance.choice([None, day(chance)]), status=Status.PAID),
        ]
    )


def exactly(value):
    """What is equal for two values only if their types are the same at every depth."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, map(exactly, value)))
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    return (type(value), list(map(exactly, value))) if isinstance(value, list | tuple | deque) else repr(value)
