"""Tools for programs to call, with a log of what they did."""

from typing import TypedDict

from wayline import Plan, ToolPolicy, build_agent
from wayline.testing import ScriptedModel


class Invoice(TypedDict):
    id: str
    amount: int


class Bounced(ValueError):
    pass


class Office:
    def __init__(self):
        self.sent, self.broken = [], set()

        @ToolPolicy(read_only=True)
        def invoices() -> list[Invoice]:
            """The open invoices."""
            return [{"id": f"I{n}", "amount": 100 * n} for n in (1, 2, 3)]

        @ToolPolicy(read_only=True)
        def people():
            """Everyone."""
            return [{"name": "Ada", "age": 36}, {"name": "Bo", "age": 7}]

        @ToolPolicy(fails_with=[Bounced])
        def mail(to: str) -> str:
            """Send a mail."""
            if to in self.broken:
                self.broken.remove(to)
                raise Bounced(f"{to} bounced")
            self.sent.append(to)
            return f"sent to {to}"

        self.tools = [invoices, people, mail]

    def agent(self, program, replies=(), **options):
        """One that runs a person's program."""
        self.model = ScriptedModel(replies or (lambda messages: "CANNOT: it failed"))
        return build_agent(self.model, self.tools, plan=Plan.from_python(program), **options)

    def planning(self, *replies, strategy="hybrid", **options):
        """One whose model writes the programs."""
        self.model = ScriptedModel(list(replies))
        return build_agent(self.model, self.tools, strategy=strategy, **options)


def fenced(program):
    return f"```python\n{program}\n```"
