"""What a user may write, with the types that a checker must find. It is checked, and never run."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, assert_type

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel, Field

from wayline import Agent, Budget, Decision, NodeRuntime, Workflow, build_agent, build_team, node, resume
from wayline.events import StepResult, Usage
from wayline.testing import ScriptedModel


class Finding(BaseModel):
    quote: str


@dataclass
class User:
    name: str


class Cart(TypedDict):
    items: list[str]


model = ScriptedModel()
agent = build_agent(model, [], output=list[Finding], context_schema=User, budget=Budget(model_calls=3))
plain = build_agent("openai:gpt-6-luna", strategy="hybrid", approve={"pay": lambda call: call.args["amount"] > 100})
shopper = build_agent(model, output=Finding, state_schema=Cart)


def results() -> None:
    assert_type(agent, Agent[list[Finding], User])
    assert_type(agent.invoke("Find it.", context=User("ann"))["output"], list[Finding])
    assert_type(agent.invoke({"messages": [("user", "Find it.")]}, version="v2").value["output"], list[Finding])
    assert_type(agent.batch(["One.", "Two."])[0]["usage"], Usage)
    assert_type(agent.with_config(tags=["mine"]).invoke("Find it.")["output"], list[Finding])
    assert_type(plain.invoke({"task": "Go."}, {"configurable": {"thread_id": "1"}}, context={"a": 1})["answer"], str)
    assert_type(shopper.invoke({"task": "Shop.", "items": []})["output"], Finding)
    assert_type(shopper.invoke("Shop.")["items"], Any)
    assert_type(build_team([agent, plain]).invoke("Hello.")["answer"], str)
    assert_type(build_agent(model, output=Literal["spam", "ham"]).invoke("?")["output"], Literal["spam", "ham"])
    assert_type(build_agent(model, output=Finding | None).invoke("?")["output"], Finding | None)
    assert_type(build_agent(model, output=Annotated[int, Field(ge=0)]).invoke("?")["output"], int)


def decisions(decision: Decision) -> None:
    result = agent.invoke("Pay.")
    if "__interrupt__" in result:
        [question] = result["__interrupt__"]
        agent.invoke(resume({question.id: {"type": "reject", "message": "No."}}))
        agent.invoke(resume({question.id: decision}))
        agent.invoke(Command(resume={question.id: {"type": "approve"}}))


async def events() -> None:
    assert_type((await agent.ainvoke("Find it."))["output"], list[Finding])
    async for event in agent.astream("Find it.", stream_mode="custom", context=User("ann")):
        if event.kind == "token":
            assert_type(event.reset, bool)
        elif event.kind == "observation":
            assert_type(event.tool, str)
    for mode, chunk in agent.stream("Find it.", stream_mode=["custom", "values"]):
        print(mode, chunk)


@node(after="step", outcomes={"replan": "plan"})
def fresh(state: dict[str, Any], runtime: NodeRuntime[User]) -> None:
    assert_type(runtime.step, StepResult)
    assert_type(runtime.context, User)


class Question(TypedDict):
    page: str


class Graded(Question):
    relevant: bool


def grade(state: Graded, runtime: NodeRuntime[User]) -> dict[str, bool]:
    assert_type(runtime.ask("Say it.", model=model), str)
    assert_type(runtime.ask("Find them.", list[Finding], model=model), list[Finding])
    return {"relevant": runtime.ask(f"Is this relevant? {state['page']}", output=bool, model=model)}


async def note(state: Graded, runtime: NodeRuntime) -> None:
    assert_type(await runtime.aask("Which?", Literal["a", "b"], model=model), Literal["a", "b"])


def logs(state: Graded, config: RunnableConfig, runtime: NodeRuntime[User]) -> None: ...
def stores(state: Graded, *, store: BaseStore) -> None: ...
def as_in_langgraph(state: Question, runtime: Runtime[User]) -> None: ...


def workflows() -> None:
    flow = Workflow(Graded, User, input_schema=Question).add_node(grade, retry_policy=RetryPolicy()).add_node(note)
    flow.add_node("skip", lambda state: {"relevant": False}).add_agent("find", agent, task="{page}", into="page")
    flow.add_node(logs).add_node(stores).add_node(as_in_langgraph).add_node("agent", agent)
    flow.add_node("asks", lambda state, runtime: None).add_agent("again", agent, task=str, into="page", defer=True)
    graph = flow.compile(budget=Budget())
    assert_type(graph.invoke({"page": "Text."}, context=User("ann"), version="v2").value, Graded)
    assert_type(graph.invoke({"page": "Text."})["usage"], Any)
