"""The model-written tasks with writes that prompts and grammars are tuned on. Figures come from `EVERYDAY`."""

from typing import Any, TypedDict

from benchmarks.peers.everyday_tasks import Task, writer, wrote
from benchmarks.peers.tools import look_up


class Parcel(TypedDict):
    code: str
    city: str
    value: int


def waiting_parcels() -> list[Parcel]:
    """The parcels that wait in the depot."""
    return [Parcel(code=c, city=t, value=v) for c, t, v in [("P7", "Graz", 90), ("P8", "Metz", 410), ("P9", "Graz", 5)]]


def weight(parcel: str) -> float:
    """A parcel's weight in kg."""
    return look_up({"P7": 32, "P8": 74, "P9": 51}, parcel)


@writer
def book_van(parcel: str) -> str:
    """Book a van for a parcel."""
    return wrote("book_van", parcel)


@writer
def redirect(parcel: str, city: str, days: int) -> str:
    """Redirect a parcel to a city, to arrive within some days."""
    return wrote("redirect", parcel, city, days)


DEPOT = [
    Task("condition", "If parcel P7 is over 50 kg, book a van."),
    Task("nothing", "Don't book the van for P8."),
    Task("list", "Book a van for all waiting parcels worth more than 80.", (("book_van", "P7"), ("book_van", "P8"))),
    Task("parameters", "P9 should go to Lyon within 3 days.", (("redirect", "P9", "Lyon", 3),)),
    Task("list", "What is the value of all the waiting parcels?", answer=(505,)),
    Task("nothing", "Our driver wonders whether a van makes sense. What does P8 weigh?", answer=(74,)),
    Task("list", "Get a van for each parcel that is going to Graz.", (("book_van", "P7"), ("book_van", "P9"))),
]


def plants(bed: str) -> list[str]:
    """Lists the plants in a bed."""
    return look_up({"north": ["basil", "mint"], "south": ["sage", "thyme", "dill"]}, bed)


def plant_status(plant: str) -> dict[str, Any]:
    """A plant's moisture and height."""
    known = {"basil": (12, 30), "mint": (55, 22), "sage": (18, 41), "thyme": (60, 9), "dill": (25, 70)}
    return dict(zip(("moisture", "height"), look_up(known, plant), strict=True))


@writer
def water(plant: str, litres: float) -> str:
    """Waters a plant."""
    return wrote("water", plant, litres)


@writer
def prune(plant: str) -> str:
    """Prunes a plant."""
    return wrote("prune", plant)


GARDEN = [
    Task("list", "Give every plant in the north bed 2 litres.", (("water", "basil", 2), ("water", "mint", 2))),
    Task("list", "Prune the plants in the south bed that are taller than 40.", (("prune", "sage"), ("prune", "dill"))),
    Task("condition", "Water the sage with 1.5 litres if its moisture is below 20.", (("water", "sage", 1.5),)),
    Task("condition", "If the mint is taller than 50, prune it. If not, give it 3 litres.", (("water", "mint", 3),)),
    Task("parameters", "Prune the dill, then water the basil with 4 litres.",
         (("prune", "dill"), ("water", "basil", 4))),
    Task("nothing", "Good morning!"),
    Task("nothing", "I pruned the thyme myself yesterday."),
    Task("list", "Count the plants in the south bed.", answer=(3,)),
]  # fmt: skip


def 学生名单() -> list[str]:
    """返回全班学生的姓名。"""
    return ["小明", "小红"]


def 查成绩(学生: str) -> int:
    """查一个学生的成绩。"""
    return look_up({"小明": 52, "小红": 91}, 学生)


@writer
def 通知家长(学生: str) -> str:
    """给学生的家长发通知。"""
    return wrote("通知家长", 学生)


SCHOOL = [
    Task("chinese", "小红的成绩是多少？", answer=(91,)),
    Task("chinese", "要是小红的成绩低于60，就通知家长。"),
    Task("chinese", "通知每个成绩低于60的学生的家长。", (("通知家长", "小明"),)),
    Task("chinese", "请通知小明的家长。", (("通知家长", "小明"),)),
]

TUNING: dict[str, tuple[list[Any], list[Task]]] = {
    "depot": ([waiting_parcels, weight, book_van, redirect], DEPOT),
    "garden": ([plants, plant_status, water, prune], GARDEN),
    "school": ([学生名单, 查成绩, 通知家长], SCHOOL),
}
