"""The settings that an agent's nodes share, checked when the agent is built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, get_args

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable

from wayline.engine.model.exchange import Request, Window, arrange, landmarks
from wayline.engine.model.output import Output, may_decline
from wayline.engine.model.profile import name_of
from wayline.engine.model.prompts import Prompts
from wayline.engine.model.usage import PRICES, price
from wayline.engine.run.live_state import Extension
from wayline.engine.tools.catalog import Catalog
from wayline.engine.tools.policy import rules_in
from wayline.engine.tools.tool import Toolbox
from wayline.state.budget import Budget, DefaultBudget
from wayline.state.calls import Rule
from wayline.state.errors import AuthorError
from wayline.state.library import Library
from wayline.state.plan import Plan, marked_for_approval
from wayline.state.schema import Progress
from wayline.state.strategy import Start, Strategy
from wayline.state.values import as_text, choices

ROLES = ("planner", "executor", "solver", "router", "judge", "summary")
Protocol = Literal["auto", "native", "json", "text"]


@dataclass(frozen=True)
class Subgraphs:
    """The compiled graphs that a plan's steps run."""

    worker: Runnable[Any, Any]
    """ReAct, for agent steps and repairs."""
    planner: Runnable[Any, Any] | None
    """Gives a goal a plan of its own. None at the depth limit."""


@dataclass(frozen=True)
class HookNode:
    name: str
    make: Callable[[Setup], Any]
    jumps: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Middleware:
    """LangChain's middleware, in the forms in which the chains and the graph call it. See `nodes/middleware/`."""

    given: tuple[Any, ...] = ()
    tool_names: frozenset[str] = frozenset()
    """Of the tools that it brings."""
    tool_wrappers: tuple[Callable[..., Any], ...] = ()
    wrappers_below: tuple[Callable[..., Any], ...] = ()
    model_wrapper: Callable[..., Any] | None = None
    turn_wrapper: Callable[..., Any] | None = None
    at_start: tuple[HookNode, ...] = ()
    before_turn: tuple[HookNode, ...] = ()
    after_turn: tuple[HookNode, ...] = ()
    at_end: tuple[HookNode, ...] = ()


