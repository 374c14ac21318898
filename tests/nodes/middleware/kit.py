"""What the tests of middleware share."""

from langchain_core.decisions import BaseDecisionModel
from langchain_core.decisions.types import ClassifierResponse
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from wayline.testing import ScriptedModel

PLANNING = ["rewoo", "hybrid"]


class Desk:
    """Tools that keep a log of their calls. `flaky` fails on its first two."""

    def __init__(self):
        self.log = []

        @tool
        def customer(name: str) -> dict:
            """Look a customer up."""
            self.log.append(("customer", name))
            return {"name": name, "email": f"{name}@shop.org", "owed": 250}

        @tool
        def refund(to: str, amount: int) -> str:
            """Send money back."""
            self.log.append(("refund", to, amount))
            return f"refunded {amount}"

        @tool
        def flaky() -> str:
            """Ping a bad service."""
            self.log.append(("flaky",))
            if self.log.count(("flaky",)) < 3:
                raise ConnectionRefusedError("down")
            return "up"

        self.tools = [customer, refund, flaky]


class Model(ScriptedModel):
    """It also keeps the tools and options that each call was given."""

    offers: list = Field(default_factory=list)

    def bind_tools(self, tools, **options):
        return self.bind(tools=list(tools), **options)

    def _generate(self, messages, *args, tools=(), **options):
        self.offers.append({"tools": tools, **options})
        return super()._generate(messages)

    def tool_names(self, number):
        tools = [convert_to_openai_tool(t) for t in self.offers[number]["tools"] if not is_hosted(t)]
        return sorted(tool["function"]["name"] for tool in tools)

    def sent(self):
        return "\n".join(message.text for request in self.requests for message in request)


def is_hosted(tool):
    return isinstance(tool, dict) and "function" not in tool


class Classifier(BaseDecisionModel):
    model: str = "scripted"
    answers: dict

    @property
    def _provider(self):
        return "test"

    def _classify(self, state, questions):
        usage = {"input_tokens": 7, "output_tokens": 1}
        return ClassifierResponse.model_validate({"model": self.model, "answers": self.answers, "usage": usage})

    async def _aclassify(self, state, questions):
        return self._classify(state, questions)


def program(code):
    return AIMessage(f"```python\n{code}\n```")
