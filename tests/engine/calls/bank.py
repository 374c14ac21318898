"""A bank whose log is the truth, and whose calls fail as a test says."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.kit import THREAD
from wayline import Plan, ToolPolicy, build_agent
from wayline.testing import ScriptedModel


class Bank:
    def __init__(self, *, keyed=False, **policy):
        self.paid, self.keys = [], []
        self.before, self.after = {}, {}
        """By payee, an error that the next payment raises before it acts, or after."""
        self.due = ["a", "b", "c"]

        def pay(to: str, memo: str = "") -> str:
            """Pay someone."""
            if to in self.before:
                raise self.before.pop(to)
            self.paid.append(to)
            if to in self.after:
                raise self.after.pop(to)
            return f"R-{to}"

        def with_key(to: str, idempotency_key: str, memo: str = "") -> str:
            """Pay someone."""
            is_known = idempotency_key in self.keys and to in self.paid
            self.keys.append(idempotency_key)
            return f"R-{to}" if is_known else pay(to)

        @ToolPolicy(read_only=True)
        def due() -> list[str]:
            """Who is to be paid."""
            return list(self.due)

        def notify(text: str = "") -> str:
            """Tell the manager."""
            return "told"

        with_key.__name__ = "pay"
        self.pay, self.notify = ToolPolicy(**policy)(with_key if keyed else pay), notify
        self.tools = [self.pay, due, notify]

    def agent(self, script=(), program=None, **settings):
        self.model = ScriptedModel(script)
        settings = {"checkpointer": InMemorySaver(), "plan": program and Plan.from_python(program), **settings}
        return build_agent(self.model, self.tools, **settings)


def decided(graph, paused, kind="approve"):
    return graph.invoke(Command(resume={each.id: {"type": kind} for each in paused["__interrupt__"]}), THREAD)


def ledger(result):
    return [f"{write.status} {write.args.get('to')}" for write in result["ledger"] if write.tool == "pay"]
