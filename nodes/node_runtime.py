"""`NodeRuntime`, through which a user's node calls tools and models and waits, in a `Workflow` and under `@node`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, overload

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from typing_extensions import TypeForm, TypeVar

from wayline.engine.calls.waits import Time, WaitCall
from wayline.engine.run import internals
from wayline.nodes.node_calls import AnyTool, Model, NodeCalls, Prompt
from wayline.state.errors import AuthorError
from wayline.state.trace import StepResult

T = TypeVar("T")
ContextT = TypeVar("ContextT", bound=Any, default=Any)


@dataclass(frozen=True, kw_only=True)
class NodeRuntime(Runtime[ContextT]):  # type: ignore[misc]  # mypy cannot see that `Runtime` is frozen too
    """A node's second argument: LangGraph's `Runtime`, with its `context` and `store`, and a way to make calls.

    Its calls are under the run's budget, approvals and trace, and outlast a resume.
    """

    _calls: NodeCalls = field(repr=False)

    @property
    def findings(self) -> str:
        """The calls of the agent's current plan, or else of its task, with results, as text. Empty in a workflow."""
        return self._calls.findings()

    @property
    def results(self) -> dict[str, StepResult]:
        """The current plan's steps that have ended, by id. Empty if there is no plan."""
        return dict(self._calls.state.get("results", {}))

    @property
    def step(self) -> StepResult:
        """The step that has just ended, in a node `after="step"`."""
        if self._calls.step is None:
            raise AuthorError(f'The node {self._calls.node!r} reads runtime.step, which needs @node(after="step").')
        return self._calls.step

    @overload
    def ask(self, prompt: Prompt, output: None = None, *, model: Model = None) -> str: ...
    @overload
    def ask(self, prompt: Prompt, output: TypeForm[T], *, model: Model = None) -> T: ...
    def ask(self, prompt: Prompt, output: Any = None, *, model: Model = None) -> Any:
        """Ask for text, or for a value of the type `output`. `model` is a chat model, or an agent's role."""
        return self._calls.wait("aask", self._calls.ask(prompt, output, model))

    @overload
    async def aask(self, prompt: Prompt, output: None = None, *, model: Model = None) -> str: ...
    @overload
    async def aask(self, prompt: Prompt, output: TypeForm[T], *, model: Model = None) -> T: ...
    async def aask(self, prompt: Prompt, output: Any = None, *, model: Model = None) -> Any:
        """Do what `ask` does, in an async node."""
        return await self._calls.wait_async(self._calls.ask(prompt, output, model))

    def call(self, tool: AnyTool, args: Mapping[str, Any] | None = None, *, again: bool = False) -> Any:
        """Call a tool under its `ToolPolicy`, and return its result. Raises `ToolError` if it gives none.

        `tool` is a function, a LangChain tool, an agent, or the name of one of the graph's `tools`.
        A write that the run made before it was sent back is made once more only with `again`.
        """
        return self._calls.wait("acall", self._calls.call(tool, args or {}, again, self._calls.patience()))

    async def acall(self, tool: AnyTool, args: Mapping[str, Any] | None = None, *, again: bool = False) -> Any:
        """Do what `call` does, in an async node."""
        return await self._calls.wait_async(self._calls.call(tool, args or {}, again, self._calls.patience()))

    def sleep(self, duration: Time) -> None:
        """Pause the run for some seconds or a `timedelta`, or until a `datetime`. The node then runs again."""
        self._calls.wait("asleep", self._calls.sleeping(duration))

    async def asleep(self, duration: Time) -> None:
        """Do what `sleep` does, in an async node."""
        await self._calls.wait_async(self._calls.sleeping(duration))

    def wait_for(self, name: str, timeout: Time | None = None) -> Any:
        """Pause until the thread has an event of this name, and return its payload. Raises `TimeoutError`."""
        return self._calls.wait("await_for", self._calls.waiting(WaitCall.event(name, timeout)))

    async def await_for(self, name: str, timeout: Time | None = None) -> Any:
        """Do what `wait_for` does, in an async node."""
        return await self._calls.wait_async(self._calls.waiting(WaitCall.event(name, timeout)))

    @overload
    def ask_user(self, question: str, *, timeout: Time | None = None) -> str: ...
    @overload
    def ask_user(self, question: str, type: list[T], timeout: Time | None = None) -> T: ...
    @overload
    def ask_user(self, question: str, type: TypeForm[T], timeout: Time | None = None) -> T: ...
    def ask_user(self, question: str, type: Any = str, timeout: Time | None = None) -> Any:
        """Pause until the thread's user has answered, with a value of the type or one of a list of choices.

        Raises `TimeoutError`.
        """
        return self._calls.wait("aask_user", self._calls.question(question, type, timeout))

    @overload
    async def aask_user(self, question: str, *, timeout: Time | None = None) -> str: ...
    @overload
    async def aask_user(self, question: str, type: list[T], timeout: Time | None = None) -> T: ...
    @overload
    async def aask_user(self, question: str, type: TypeForm[T], timeout: Time | None = None) -> T: ...
    async def aask_user(self, question: str, type: Any = str, timeout: Time | None = None) -> Any:
        """Do what `ask_user` does, in an async node."""
        return await self._calls.wait_async(self._calls.question(question, type, timeout))


def runtime_for(calls: NodeCalls, config: RunnableConfig) -> NodeRuntime[Any]:
    """Return LangGraph's runtime of a config, with the means to make these calls."""
    plain = internals.runtime(config)
    return NodeRuntime(**{each.name: getattr(plain, each.name) for each in fields(plain)}, _calls=calls)
