"""What is known of the middleware that LangChain ships, where its hooks alone do not say how it fits a plan."""

from langchain.agents import middleware as shipped

from wayline.nodes.middleware.hooks import AnyMiddleware, having, jumps_of
from wayline.nodes.model.request import Request

REDACTS = shipped.PIIMiddleware
ASKS_PEOPLE = shipped.HumanInTheLoopMiddleware
LIMITS = (shipped.ModelCallLimitMiddleware, shipped.ToolCallLimitMiddleware)
SEARCHES_TOOLS = (shipped.ToolSearchMiddleware, shipped.ProviderToolSearchMiddleware)
_FOR_TURNS = (*SEARCHES_TOOLS, shipped.TodoListMiddleware, shipped.SummarizationMiddleware)


def concerns(middleware: AnyMiddleware) -> bool:
    """Whether it has anything to do with a call that is no turn of ReAct."""
    return not isinstance(middleware, _FOR_TURNS)


def reviews(middleware: AnyMiddleware, request: Request) -> bool:
    """Whether its `after_model` is shown the reply to such a call. Only the solver's is meant for the user."""
    return request.role == "solver" or isinstance(middleware, shipped.ModelCallLimitMiddleware)


def wraps(middleware: AnyMiddleware, request: Request) -> bool:
    """Redaction leaves a call's arguments alone, so it must leave a plan alone too."""
    return request.role == "solver" or not isinstance(middleware, REDACTS)


def problem_under_plans(middleware: AnyMiddleware) -> str:
    """Why it cannot hold where a plan makes the calls, and what to do. Empty if it holds."""
    if isinstance(middleware, LIMITS):
        return "counts turns, which a plan does not have. Use Budget(model_calls=..., tool_calls=...)"
    if isinstance(middleware, SEARCHES_TOOLS):
        return "loads tools between turns, which a plan does not have. Use max_tools=, or LLMToolSelectorMiddleware"
    if isinstance(middleware, shipped.TodoListMiddleware):
        return "keeps a plan of its own. Leave it out"
    if having("after_model", [middleware]) and not isinstance(middleware, (REDACTS, ASKS_PEOPLE)):
        return (
            "has an after_model hook, which would not see the calls that a plan makes. Check calls in wrap_tool_call, "
            "and the answer in after_agent"
        )
    jumps = jumps_of(middleware, "before_agent") | jumps_of(middleware, "before_model")
    if "tools" in jumps or jumps_of(middleware, "after_agent") - {"end"}:
        return "jumps into the ReAct loop. Add a node with a replan edge instead"
    return ""
