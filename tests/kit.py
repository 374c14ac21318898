"""Small tools and shorthands that the tests share."""

from langchain_core.messages import convert_to_openai_messages

from tests.mock_server import check_history
from wayline import Plan, Step

THREAD = {"configurable": {"thread_id": "t"}}


class Shop:
    """Tools that keep a log of their calls."""

    def __init__(self):
        self.log = []

        def stock(sku: str) -> int:
            """How many are in stock."""
            self.log.append(("stock", sku))
            return {"K7": 40, "M2": 2}[sku]

        def add(a: int, b: int) -> int:
            """Add two numbers."""
            self.log.append(("add", a, b))
            return a + b

        def mail(to: str, text: str = "") -> str:
            """Send a mail."""
            self.log.append(("mail", to))
            return f"sent to {to}"

        self.tools = [stock, add, mail]


def step(id, tool, after=(), **args):
    return Step(id=id, tool=tool, args=args, after=list(after))


def plan(*steps, answer=None):
    return Plan(steps=list(steps), answer=answer)


def records(result, kind):
    return [record for record in result["trace"] if record.kind == kind]


def roles(result):
    return [record.role for record in records(result, "model")]


def visits(result):
    return [record.node for record in records(result, "visit") if not record.path]


def statuses(result):
    return {record.step.id: record.status for record in records(result, "step")}


def said(messages):
    return "\n".join(message.text for message in messages)


def assert_sendable(messages):
    check_history([*convert_to_openai_messages(messages), {"role": "user", "content": "next"}])
