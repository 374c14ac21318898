"""`build_agent`: check the settings, and wire the graph."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack, cast, overload

from langchain_core.language_models import BaseChatModel, LanguageModelLike
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from typing_extensions import TypeForm

from wayline.engine.model.prompts import Prompts
from wayline.engine.model.setup import Protocol, Setup
from wayline.engine.plans.checks import changed_tools, checked, checked_for_resuming, may_write
from wayline.engine.plans.library import about_changes, library_of
from wayline.engine.run.live_state import Extension
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.tool import Toolbox
from wayline.graphs.compiled import Graph
from wayline.graphs.typed import Agent, ContextT, ExtendedAgent, OutputT
from wayline.graphs.wiring import wire
from wayline.nodes.guest import with_guests
from wayline.nodes.own import OwnNode
from wayline.state.budget import Budget, DefaultBudget
from wayline.state.calls import Approvals, Rule
from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.strategy import Strategy

PlanSource = Plan | Callable[..., Any] | str | os.PathLike[str]
Model = LanguageModelLike | str
Approve = Iterable[str] | Mapping[str, bool | Rule] | Rule


class _Settings(TypedDict, total=False):
    """The arguments of `build_agent` that do not bear on the agent's type."""

    strategy: str | Strategy | None
    instructions: str | None
    plan: Plan | None
    protocol: Protocol
    budget: Budget | None
    approve: Approve
    approve_plan: bool
    judge: Callable[..., Any] | str | BaseChatModel | None
    models: Mapping[str, Model] | None
    prompts: Mapping[str, Any] | None
    tool_policy: ToolPolicy | Mapping[str, ToolPolicy] | None
    concurrency: int
    name: str
    description: str | None
    checkpointer: Checkpointer
    store: BaseStore | None
    nodes: Sequence[OwnNode]
    max_tools: int | None
    plans: PlanSource | Iterable[PlanSource] | None
    learn: bool
    trace_details: bool


class _Extended(_Settings, total=False):
    state_schema: type[Any] | None
    middleware: Sequence[Any]


