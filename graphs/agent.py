"""`build_agent`: check the settings, and wire the graph."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from langchain_core.language_models import BaseChatModel, LanguageModelLike
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from pydantic import BaseModel

from wayline.graphs.compiled import Graph
from wayline.graphs.wiring import wire
from wayline.nodes.model.prompts import Prompts
from wayline.nodes.planning.checks import checked
from wayline.nodes.setup import Protocol, Setup
from wayline.nodes.tools.policy import ToolPolicy
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.budget import Budget
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.strategy import Strategy


def build_agent(
    model: LanguageModelLike | str,
    tools: Iterable[Any] = (),
    *,
    strategy: str | Strategy | None = None,
    instructions: str | None = None,
    plan: Plan | None = None,
    protocol: Protocol = "auto",
    budget: Budget | None = None,
    approve: Iterable[str] = (),
    approve_plan: bool = False,
    judge: Callable[..., Any] | str | BaseChatModel | None = None,
    output: type[BaseModel] | None = None,
    models: Mapping[str, LanguageModelLike | str] | None = None,
    prompts: Mapping[str, Any] | None = None,
    tool_policy: ToolPolicy | Mapping[str, ToolPolicy] | None = None,
    concurrency: int = 32,
    name: str = "agent",
    description: str | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
) -> Graph:
    """Build an agent: a compiled LangGraph graph that takes `{"task": ...}` or `{"messages": [...]}`.

    Args:
        model: Any LangChain chat model, or a name for `chat_model`, such as `"anthropic:claude-sonnet-5-5"`.
        tools: Functions (sync or async), LangChain tools, and other agents.
        strategy: A strategy's name, or a `Strategy`. By default `react`, or `hybrid` if there is a `plan`.
        instructions: Your part of the system prompt.
        plan: A fixed plan, which stands in for the first planner call.
        protocol: How ReAct calls tools. `auto` is `native`, or `json` where the endpoint cannot do that.
        budget: Limits on the whole run. By default, 30 model calls.
        approve: The tools whose every call waits for a person. Needs a checkpointer.
        approve_plan: Let a person approve, edit or reject each plan before it runs.
        judge: Adds Reflexion. A function of the answer (or of the task and the answer), a rubric, or a model.
        output: A pydantic type for the answer, returned as the result's `output`.
        models: Other models, or their names, for `planner`, `executor`, `solver`, `router`, `judge` and `summary`.
        prompts: Replacements for the built-in prompts, by name.
        tool_policy: Timeouts and retries: one policy, or one for each tool's name with `"*"` for the rest.
        concurrency: How many steps of one plan, or calls of one turn, may run at once.
        name: The agent's name, as a tool and in traces.
        description: What the agent is for. Needed to use it as a tool of another.
        checkpointer: Any LangGraph checkpointer, for conversations, approvals and resuming.
        store: A LangGraph store, for tools and for a judge's lessons.
        context_schema: The type of the runtime context.

    Raises:
        AuthorError: If a setting is wrong. The message names the fix.
    """
    strategy = ("react" if plan is None else "hybrid") if strategy is None else strategy
    strategy = strategy if isinstance(strategy, Strategy) else Strategy.named(strategy)
    if plan is not None and not isinstance(plan, Plan):
        raise AuthorError(
            "plan must be a Plan. To read one from text, use Plan.parse(text), or for a function Plan.from_python."
        )
    if (plan and strategy.start != "plan") or (approve_plan and strategy.start not in ("plan", "route")):
        raise AuthorError(f"The strategy {strategy.name!r} does not start with a plan. Use 'rewoo' or 'hybrid'.")
    if budget is not None and not isinstance(budget, Budget):
        raise AuthorError("budget must be a Budget, such as Budget(model_calls=10).")
    if instructions is not None and not isinstance(instructions, str):
        raise AuthorError("instructions must be text. For a SystemMessage, give its .text.")
    approved = [approve] if isinstance(approve, str) else list(approve or ())
    if isinstance(approve, Mapping) or not all(isinstance(name, str) for name in approved):
        raise AuthorError('approve must be a list of tools\' names, such as approve=["refund"].')
    if isinstance(judge, BaseChatModel):
        models, judge = (
            {"judge": judge, **(models or {})},
            "The answer is right and complete, and the results support it.",
        )
    setup = Setup(
        cast("LanguageModelLike", model),  # `wayline.build_agent` has made models of the names
        Toolbox.of(tools or (), tool_policy),
        strategy=strategy,
        instructions=instructions,
        protocol=protocol,
        budget=budget or Budget(),
        approve=frozenset(approved),
        approve_plan=approve_plan,
        judge=judge,
        output=output,
        models=cast("dict[str, LanguageModelLike]", dict(models or {})),
        prompts=Prompts.of(prompts),
        concurrency=concurrency,
        name=name,
    )
    if plan:
        setup = replace(setup, plan=checked(plan, setup.tools))
    agent = wire(setup, checkpointer=checkpointer, store=store, context_schema=context_schema)
    agent.description = description
    return agent