@dataclass(frozen=True)
class Setup:
    """See `build_agent` for what each setting means."""

    model: LanguageModelLike
    tools: Toolbox = field(default_factory=Toolbox)
    _: KW_ONLY
    strategy: Strategy = field(default_factory=Strategy)
    instructions: str | None = None
    plan: Plan | None = None
    plan_is_fixed: bool = False
    """Whether no model may repair or replace `plan`, unless the plan calls `replan` itself."""
    library: Library | None = None
    protocol: Protocol = "auto"
    budget: Budget = field(default_factory=DefaultBudget)
    approve: frozenset[str] = frozenset()
    rules: tuple[tuple[str, Rule], ...] = ()
    """Those of `approve=`, each with its tool's name or `*`."""
    trusted: frozenset[str] = frozenset()
    """The tools that `approve=` gives as False. Their writes need no approval after a weak model has had a say."""
    approve_plan: bool = False
    judge: Callable[..., Any] | str | None = None
    output: Any = None
    models: Mapping[str, LanguageModelLike] = field(default_factory=dict)
    prompts: Prompts = field(default_factory=Prompts)
    concurrency: int = 32
    name: str = "agent"
    extension: Extension = field(default_factory=Extension)
    middleware: Middleware = field(default_factory=Middleware)
    nodes: tuple[Any, ...] = ()
    """The user's own nodes."""
    checks_answers: bool = False
    """Whether one of them sees each answer, and so may refuse it."""
    step_checks: tuple[Callable[..., Any], ...] = ()
    """Those that follow each step of a plan, as `execute` calls them."""
    max_tools: int | None = None
    """With more tools than this, a model is sent only those that a search finds. None sends all."""
    trace_details: bool = True
    depth: int = 0
    """How many plans this graph is nested in. Above 0, it does one step, and spends the budget of its owner."""
    wire: Callable[[Setup], Runnable[Any, Any]] | None = None
    """For nodes in a `StateGraph` of your own, what compiles their subgraphs: `wayline.graphs.wire`."""
    subgraphs: Subgraphs | None = field(default=None, repr=False)
    """Compiled before the graph that runs them, by `wayline.graphs.wire`."""

    def __post_init__(self) -> None:
        for role in self.models.keys() - set(ROLES):
            raise AuthorError(f"models names the role {role!r}, which does not exist. {choices(role, ROLES)}")
        for model in (self.model, *self.models.values()):
            if not isinstance(model, Runnable):
                raise AuthorError(f"{model!r} is not a chat model. Make one with chat_model(name).")
        if self.protocol not in get_args(Protocol):
            raise AuthorError(f"There is no protocol {self.protocol!r}. {choices(self.protocol, get_args(Protocol))}")
        if self.concurrency < 1:
            raise AuthorError("concurrency must be 1 or more.")
        if self.max_tools is not None and (type(self.max_tools) is not int or self.max_tools < 1):
            raise AuthorError(f"max_tools={self.max_tools!r} must be 1 or more, or None to send every tool.")
        _ = self.typed  # so that a wrong type is refused now
        known = {name for setup in self.family() for name in setup.tools}
        for name in {*self.approve, *(name for name, _ in self.rules if name != "*")} - known:
            raise AuthorError(f"approve names {name!r}, which is not a tool. {choices(name, sorted(known))}")
        self.check_prices(self.budget)
        if self.tools.hosted and not self.depth:
            self._check_hosted_tools()

    def _check_hosted_tools(self) -> None:
        strategy, named = self.strategy, f"The provider runs {', '.join(self.tools.hosted_names)} itself"
        has_react = strategy.start in ("react", "route") or (strategy.start == "plan" and "agent" in strategy.steps)
        if not has_react or self.protocol in ("json", "text"):
            raise AuthorError(
                f"{named}, which needs ReAct with native tool calls. Use 'react' or 'hybrid', and no protocol."
            )
        if self.tools.approves_all or any(name == "*" for name, _ in self.rules):
            raise AuthorError(f"{named}, so no call of it can wait for approval. Name the tools to approve instead.")

    @functools.cached_property
    def typed(self) -> Output | None:
        """The answer's type, if it has one."""
        return None if self.output is None else Output(self.output)

    def output_rule(self, role: str, *, thinks: bool = False) -> str:
        """Return what the model that gives the answer is told about its type. Empty if it has none."""
        if self.typed is None:
            return ""
        has_way_out = may_decline(self.model_for(role))
        rule = f"{self.prompts.output}\n{as_text(self.typed.reply_schema(may_decline=has_way_out, thinks=thinks))}"
        return f"{rule}\n{self.prompts.no_output}" if has_way_out else rule

    @property
    def has_plans(self) -> bool:
        """Whether calls may come from a plan, here or in the agent whose step this is."""
        return self.depth > 0 or self.strategy.start in ("plan", "route") or self.library is not None

    @property
    def given_plans(self) -> tuple[Plan, ...]:
        """The fixed plan, or the library's without those that were learned."""
        return (self.plan,) if self.plan else self.library.plans if self.library else ()

    def is_given(self, plan: Plan) -> bool:
        """Return whether a plan is one of `given_plans`, whatever inputs have been written in."""

        def form(each: Plan) -> object:
            return each.program or [(step.id, step.tool, step.agent, bool(step.goal)) for step in each.steps]

        return any(form(given) == form(plan) for given in self.given_plans)

    def keeps_to_plan(self, progress: Progress) -> bool:
        """Return whether the task is still in the hands of a fixed plan, which has not handed it to the planner."""
        return self.plan_is_fixed and progress.attempt == 1 and not progress.replans

    def family(self) -> list[Setup]:
        """This agent, and the agents among its tools at any depth."""
        return [self, *(setup for tool in self.tools.values() for setup in getattr(tool.runs, "setups", list)())]

    def check_prices(self, budget: Budget) -> None:
        models = [m for setup in self.family() for m in (setup.model, *setup.models.values())]
        for model in models if budget.usd is not None else ():
            if price(model, 1, 1) is None:
                raise AuthorError(
                    f"Budget(usd=...) cannot be held, because the price of {name_of(model)} is unknown. Give it with "
                    f"chat_model(prices=(input, output)) or metadata={{{PRICES!r}: (input, output)}}, or limit tokens."
                )

    @functools.cached_property
    def needs_approval(self) -> frozenset[str]:
        marked = {name for plan in self.given_plans for name in marked_for_approval(plan)}
        marked |= {tool.name for tool in self.tools.values() if tool.policy.needs_approval is True}
        if self.tools.approves_all is True:
            marked |= {name for setup in self.family()[1:] for name in setup.tools if name not in self.tools}
        return self.approve | marked

    @functools.cached_property
    def approval_rules(self) -> tuple[tuple[str, Rule], ...]:
        own = [(name, rule) for name, tool in self.tools.items() for rule in rules_in(tool.policy.needs_approval)]
        below = {name for setup in self.family()[1:] for name in setup.tools if name not in self.tools}
        return (*self.rules, *own, *((name, rule) for rule in rules_in(self.tools.approves_all) for name in below))

    @functools.cached_property
    def catalog(self) -> Catalog | None:
        """None if the tools are few enough to send them all."""
        if self.max_tools is None or len(self.tools) <= self.max_tools:
            return None
        return Catalog(self.tools, self.max_tools, pinned=self.middleware.tool_names)

    def showing(self, tools: Toolbox) -> Setup:
        """Return these settings with only the given tools, for writing a request. No tool is to be called with them."""
        return replace(self, tools=tools, approve=frozenset(), rules=())

    def model_for(self, role: str) -> LanguageModelLike:
        return self.models.get(role, self.model)

    def request(self, role: str, prompt: str, messages: list[AnyMessage], **settings: Any) -> Request:
        """Make a request for a role's model. What is stable comes first, so that providers' prompt caches hit."""
        messages = arrange([self.instructions, prompt], messages)
        return Request(self.model_for(role), role, messages, instructions=self.instructions, **settings)

    def conversation_request(self, role: str, prompt: str, messages: list[AnyMessage], **settings: Any) -> Request:
        """A request that holds the conversation itself, as far as it is not summarised."""
        shown = Window.of(messages).messages()
        return self.request(role, prompt, shown, **landmarks(shown), **settings)

    def for_steps(self, start: Start) -> Setup:
        """The settings of a subgraph that does one step of this agent's plans."""
        strategy = replace(self.strategy, start=start)
        return replace(
            self,
            strategy=strategy,
            depth=self.depth + 1,
            plan=None,
            plan_is_fixed=False,
            library=None,
            judge=None,
            output=None,
            subgraphs=None,
            extension=Extension(),
            nodes=(),
            checks_answers=False,
            step_checks=(),
        )

    def compile_subgraphs(self, compile: Callable[[Setup], Runnable[Any, Any]]) -> Subgraphs:
        may_nest = self.depth + 1 < self.strategy.max_depth
        return Subgraphs(compile(self.for_steps("react")), compile(self.for_steps("plan")) if may_nest else None)

    @functools.cached_property
    def step_agents(self) -> Subgraphs:
        if self.subgraphs:
            return self.subgraphs
        if self.wire is None:
            raise AuthorError("Agent steps need a subgraph: give Setup(wire=wayline.graphs.wire).")
        return self.compile_subgraphs(self.wire)
