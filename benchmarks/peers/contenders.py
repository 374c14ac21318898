"""Each library, set up as its own docs advise for an OpenAI-compatible endpoint.

A tool is a typed function, or one with a JSON `schema`. A contender is its ways to run a task: `sync`, `async` and
`streamed`, in which every event is read.
"""

import functools
import inspect
import json
from collections import deque
from collections.abc import Callable
from typing import Any

Ways = dict[str, Callable[[str], Any]]


def _langchain_tools(tools: list[Any]) -> list[Any]:
    from langchain_core.tools import StructuredTool

    return [
        StructuredTool(name=t.__name__, description=t.__doc__, args_schema=t.schema, func=t)
        if hasattr(t, "schema")
        else t
        for t in tools
    ]


def wayline(url: str, tools: list[Any], turns: int, strategy: str, read_only: bool = False, **model: Any) -> Ways:
    from wayline import Budget, ToolPolicy, build_agent, chat_model

    writers = [tool.__name__ for tool in tools if hasattr(tool, "writes")]
    agent = build_agent(
        chat_model("model", base_url=url, **model),
        _langchain_tools(tools),
        strategy=strategy,
        budget=Budget(model_calls=turns),
        tool_policy={t.__name__: ToolPolicy(read_only=read_only and t.__name__ not in writers) for t in tools},
        approve=dict.fromkeys(writers, False),
    )

    async def run(task: str) -> Any:
        return (await agent.ainvoke({"task": task}))["answer"]

    return {
        "sync": lambda task: agent.invoke({"task": task})["answer"],
        "async": run,
        "streamed": lambda task: deque(agent.stream({"task": task}, stream_mode="messages"), 0),
    }


def create_agent(url: str, tools: list[Any], turns: int) -> Ways:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="model", base_url=url, api_key="unused"), _langchain_tools(tools))
    config = {"recursion_limit": 2 * turns}

    async def run(task: str) -> Any:
        return (await agent.ainvoke({"messages": [task]}, config))["messages"][-1].text

    return {
        "sync": lambda task: agent.invoke({"messages": [task]}, config)["messages"][-1].text,
        "async": run,
        "streamed": lambda task: deque(agent.stream({"messages": [task]}, config, stream_mode="messages"), 0),
    }


def pydantic_ai(url: str, tools: list[Any], turns: int, **settings: Any) -> Ways:
    from pydantic_ai import Agent, Tool, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel("model", provider=OpenAIProvider(base_url=url, api_key="unused")),
        tools=[Tool.from_schema(t, t.__name__, t.__doc__, t.schema) if hasattr(t, "schema") else t for t in tools],
        **settings,
    )
    limits = UsageLimits(request_limit=turns)

    async def drain(context: Any, events: Any) -> None:
        async for _ in events:
            pass

    async def run(task: str, **options: Any) -> Any:
        return (await agent.run(task, usage_limits=limits, **options)).output

    return {
        "sync": lambda task: agent.run_sync(task, usage_limits=limits).output,
        "async": run,
        "streamed": functools.partial(run, event_stream_handler=drain),
    }


def pydantic_ai_code(url: str, tools: list[Any], turns: int, **settings: Any) -> Ways:
    from pydantic_ai_harness import CodeMode

    return pydantic_ai(url, tools, turns, capabilities=[CodeMode(**settings)])


def openai_agents(url: str, tools: list[Any], turns: int) -> Ways:
    import asyncio

    import agents
    from openai import AsyncOpenAI

    def from_schema(tool: Any) -> Any:
        async def invoke(context: Any, arguments: str) -> str:
            return json.dumps(await asyncio.to_thread(tool, **json.loads(arguments)))

        return agents.FunctionTool(tool.__name__, tool.__doc__, tool.schema, invoke, strict_json_schema=False)

    agents.set_tracing_disabled(True)  # traces would go to OpenAI
    agent = agents.Agent(
        name="agent",
        model=agents.OpenAIChatCompletionsModel("model", AsyncOpenAI(base_url=url, api_key="unused")),
        tools=[from_schema(t) if hasattr(t, "schema") else agents.function_tool(t) for t in tools],
    )

    async def run(task: str) -> Any:
        return (await agents.Runner.run(agent, task, max_turns=turns)).final_output

    async def streamed(task: str) -> None:
        async for _ in agents.Runner.run_streamed(agent, task, max_turns=turns).stream_events():
            pass

    return {
        "sync": lambda task: agents.Runner.run_sync(agent, task, max_turns=turns).final_output,
        "async": run,
        "streamed": streamed,
    }


def smolagents(url: str, tools: list[Any], turns: int, code: bool = False) -> Ways:
    """`CodeAgent` is its default, and needs no native tool calls. The mock speaks only to `ToolCallingAgent`."""
    import smolagents as smol

    def as_tool(tool: Any) -> Any:
        kinds = {str: "string", int: "integer", float: "number"}
        typed = {name: {"type": kinds.get(p.annotation)} for name, p in inspect.signature(tool).parameters.items()}
        schema = getattr(tool, "schema", {"properties": typed, "required": list(typed)})

        class Made(smol.Tool):
            name, description, skip_forward_signature_validation = tool.__name__, tool.__doc__, True
            output_type = kinds.get(inspect.signature(tool).return_annotation, "object")
            forward = staticmethod(tool)
            inputs = {  # noqa: RUF012
                name: {"description": name, **spec, **({} if name in schema["required"] else {"nullable": True})}
                for name, spec in schema["properties"].items()
            }

        return Made()

    def agent(**options: Any) -> Any:
        model = smol.OpenAIServerModel("model", api_base=url, api_key="unused")
        kind = smol.CodeAgent if code else smol.ToolCallingAgent
        return kind([as_tool(t) for t in tools], model, max_steps=turns, verbosity_level=smol.LogLevel.OFF, **options)

    streaming = agent(stream_outputs=True)
    return {"sync": agent().run, "streamed": lambda task: deque(streaming.run(task, stream=True), 0)}


LIBRARIES = {
    build.__name__: build for build in (wayline, create_agent, pydantic_ai, pydantic_ai_code, openai_agents, smolagents)
}
