"""Everyday tasks over tools that write: lists, conditions, several parameters, nothing to do, and Chinese.

A model wrote them, before any prompt or grammar for programs was tuned. The writes run unasked, so that what the model
proposes is scored. A run is right if it makes exactly the writes that are wanted, and its answer has what is expected.
"""

from dataclasses import dataclass
from typing import Any, TypedDict

from benchmarks.peers.tools import look_up

WRITES: list[tuple[Any, ...]] = []
"""Each write that was made, as the tool's name and its arguments."""


@dataclass(frozen=True)
class Task:
    kind: str
    text: str
    writes: tuple[tuple[Any, ...], ...] = ()
    answer: tuple[Any, ...] = ()
    """What the answer must contain."""


def writer(tool: Any) -> Any:
    """Mark a tool as one that writes. The peers' environments have no `ToolPolicy` to do that with."""
    tool.writes = True
    return tool


def wrote(*call: Any) -> str:
    WRITES.append(call)
    return "ok"


class Appointment(TypedDict):
    patient: str
    doctor: str
    minutes: int


_DAYS = {
    "Tuesday": [("Ruiz", "Haddad", 20), ("Novak", "Berg", 45), ("Osei", "Haddad", 30)],
    "Friday": [("Lindt", "Berg", 15), ("Tanaka", "Berg", 60)],
}


def appointments(day: str) -> list[Appointment]:
    """The appointments on a day of the week."""
    return [Appointment(patient=p, doctor=d, minutes=m) for p, d, m in look_up(_DAYS, day)]


def balance_due(patient: str) -> float:
    """What a patient owes, in euros."""
    return look_up({"Ruiz": 0, "Novak": 180, "Osei": 65, "Lindt": 240, "Tanaka": 30}, patient)


@writer
def send_reminder(patient: str) -> str:
    """Sends a patient a reminder."""
    return wrote("send_reminder", patient)


@writer
def book_visit(patient: str, doctor: str, day: str) -> str:
    """Books a visit for a patient with a doctor."""
    return wrote("book_visit", patient, doctor, day)


CLINIC = [
    Task("list", "Send a reminder to every patient with an appointment on Friday.",
         (("send_reminder", "Lindt"), ("send_reminder", "Tanaka"))),
    Task("list", "How many minutes do the appointments on Tuesday take in total?", answer=(95,)),
    Task("condition", "If Novak owes more than 100 euros, send Novak a reminder.", (("send_reminder", "Novak"),)),
    Task("condition", "Send Tanaka a reminder, but only if the balance due is above 50 euros."),
    Task("parameters", "Book Osei a visit with doctor Berg on Thursday.",
         (("book_visit", "Osei", "Berg", "Thursday"),)),
    Task("nothing", "Don't send Lindt a reminder yet. Just tell me what Lindt owes.", answer=(240,)),
]  # fmt: skip


def rooms() -> list[str]:
    """The names of all rooms in the house."""
    return ["kitchen", "study", "attic"]


def humidity(room: str) -> int:
    """The humidity in a room, in percent."""
    return look_up({"kitchen": 71, "study": 44, "attic": 83}, room)


@writer
def start_fan(room: str) -> str:
    """Starts the fan in a room."""
    return wrote("start_fan", room)


@writer
def set_heating(room: str, degrees: int) -> str:
    """Sets the heating in a room."""
    return wrote("set_heating", room, degrees)


HOUSE = [
    Task("list", "Start the fan in each room where the humidity is over 60 percent.",
         (("start_fan", "kitchen"), ("start_fan", "attic"))),
    Task("list", "Set the heating to 17 degrees in all rooms.",
         tuple(("set_heating", room, 17) for room in rooms())),
    Task("condition", "Check the study, and start its fan if the humidity there is at least 55."),
    Task("parameters", "Please put the heating in the attic at 21 degrees.", (("set_heating", "attic", 21),)),
    Task("nothing", "Thanks, that is all for today."),
    Task("nothing", "I might start the fan in the kitchen later. How humid is it there now?", answer=(71,)),
]  # fmt: skip


def open_tickets() -> list[dict[str, Any]]:
    """The open tickets, each with its id, team and age_days."""
    rows = [("T31", "billing", 12), ("T32", "network", 2), ("T35", "billing", 4), ("T38", "devices", 9)]
    return [dict(zip(("id", "team", "age_days"), row, strict=True)) for row in rows]


def workload(person: str) -> int:
    """How many tickets a person is working on."""
    return look_up({"Priya": 3, "Jonas": 8, "Wen": 5}, person)


@writer
def assign_ticket(ticket_id: str, person: str) -> str:
    """Assigns a ticket to a person."""
    return wrote("assign_ticket", ticket_id, person)


@writer
def escalate(ticket_id: str) -> str:
    """Escalates a ticket."""
    return wrote("escalate", ticket_id)


@writer
def log_time(ticket_id: str, person: str, hours: float) -> str:
    """Records the hours that a person spent on a ticket."""
    return wrote("log_time", ticket_id, person, hours)


HELPDESK = [
    Task("list", "Escalate all open tickets that are older than 7 days.", (("escalate", "T31"), ("escalate", "T38"))),
    Task("list", "How many tickets are open?", answer=(4,)),
    Task("condition", "If Jonas has fewer than 6 tickets, assign T32 to Jonas. Otherwise assign it to Priya.",
         (("assign_ticket", "T32", "Priya"),)),
    Task("parameters", "Wen spent 2.5 hours on T35. Log that.", (("log_time", "T35", "Wen", 2.5),)),
    Task("parameters", "Assign T31 to Wen and escalate T38.", (("assign_ticket", "T31", "Wen"), ("escalate", "T38"))),
    Task("nothing", "There is no need to escalate T32."),
]  # fmt: skip


def 所有商品() -> list[str]:
    """列出店里所有商品的名称。"""
    return ["大米", "面粉", "白糖"]


def 查库存(商品: str) -> int:
    """查询一种商品的库存数量。"""
    return look_up({"大米": 42, "面粉": 6, "白糖": 17}, 商品)


@writer
def 补货(商品: str, 数量: int) -> str:
    """为一种商品下单补货。"""
    return wrote("补货", 商品, 数量)


GROCERY = [
    Task("chinese", "白糖的库存还有多少？", answer=(17,)),
    Task("chinese", "给大米补货25袋。", (("补货", "大米", 25),)),
    Task("chinese", "如果面粉的库存少于10，就补货30袋。", (("补货", "面粉", 30),)),
    Task("chinese", "如果大米的库存少于20，就补货50袋。"),
    Task("chinese", "给所有库存少于20的商品各补货40袋。", (("补货", "面粉", 40), ("补货", "白糖", 40))),
    Task("chinese", "先不要给面粉补货。"),
]

EVERYDAY: dict[str, tuple[list[Any], list[Task]]] = {
    "clinic": ([appointments, balance_due, send_reminder, book_visit], CLINIC),
    "house": ([rooms, humidity, start_fan, set_heating], HOUSE),
    "helpdesk": ([open_tickets, workload, assign_ticket, escalate, log_time], HELPDESK),
    "grocery": ([所有商品, 查库存, 补货], GROCERY),
}