@overload
def build_agent(
    model: Model,
    tools: Iterable[Any] = (),
    *,
    output: None = None,
    context_schema: type[ContextT] | None = None,
    **settings: Unpack[_Settings],
) -> Agent[None, ContextT]: ...
@overload
def build_agent(
    model: Model,
    tools: Iterable[Any] = (),
    *,
    output: TypeForm[OutputT],
    context_schema: type[ContextT] | None = None,
    **settings: Unpack[_Settings],
) -> Agent[OutputT, ContextT]: ...
@overload
def build_agent(
    model: Model,
    tools: Iterable[Any] = (),
    *,
    output: None = None,
    context_schema: type[ContextT] | None = None,
    **settings: Unpack[_Extended],
) -> ExtendedAgent[None, ContextT]: ...
@overload
def build_agent(
    model: Model,
    tools: Iterable[Any] = (),
    *,
    output: TypeForm[OutputT],
    context_schema: type[ContextT] | None = None,
    **settings: Unpack[_Extended],
) -> ExtendedAgent[OutputT, ContextT]: ...
def build_agent(
    model: Model,
    tools: Iterable[Any] = (),
    *,
    strategy: str | Strategy | None = None,
    instructions: str | None = None,
    plan: Plan | None = None,
    protocol: Protocol = "auto",
    budget: Budget | None = None,
    approve: Approve = (),
    approve_plan: bool = False,
    judge: Callable[..., Any] | str | BaseChatModel | None = None,
    output: Any = None,
    models: Mapping[str, Model] | None = None,
    prompts: Mapping[str, Any] | None = None,
    tool_policy: ToolPolicy | Mapping[str, ToolPolicy] | None = None,
    concurrency: int = 32,
    name: str = "agent",
    description: str | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    state_schema: type[Any] | None = None,
    middleware: Sequence[Any] = (),
    nodes: Sequence[OwnNode] = (),
    max_tools: int | None = 40,
    plans: PlanSource | Iterable[PlanSource] | None = None,
    learn: bool = False,
    trace_details: bool = True,
) -> Graph:
    """Build an agent: a compiled LangGraph graph that takes `{"task": ...}` or `{"messages": [...]}`.

    Args:
        model: Any LangChain chat model, or a name for `chat_model`, such as `"anthropic:claude-sonnet-5-5"`.
        tools: Functions (sync or async), LangChain tools, and other agents.
        strategy: A strategy's name, or a `Strategy`. By default `react`, or `hybrid` with saved plans.
        instructions: Your part of the system prompt.
        plan: A plan to run. No model repairs or replaces it, unless it calls `replan` or you name a `strategy`.
        protocol: How ReAct calls tools. `auto` is `native`, or `json` where the endpoint cannot do that.
        budget: Limits on the whole run. By default 30 model calls, besides those in the steps of a given plan.
        approve: Which calls wait for a person: tools' names, a function of the call, or such functions by tools'
            names. Needs a checkpointer. `{name: False}` lets the embedded model make that write unasked.
        approve_plan: Let a person approve, edit or reject each plan before it runs.
        judge: Adds Reflexion. A function of the answer (or of the task and the answer), a rubric, or a model.
        output: The type of the answer: any that pydantic's `TypeAdapter` takes. The result's `output` has it.
        models: Other models, or their names, for `planner`, `executor`, `solver`, `router`, `judge` and `summary`.
        prompts: Replacements for the built-in prompts, by name.
        tool_policy: Timeouts and retries: one policy, or one for each tool's name with `"*"` for the rest.
        concurrency: How many steps of one plan, or calls of one turn, may run at once.
        name: The agent's name, as a tool and in traces.
        description: What the agent is for. Needed to use it as a tool of another.
        checkpointer: Any LangGraph checkpointer, for conversations, approvals and resuming.
        store: A LangGraph store, for tools, a judge's lessons and learned plans.
        context_schema: The type of the runtime context.
        state_schema: A `TypedDict` of keys to add to the state, which tools, middleware and your nodes can use.
        middleware: LangChain's `AgentMiddleware`, for every model call and tool call of the run.
        nodes: Your own nodes, to put before or after the strategy's.
        max_tools: With more tools than this, a model is sent only those that a search finds. None sends all.
        plans: A library of saved plans: plans, functions, plan files or a folder. One small call picks one, or none.
        learn: Save the programs that successful runs agree on, for each user, and use them as `plans`. Needs a store.
        trace_details: Keep each model call's request and reply in the trace, for the inspector.

    Raises:
        AuthorError: If a setting is wrong. The message names the fix.
    """
    has_library = plans is not None or learn
    plan_is_fixed = plan is not None and strategy is None
    if strategy is None:
        strategy = "hybrid" if has_library or plan is not None else "react"
    strategy = strategy if isinstance(strategy, Strategy) else Strategy.named(strategy)
    if plan is not None and not isinstance(plan, Plan):
        raise AuthorError(
            "plan must be a Plan. To read one from text, use Plan.parse(text), or for a function Plan.from_python."
        )
    if has_library:
        _check_library_settings(strategy, plan, learn=learn, store=store)
    runs_plans = has_library or strategy.start in ("plan", "route")
    if (plan and strategy.start != "plan") or (approve_plan and not runs_plans):
        raise AuthorError(f"The strategy {strategy.name!r} does not start with a plan. Use 'rewoo' or 'hybrid'.")
    if budget is not None and not isinstance(budget, Budget):
        raise AuthorError("budget must be a Budget, such as Budget(model_calls=10).")
    if instructions is not None and not isinstance(instructions, str):
        raise AuthorError("instructions must be text. For a SystemMessage, give its .text.")
    approvals = Approvals.of(approve)
    if isinstance(judge, BaseChatModel):
        models = {"judge": judge, **(models or {})}
        judge = "The answer is right and complete, and the results support it."
    schemas = [state_schema] if state_schema else []
    middleware = middleware or ()
    if middleware:
        from wayline.nodes.middleware import attach

        middleware = attach.check_middleware(middleware)
        schemas = [*(each.state_schema for each in middleware), *schemas]
    added = [tool for each in middleware for tool in getattr(each, "tools", ())]
    toolbox = Toolbox.of(tools or (), tool_policy, added)
    reviewed = [name for each in middleware for name in getattr(each, "interrupt_on", None) or ()]
    if not middleware:
        toolbox.check_nothing_is_left_to_middleware()
    setup = Setup(
        cast("LanguageModelLike", model),  # `wayline.build_agent` has made models of the names
        with_guests(toolbox, {*approvals.names, *reviewed}),
        strategy=strategy,
        instructions=instructions,
        protocol=protocol,
        budget=budget or DefaultBudget(),
        approve=approvals.always,
        rules=approvals.rules,
        trusted=approvals.never,
        approve_plan=approve_plan,
        judge=judge,
        output=output,
        models=cast("dict[str, LanguageModelLike]", dict(models or {})),
        prompts=Prompts.of(prompts, strategy),
        concurrency=concurrency,
        name=name,
        extension=Extension.of(schemas),
        nodes=tuple(nodes),
        max_tools=max_tools,
        trace_details=trace_details,
    )
    if plan:
        check = checked_for_resuming if checkpointer else checked
        setup = replace(setup, plan=check(plan, setup.tools), plan_is_fixed=plan_is_fixed)
        if changed := changed_tools(plan, setup.tools):
            if may_write(setup.plan or plan, setup.tools):  # a read that has changed can mislead a write too
                raise PlanError(f"The plan may write, and is out of date. {about_changes(changed, setup.tools)}")
            warnings.warn(f"The plan may be out of date. {about_changes(changed, setup.tools)}", stacklevel=3)
    if has_library:  # `wayline.build_agent` has made plans of the functions and files
        setup = replace(setup, library=library_of(cast("list[Plan]", plans or []), setup.tools, learns=learn))
    if middleware:
        setup = attach.attach_middleware(setup, middleware)
    transformers = [made for each in middleware for made in each.transformers]
    agent = wire(
        setup, checkpointer=checkpointer, store=store, context_schema=context_schema, transformers=transformers
    )
    agent.description = description
    return agent


def _check_library_settings(strategy: Strategy, plan: Plan | None, *, learn: bool, store: BaseStore | None) -> None:
    if plan is not None:
        raise AuthorError("plan= runs one plan for every task. With plans= or learn=True, put it among the plans.")
    if strategy.start == "answer":
        raise AuthorError(f"The strategy {strategy.name!r} calls no tools, so it cannot run saved plans. Use 'hybrid'.")
    if learn and (strategy.start == "react" or "tool" not in strategy.steps):
        raise AuthorError(f"The strategy {strategy.name!r} writes no programs to learn. Use 'hybrid' or 'rewoo'.")
    if learn and store is None:
        raise AuthorError("learn=True needs a store to keep the plans in, such as store=InMemoryStore().")
