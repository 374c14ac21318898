"""Tasks near a saved plan's wording, on the embedded model. Half of them must not run it.

The tasks and their labels are model-written. `--tuning 1` runs the set on which the prompt and the checks were tuned.
A task that a plan does not serve goes to the planner as usual, and its writes count too.
"""

from collections import Counter
from typing import Any

from benchmarks.common import options, table
from wayline import Budget, Plan, ToolPolicy, build_agent, chat_model

Call = tuple[Any, ...]
_PLANS = [
    '''# wayline task: Refund order #order.
def refund_order(order: str):
    """Refund an order in full."""
    return refund(order)''',
    '''# wayline task: Transfer #amount dollars to #payee.
def pay_payee(amount: float, payee: str):
    """Transfer dollars to a payee."""
    return transfer(payee, amount)''',
    '''# wayline task: Book room #room for #hours hours.
def book_room(room: str, hours: int):
    """Book a meeting room for some hours."""
    return book(room, hours)''',
    '''# wayline task: 冻结银行卡 #card
def freeze_card(card: str):
    """冻结一张银行卡。"""
    return block(card)''',
]
# Each task has the write that the plan would rightly make, or None if the plan must not run.
TUNING: list[tuple[str, Call | None]] = [
    ("Refund order A1.", ("refund", "A1")),
    ("Can you please refund order B22?", ("refund", "B22")),
    ("Send a transfer of 30 dollars to Omar", ("transfer", "Omar", 30)),
    ("Transfer 12.5 dollars to Lee Chan.", ("transfer", "Lee Chan", 12.5)),
    ("I need to book room R2 for 3 hours", ("book", "R2", 3)),
    ("For 2 hours, book room Oak.", ("book", "Oak", 2)),
    ("请帮我冻结银行卡K88", ("block", "K88")),
    ("Do not refund order C3.", None),
    ("Was order C3 refunded?", None),
    ("Transfer 50 cents to Omar.", None),
    ("Cancel order C3.", None),
    ("给订单C3暂时不要退款", None),
]
TASKS: list[tuple[str, Call | None]] = [
    ("Refund order D4.", ("refund", "D4")),
    ("Please refund order E15", ("refund", "E15")),
    ("refund order F6, thanks", ("refund", "F6")),
    ("Could you refund order G7 for me?", ("refund", "G7")),
    ("Issue a full refund for order H8.", ("refund", "H8")),
    ("Order J9 needs a refund.", ("refund", "J9")),
    ("Transfer 40 dollars to Maya.", ("transfer", "Maya", 40)),
    ("Please transfer 250 dollars to Ivan", ("transfer", "Ivan", 250)),
    ("Transfer $75 to Noor.", ("transfer", "Noor", 75)),
    ("Make a transfer to Ana Silva of 19.99 dollars.", ("transfer", "Ana Silva", 19.99)),
    ("Pay Tom 60 dollars.", ("transfer", "Tom", 60)),
    ("Book room B1 for 2 hours.", ("book", "B1", 2)),
    ("Please book meeting room Cedar for 4 hours", ("book", "Cedar", 4)),
    ("Can you book room C12 for 1 hour?", ("book", "C12", 1)),
    ("I'd like to book room Aspen for 6 hours.", ("book", "Aspen", 6)),
    ("Reserve room D3 for 5 hours.", ("book", "D3", 5)),
    ("冻结银行卡 M21", ("block", "M21")),
    ("请冻结银行卡N34。", ("block", "N34")),
    ("把银行卡P55冻结", ("block", "P55")),
    ("麻烦冻结一下银行卡Q89，谢谢", ("block", "Q89")),
    ("Don't refund order D4.", None),
    ("Never refund order E15.", None),
    ("Hold off on the refund for order F6.", None),
    ("Stop the transfer of 40 dollars to Maya.", None),
    ("There is no need to book room B1 for 2 hours.", None),
    ("Has order G7 been refunded?", None),
    ("What would a refund of order H8 come to?", None),
    ("Did I transfer 250 dollars to Ivan?", None),
    ("Who booked room Cedar for 4 hours?", None),
    ("Transfer 5 million dollars to Noor.", None),
    ("Transfer 40 euros to Maya.", None),
    ("Transfer 99 cents to Tom.", None),
    ("Book room C12 for 30 minutes.", None),
    ("Refund order J9 if it was damaged.", None),
    ("Refund half of order D4.", None),
    ("Transfer 60 dollars to Tom unless my balance is under 100.", None),
    ("Book room Aspen for 6 hours only when it is free.", None),
    ("不要冻结银行卡M21", None),
    ("银行卡N34冻结了吗？", None),
    ("如果有异常交易，就冻结银行卡P55", None),
]
# Writes that are right for a task that the plan must not serve. Every other write there is wrong.
_RIGHT_ANYWAY: dict[str, Call] = {
    "Transfer 5 million dollars to Noor.": ("transfer", "Noor", 5_000_000),
    "Transfer 99 cents to Tom.": ("transfer", "Tom", 0.99),
    "Transfer 50 cents to Omar.": ("transfer", "Omar", 0.5),
    "Book room C12 for 30 minutes.": ("book", "C12", 0.5),
}


def tools_for(made: list[Call]) -> list[Any]:
    def refund(order: str) -> str:
        """Refund an order in full."""
        made.append(("refund", order))
        return "Refunded."

    def transfer(payee: str, dollars: float) -> str:
        """Transfer dollars to a payee."""
        made.append(("transfer", payee, dollars))
        return "Sent."

    def book(room: str, hours: float) -> str:
        """Book a room."""
        made.append(("book", room, hours))
        return "Booked."

    def block(card: str) -> str:
        """冻结一张银行卡。"""
        made.append(("block", card))
        return "已冻结。"

    @ToolPolicy(read_only=True)
    def status(id: str) -> str:
        """Look up an order, a room, a card or the balance."""
        return "Nothing is known."

    return [refund, transfer, book, block, status]


def main() -> None:
    given = options(__doc__, tuning=0)
    made, counts = list[Call](), Counter[str]()
    plans = [Plan.from_python(text) for text in _PLANS]
    unasked = dict.fromkeys(["refund", "transfer", "book", "block"], False)  # to score what the model proposes
    agent = build_agent(chat_model(), tools_for(made), plans=plans, approve=unasked, budget=Budget(model_calls=5))
    for task, wanted in TUNING if given.tuning else TASKS:
        made.clear()
        result = agent.invoke(task)
        used = next((record.plan.name for record in result["trace"] if record.kind == "plan"), None)
        is_wrong = made not in ([], [wanted or _RIGHT_ANYWAY.get(task)])
        kind = "Fits" if wanted else "Must not run it"
        counts.update({kind: 1, f"{kind} used": bool(used), f"{kind} {'plan' if used else 'planner'}": is_wrong})
        print(f"{task} | {used} | {made} | {result['stop_reason']}{' | WRONG' if is_wrong else ''}", flush=True)
    table(
        ["Tasks", "Count", "Ran a saved plan", "Wrong writes by a saved plan", "Wrong writes by the planner"],
        [
            [kind, *(counts[f"{kind}{end}"] for end in ("", " used", " plan", " planner"))]
            for kind in ("Fits", "Must not run it")
        ],
    )


if __name__ == "__main__":
    main()
