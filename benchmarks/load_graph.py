"""The agent that the serving benchmarks run: three model calls, with a tool call after each of the first two."""

import asyncio
import os
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatResult

from wayline import ToolPolicy, build_agent
from wayline.testing import ScriptedModel, call

DELAY = float(os.environ.get("MODEL_SECONDS", "1"))


class SlowModel(ScriptedModel):
    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        await asyncio.sleep(DELAY)
        self.requests.clear()
        return self._generate(messages)


def reply(messages: list[BaseMessage]) -> AIMessage | str:
    task, results = messages[1].text, [message.text for message in messages if message.type == "tool"]
    if len(results) == 2:
        return " ".join(results)
    return call("pay" if task.startswith("pay") else "echo", text=f"{task}-{len(results)}")


@ToolPolicy(read_only=True)
async def echo(text: str) -> str:
    return text


async def pay(text: str) -> str:
    with open(os.path.join(os.environ["SERVED_FOLDER"], "paid"), "a") as log:
        log.write(f"{text}\n")
    return text


agent = build_agent(SlowModel(reply), [echo, pay], approve=["pay"])
